"""Checks the single values of `loopd.toml`. Each error's text follows the name of its key."""

import re
from pathlib import PurePosixPath
from typing import Any

from pathspec import GitIgnoreSpec

from loopd.common.text import parse_duration
from loopd.workspace.sandbox.outside import rules


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def command(value: object) -> object:
    words: list[Any] = value if isinstance(value, list) else [value]
    if (
        not words
        or not all(isinstance(word, str) and "\0" not in word for word in words)
        or not words[0].strip()
    ):
        raise ValueError("should be a shell command, or a list of a program and its arguments")
    return value


def path_inside_repo(value: str) -> str:
    parts = PurePosixPath(value).parts
    if not parts or parts[0] in ("/", ".git") or ".." in parts:
        raise ValueError("should be a path inside the repository, relative to its top")
    if any("**" in part and part != "**" for part in parts):
        raise ValueError("can have ** only as a whole part of a path, as in **/.env")
    return value


def pattern(value: str) -> str:
    value = value.removeprefix(".") if value.startswith("./") else value
    GitIgnoreSpec.from_lines([value])
    return value


def stuck_rounds(rounds: int) -> int:
    if rounds == 1:
        raise ValueError("should be at least 2, so that the coder gets to answer; or 0")
    return rounds


def memory(size: int) -> int:
    if size < 1_000_000:
        raise ValueError('is too little for any program. Give a unit, as in "8GB"')
    return size


def age(value: object) -> float | None:
    if value is False:
        return None
    try:
        # A bare 7 would be seconds, where its writer may mean days.
        return parse_duration(value if isinstance(value, str) and not value.isdigit() else None)
    except ValueError:
        raise ValueError('should be a time with a unit, such as "7d" or "12h"; or false') from None


def sandbox_kind(kind: object) -> object:
    if kind in ("docker", "podman"):
        raise ValueError('should be "container", which uses Podman or Docker, with an `image`')
    return kind


def hosts(value: object) -> object:
    if not isinstance(value, str | list) or value in ("none", "off"):
        raise ValueError('should list hosts, as in ["example.com"]. [] allows none, and "all" any')
    return as_list(value)


def ports(value: object) -> object:
    numbers = value if isinstance(value, list) else [value]
    if not all(type(port) is int and 0 < port < 65536 for port in numbers):
        raise ValueError("should list numbers from 1 to 65535 with no quotes, as in [5432, 6379]")
    return numbers


def host(entry: str) -> str:
    address, port = rules.split(entry.strip())
    name, slash, bits = address.removeprefix("*.").partition("/")
    is_range = not slash or (bits.isdigit() and name.replace(".", "").isdigit()) or ":" in name
    if "//" in address or not (rules.is_valid(name) and is_range and 0 < (port or 1) < 65536):
        raise ValueError(
            'should list hosts, not URLs: "example.com", "*.example.org", "example.com:8443", '
            '"10.0.0.5" or "10.0.0.0/8". Or be "all"'
        )
    return entry.strip()


def variable(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*\*?", name, re.ASCII):
        raise ValueError('should list names such as "DATABASE_URL" or "MYAPP_*", with no values')
    if name == "LOOPD_DATABASE_URL":
        raise ValueError("cannot have LOOPD_DATABASE_URL, which would let a step run anything")
    return name


def path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("should list paths of files or folders")
    return value


def notifier(value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"command"}:
        command(value["command"])
    elif not (isinstance(value, str) and "://" in value):
        raise ValueError('should list Apprise URLs, or tables such as { command = ["mail", "me"] }')
    return value


def named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value
