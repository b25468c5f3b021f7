"""Reads a project's files. One that is missing or malformed counts as empty."""

import codecs
import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pathspec import GitIgnoreSpec

Table = dict[str, Any]


def text(path: Path) -> str:
    """Return a file's text, without a byte order mark and with plain line feeds."""
    try:
        content = path.read_bytes() if os.path.isfile(path) else b""
    except OSError:
        return ""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoded = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return decoded.replace("\r\n", "\n").replace("\0", "")


def json_table(path: Path) -> Table:
    return _parsed(json.loads, path)


def toml_table(path: Path) -> Table:
    return _parsed(tomllib.loads, path)


def yaml_table(path: Path) -> Table:
    """Return a YAML mapping whose scalars are all strings, so that the key `on` is not `True`."""
    return _parsed(lambda content: yaml.load(content, _StringLoader), path)


def table(value: object, *keys: str) -> Table:
    """Return the table under these keys, or an empty one if there is something else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Table]:
    """Return the tables in a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    """Return a string as a list of one, or the strings in a list."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def first_of(root: Path, *names: str) -> str | None:
    """Return the first of these names that is a file."""
    return next((name for name in names if os.path.isfile(root / name)), None)


def is_ignored(root: Path, name: str) -> bool:
    """Return whether `.gitignore` lists the file, in which case a run will not have it."""
    try:
        return GitIgnoreSpec.from_lines(text(root / ".gitignore").splitlines()).match_file(name)
    except ValueError:
        return False


def _parsed(parse: Callable[[str], object], path: Path) -> Table:
    try:
        return table(parse(text(path)))
    except (ValueError, KeyError, RecursionError, yaml.YAMLError):
        return {}


class _StringLoader(yaml.SafeLoader):
    """Resolves no type but `<<`, and reads a custom tag such as GitLab's `!reference` as null."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}


_StringLoader.add_multi_constructor("!", lambda *_: None)
