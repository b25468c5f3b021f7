"""An HTTP proxy that applies the rules, and forwards the allowed loopback ports."""

import os
import select
import socket
import threading
import time
from contextlib import suppress

from . import rules, upstream
from .rules import NetworkRules, Refused

_LONGEST_HEAD = 64 * 1024
_CONNECT_SECONDS = 30
# A step cannot use up the host's threads or disk through its proxy.
_MOST_CONNECTIONS = 256
_MOST_LOGGED = 2000
_ONLY_FOR_THE_PROXY = (b"proxy-", b"connection:", b"keep-alive:")


class Proxy:
    def __init__(self, allowed: NetworkRules, port: int, log: str | None) -> None:
        self._rules, self._port, self._log = allowed, port, log
        self.ports = [port, *(each for each in allowed.ports if each != port)]
        """The ports to listen on inside."""
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._logged: dict[str, float] = {}

    def serve(self, listeners: list[socket.socket]) -> None:
        """Accept connections in the background, until this process ends."""
        threading.Thread(target=self._accept, args=(listeners,), daemon=True).start()

    def handle(self, client: socket.socket, port: int) -> None:
        """Serve in the background a connection that has come in on one of `ports`."""
        self._room.acquire()
        try:
            threading.Thread(target=self._serve_one, args=(client, port), daemon=True).start()
        except RuntimeError:  # the step is at its limit of processes
            self._room.release()
            client.close()

    def _accept(self, listeners: list[socket.socket]) -> None:
        while True:
            for listener in select.select(listeners, [], [])[0]:
                with suppress(OSError):
                    self.handle(listener.accept()[0], listener.getsockname()[1])

    def _serve_one(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError):
            if port == self._port:
                self._serve_request(client)
            else:
                with self._connect("localhost", port) as server:
                    _exchange(client, server)
        self._room.release()

    def _serve_request(self, client: socket.socket) -> None:
        """Read a request and pass it on, or answer with why that cannot be done."""
        head, body = _read_head(client)
        request, *headers = head.split(b"\r\n")
        method, target, version = [*request.decode("latin-1").split(" "), "", ""][:3]
        is_tunnel = method == "CONNECT"
        authority, _, path = target.removeprefix("http://").partition("/")
        host, port = rules.split(authority.rpartition("@")[2])
        port = port or (443 if is_tunnel else 80)
        if not (rules.is_valid(host) and port < 65536 and (is_tunnel or target[:7] == "http://")):
            _answer(client, "400 Bad Request", "loopd: this is the sandbox's proxy.")
            return
        users_proxy = upstream.for_host(host, secure=is_tunnel)
        try:
            server = self._connect(host, port, users_proxy)
        except Refused as refused:
            _answer(client, "403 Forbidden", self._refuse(host, port, refused.address))
            return
        except OSError as error:
            _answer(client, "502 Bad Gateway", f"loopd: {host} does not answer: {error}")
            return
        with server:
            if is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                server.sendall(body)
            else:
                # One request for each connection, since the next may be for another host.
                is_upgrade = any(each.lower().startswith(b"upgrade:") for each in headers)
                first = f"{method} /{path} {version}".encode("latin-1")
                server.sendall(_head(first, headers, b"upgrade" if is_upgrade else b"close") + body)
            _exchange(client, server, is_one_request=not is_tunnel)

    def _connect(
        self, host: str, port: int, users_proxy: upstream.UsersProxy | None = None
    ) -> socket.socket:
        if users_proxy:
            with suppress(socket.gaierror):  # perhaps only that proxy can resolve it
                if not self._rules.is_server(host, port):
                    self._rules.addresses(host, port)
            # Always a tunnel, or a later request could name another host to that proxy.
            server = _connect_to([users_proxy.host], users_proxy.port)
            users_proxy.tunnel(server, host, port)
            self._note("allowed", host, port, None)
            return server
        server = _connect_to(self._rules.addresses(host, port), port)
        self._note("allowed", host, port, rules.private_address(host, server.getpeername()[0]))
        return server

    def _refuse(self, host: str, port: int, address: str | None) -> str:
        why = f", which is at the private address {address}" if address else ""
        message = (
            f"loopd: the sandbox has refused {host}:{port}{why}. To allow it, add "
            f'"{address or host}" to `network` under [sandbox] in loopd.toml.'
        )
        is_new = self._note("refused", host, port, address)
        if is_new:
            os.write(2, f"{message}\n".encode())
        return message

    def _note(self, outcome: str, host: str, port: int, address: str | None) -> bool:
        """Log a request, and return whether it is the first of its kind."""
        line = f"{outcome} {host} {port} {address or '-'}"
        is_new = line not in self._logged
        if len(self._logged) >= _MOST_LOGGED:
            return False
        # A refusal is logged again now and then, which shows the command that it belongs to.
        if is_new or (outcome == "refused" and time.monotonic() > self._logged[line] + 0.01):
            self._logged[line] = time.monotonic()
            with suppress(OSError), open(self._log or os.devnull, "a") as file:
                if file.tell() < 1 << 20:
                    file.write(f"{line} {time.time_ns()}\n")
        return is_new


def _head(first: bytes, headers: list[bytes], connection: bytes) -> bytes:
    kept = (each for each in headers if not each.lower().startswith(_ONLY_FOR_THE_PROXY))
    return b"\r\n".join([first, *kept, b"Connection: " + connection, b"", b""])


def _read_head(source: socket.socket, data: bytes = b"") -> tuple[bytes, bytes]:
    while b"\r\n\r\n" not in data:
        more = source.recv(8192)
        if not more or len(data) > _LONGEST_HEAD:
            raise ConnectionError
        data += more
    head, _, body = data.partition(b"\r\n\r\n")
    return head, body


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    client.sendall(head.encode() + body)


def _connect_to(addresses: list[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), _CONNECT_SECONDS)
    return socket.create_connection((addresses[-1], port), _CONNECT_SECONDS)


def _exchange(client: socket.socket, server: socket.socket, is_one_request: bool = False) -> None:
    """Copy both ways until both sides have closed."""
    server.settimeout(None)
    for each in (client, server):
        with suppress(OSError):  # it may be a Unix socket
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sending = threading.Thread(target=_copy, args=(client, server), daemon=True)
    with suppress(RuntimeError):
        sending.start()
        _copy(server, client, is_response=is_one_request)
        sending.join()


def _copy_response_head(server: socket.socket, client: socket.socket) -> None:
    """Tell the client that the connection ends. Otherwise its next request on it would be lost."""
    head, rest = _read_head(server)
    while head[9:12] in (b"100", b"102", b"103"):  # the real response follows
        client.sendall(head + b"\r\n\r\n")
        head, rest = _read_head(server, rest)
    status, *headers = head.split(b"\r\n")
    client.sendall(_head(status, headers, b"upgrade" if head[9:12] == b"101" else b"close") + rest)


def _copy(source: socket.socket, target: socket.socket, is_response: bool = False) -> None:
    try:
        if is_response:
            _copy_response_head(source, target)
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
