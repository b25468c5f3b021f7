"""Decides which hosts a sandbox may reach, and at which addresses."""

import ipaddress
import socket
from contextlib import suppress

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
ANYWHERE = "all"
"""As a host: every name, and every address that is not the host's own or link-local."""
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789.-_:")


class Refused(Exception):
    """The rules do not allow a connection."""

    def __init__(self, address: str | None = None) -> None:
        """`address` is the private one that an allowed name has."""
        self.address = address


def split(entry: str) -> tuple[str, int | None]:
    """Return the host of `name`, `name:443`, `10.0.0.0/8` or `[::1]:80`, and any port."""
    host, colon, port = entry.rpartition(":")
    if not (colon and port.isascii() and port.isdigit()) or (":" in host and host[-1] != "]"):
        host, port = entry, ""
    return host.strip("[]").lower().removesuffix("."), int(port) if port else None


def is_valid(host: str) -> bool:
    return 0 < len(host) < 254 and _NAME_CHARACTERS.issuperset(host)


class NetworkRules:
    def __init__(self, hosts: list[str], servers: list[str], ports: list[int]) -> None:
        self._hosts, self._servers = list(map(split, hosts)), list(map(split, servers))
        named = (*self._hosts, *self._servers)
        local = (port for host, port in named if port and host in LOOPBACK_NAMES)
        self.ports = sorted({*ports, *local})
        """The host's loopback ports that stay reachable."""

    def addresses(self, host: str, port: int) -> list[str]:
        """Return the addresses to connect to, or raise `Refused`. They are resolved only once.

        A name that is not allowed is not even looked up, since a lookup can carry data too.
        """
        if host in LOOPBACK_NAMES and port in self.ports:
            return ["127.0.0.1", "::1"]
        if self.is_server(host, port):
            return list(map(str, _resolve(host)))
        self.require_name(host, port)
        found = _resolve(host)
        allowed = [each for each in found if _is_public(each) or self._is_given(each, port)]
        if not allowed:
            raise Refused(None if _parse(host) else str(found[0]))
        return list(map(str, allowed))

    def is_server(self, host: str, port: int) -> bool:
        """Return whether it is the engine's own, which is allowed at any address."""
        return _matches(self._servers, host, port)

    def require_name(self, host: str, port: int) -> None:
        """Raise `Refused` unless the host is allowed, wherever its name leads."""
        address = _parse(host)
        if address and self._is_given(address, port):
            return
        is_named = _matches([*self._hosts, *self._servers], host, port)
        if not is_named or (address and not _is_public(address)):
            raise Refused

    def _is_given(self, address: Address, port: int) -> bool:
        for host, its_port in self._hosts:
            if host == ANYWHERE and not _is_this_machine(address):
                return True
            with suppress(ValueError):
                if its_port in (None, port) and address in ipaddress.ip_network(host, strict=False):
                    return True
        return address.is_loopback and port in self.ports and str(address) in LOOPBACK_NAMES


def private_address(host: str, address: str) -> str | None:
    """Return the address, if the user has to give it as well as the name."""
    parsed = _parse(address)
    return address if parsed and not _is_public(parsed) and not _parse(host) else None


def _matches(entries: list[tuple[str, int | None]], host: str, port: int) -> bool:
    return any(
        its_port in (None, port)
        and (name in (host, ANYWHERE) or (name.startswith("*.") and host.endswith(name[1:])))
        for name, its_port in entries
    )


def _resolve(host: str) -> list[Address]:
    # As bytes, the name needs no codec, which Python would import only now.
    found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(filter(None, (_parse(str(each[4][0])) for each in found))))


def _parse(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_public(address: Address) -> bool:
    return address.is_global and not address.is_multicast


def _is_this_machine(address: Address) -> bool:
    """Return whether the address leads to the host's loopback, or to a cloud's metadata."""
    return address.is_loopback or address.is_unspecified or address.is_link_local
