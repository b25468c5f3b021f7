"""Finds the forge's host and the repository's path in a remote's URL."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from loopd.workspace.git import Git, GitTimeout

_URL = re.compile(r"(?P<scheme>[\w+]+)://([^/]*@)?(?P<host>\w[\w.-]*)(?P<port>:\d+)?/(?P<path>.*)")
_SCP = re.compile(r"([^/:]*@)?(?P<host>\w[\w.-]*):(?!//)(?P<path>.*)")
# These take ssh on port 443, and have no API.
_SSH_ONLY = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


@dataclass(frozen=True)
class Address:
    host: str
    path: str
    web_url: str = field(default="", compare=False)
    """The scheme, host and port of the URL, or https on the host of an ssh remote."""


def address_of_remote(git: Git, remote: str) -> Address | None:
    urls = git.ask("config", "--get-all", f"remote.{remote}.url") or ""
    address = _address_of(git, urls.partition("\n")[0])
    if address and "." not in address.host:
        # In `work:team/app`, `work:` may be a shorthand that insteadOf spells out.
        return _address_of(git, git("remote", "get-url", "--", remote)) or address
    return address


def path_of(url: str) -> str | None:
    """Return the repository's path, as the URL spells it."""
    found = _URL.fullmatch(url) or _SCP.fullmatch(url)
    return found["path"].strip("/").removesuffix(".git") if found else None


def _address_of(git: Git, url: str) -> Address | None:
    found = _URL.fullmatch(url) or _SCP.fullmatch(url)
    if not found:
        return None
    scheme = found.groupdict().get("scheme", "ssh")
    if scheme == "file":
        return None
    host = _resolve_ssh_alias(git, found["host"]) if "ssh" in scheme else found["host"]
    # The port of ssh says nothing about that of the API.
    if scheme.startswith("http") and found["port"] not in (None, ":80", ":443"):
        host += found["port"]
    path = unquote(found["path"]).strip("/").removesuffix(".git")
    host = _SSH_ONLY.get(host.lower(), host.lower())
    if scheme in ("http", "https"):
        return Address(host, path, f"{scheme}://{found['host'].lower()}{found['port'] or ''}")
    return Address(host, path, f"https://{host}")


def _resolve_ssh_alias(git: Git, host: str) -> str:
    with suppress(FileNotFoundError, GitTimeout):
        settings = git.run_program("ssh -G", ["ssh", "-G", host]).out
        # A login and a certificate are for a name, so a bare address is no better than the alias.
        found = re.search(r"(?m)^hostname (?![\d.]+$)([\w.-]+)$", settings)
        if found:
            return found[1]
    return host
