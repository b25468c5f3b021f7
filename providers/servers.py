"""Finds which server an adapter names, so that no credential is sent to another one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from loopd.common.errors import InputError

_PATH_VARIABLE = re.compile(r"\w+_(FILE|DIR|CREDENTIALS|BUNDLE|CERTS?|CLIENT_KEY)")


def host_of(url: str) -> str:
    """Return the host and port of a URL, without any password."""
    address = url.strip().split("://", 1)[-1]
    return re.split("[/?#]", address)[0].rpartition("@")[2].lower().removesuffix(":443")


def addresses(entries: Iterable[str]) -> tuple[str, ...]:
    """Return each valid URL or host as HOST:PORT."""
    found = []
    for entry in map(str.strip, entries):
        with suppress(ValueError):
            url = urlsplit(entry if "://" in entry else f"https://{entry}")
            host, port = url.hostname or "", url.port or (80 if url.scheme == "http" else 443)
            if re.fullmatch(r"(\*\.)?[\w.:-]+", host) and host != "all":
                found.append(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    return tuple(dict.fromkeys(found))


def differ(url: str | None, other: str | None) -> bool:
    """Return whether both URLs are given, and name different servers."""
    return bool(url and other and host_of(url) != host_of(other))


def needs_own_key(url: str, credential: str) -> InputError:
    """Return the error for a `base_url` that would get a credential of another server."""
    return InputError(
        f"its `base_url` would send {credential} to {host_of(url)}. Name the variable that holds "
        "that server's key with `api_key_env` under [adapters]."
    )


def require_checkout(checkouts: Sequence[Path]) -> None:
    """Raise InputError if the user's checkout is gone, since its settings may name the server."""
    if checkouts and not checkouts[0].is_dir():
        raise InputError(f"its settings cannot be read, since {checkouts[0]} is gone. Put it back.")


def with_absolute_paths(env: Mapping[str, str], checkouts: Sequence[Path]) -> dict[str, str]:
    """Resolve the variables that name a file in the user's checkout, and not in a coder's work."""
    resolved = dict(env)
    for name, value in env.items():
        if checkouts and _PATH_VARIABLE.fullmatch(name) and value and value[0] not in "~{":
            resolved[name] = str(checkouts[0] / value)
    return resolved
