"""The user's own proxy, through which the allowed connections go if they have one."""

import os
import socket

from . import rules


class UsersProxy:
    def __init__(self, url: str) -> None:
        # These take a few milliseconds to load, and most people have no proxy.
        from base64 import b64encode
        from urllib.parse import unquote, urlsplit

        parts = urlsplit(url if "://" in url else f"http://{url}")
        self.host, self.port = parts.hostname or "", parts.port or 80
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        self._header = (
            b"Proxy-Authorization: Basic %s\r\n" % b64encode(login) if login != b":" else b""
        )

    def tunnel(self, server: socket.socket, host: str, port: int) -> None:
        """Have the proxy at the other end of `server` connect it to the host."""
        target = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
        server.sendall(
            b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, self._header)
        )
        answer = b""
        while not answer.endswith(b"\r\n\r\n"):
            byte = server.recv(1)  # what follows the head is the host's
            if not byte:
                raise ConnectionError("your proxy has closed the connection")
            answer += byte
        status = answer.partition(b"\r\n")[0].decode("latin-1").partition(" ")[2]
        if not status.startswith("2"):
            raise ConnectionError(f"your proxy says {status}")


def for_host(host: str, *, secure: bool) -> UsersProxy | None:
    url = _variable("https_proxy" if secure else "http_proxy") or _variable("all_proxy")
    if not url or url.startswith("socks") or host in rules.LOOPBACK_NAMES:
        return None
    for entry in _variable("no_proxy").replace(",", " ").split():
        name = rules.split(entry)[0].lstrip("*.")
        if not name or host == name or host.endswith(f".{name}"):
            return None
    return UsersProxy(url)


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")
