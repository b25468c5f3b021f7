"""Carries a container's connections over the standard streams of `exec`, with `relay.pl` inside.

That is for Docker and for a virtual machine, whose network namespaces cannot be joined. A frame has
a kind, a connection's number and a payload. Each side sends one piece of a connection's data and
waits for its acknowledgement, so a slow reader holds up no other connection.
"""

import os
import queue
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .proxy import Proxy

_HEAD = struct.Struct("!cII")
_READY, _OPEN, _DATA, _ACKNOWLEDGED, _USAGE = b"R", b"O", b"D", b"A", b"U"
_LARGEST_PIECE = 1 << 18
_MOST_CONNECTIONS = 1024
# The first is the script's own, and the others say that there is no Perl.
_FATAL_CODES = (78, 126, 127)


class Relay:
    def __init__(
        self,
        enter: list[str],
        env: dict[str, str],
        proxy: Proxy,
        ports: list[int],
        usage: str | None,
    ) -> None:
        with open(os.path.join(os.path.dirname(__file__), "relay.pl")) as script:
            self._argv = [*enter, "perl", "-e", script.read(), *map(str, ports)]
        self._env, self._proxy, self._ports, self._usage = env, proxy, ports, usage
        self._session: _Session | None = None

    def start(self, is_running: Callable[[], bool]) -> None:
        """Wait until it listens inside. It is started again if the step kills it."""

        def keep_serving() -> None:
            with suppress(OSError):
                while self._session:
                    self._session.serve(self._proxy, self._ports, self._usage)
                    self._connect(is_running)

        self._connect(is_running)
        threading.Thread(target=keep_serving, daemon=True).start()

    def close(self) -> None:
        session = self._session
        if session:
            session.process.kill()
            session.process.wait()

    def _connect(self, is_running: Callable[[], bool]) -> None:
        while is_running():
            self._session = session = _Session(self._argv, self._env)
            if session.receive() == (_READY, 0, b""):
                return
            error = session.process.communicate()[1].decode(errors="replace").strip()
            if session.process.returncode in _FATAL_CODES:
                raise OSError(f"its relay, which needs perl in the image, has failed: {error}")
            time.sleep(0.02)  # the container is not running yet
        self._session = None


class _Session:
    """One process of the relay. What it sends is checked, since the step can take it over."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env)
        self._sending = threading.Lock()
        self._connections: dict[int, _Connection] = {}

    def receive(self) -> tuple[bytes, int, bytes] | None:
        assert self.process.stdout
        head = self.process.stdout.read(_HEAD.size)
        if len(head) < _HEAD.size:
            return None
        kind, number, size = _HEAD.unpack(head)
        if size > _LARGEST_PIECE:
            self.process.kill()
            return None
        return kind, number, self.process.stdout.read(size)

    def send(self, kind: bytes, number: int, payload: bytes = b"") -> None:
        assert self.process.stdin
        with self._sending, suppress(OSError):
            self.process.stdin.write(_HEAD.pack(kind, number, len(payload)) + payload)
            self.process.stdin.flush()

    def serve(self, proxy: Proxy, ports: list[int], usage: str | None) -> None:
        with suppress(queue.Full, ValueError, RuntimeError, OSError):
            while frame := self.receive():
                kind, number, payload = frame
                connection = self._connections.get(number)
                if kind == _OPEN and int(payload) in ports and not connection:
                    self._open(proxy, number, int(payload))
                elif kind == _DATA and connection:
                    connection.incoming.put_nowait(payload)
                elif kind == _ACKNOWLEDGED and connection:
                    connection.acknowledged.put_nowait(payload == b"")
                elif kind == _USAGE and usage:
                    _save(usage, payload)
        self.process.kill()
        self.process.wait()
        for connection in list(self._connections.values()):
            connection.abort()

    def _open(self, proxy: Proxy, number: int, port: int) -> None:
        if len(self._connections) >= _MOST_CONNECTIONS:
            raise ValueError("the relay itself accepts fewer")
        ours, theirs = socket.socketpair()
        connection = _Connection(ours, lambda kind, payload: self.send(kind, number, payload))
        self._connections[number] = connection

        def carry() -> None:
            proxy.handle(theirs, port)
            connection.carry()
            del self._connections[number]

        threading.Thread(target=carry, daemon=True).start()


class _Connection:
    """Empty data ends a direction. An acknowledgement with a payload says that nobody reads."""

    def __init__(self, proxy: socket.socket, send: Callable[[bytes, bytes], None]) -> None:
        self._socket, self._send = proxy, send
        self.incoming: queue.Queue[bytes] = queue.Queue(2)
        self.acknowledged: queue.Queue[bool] = queue.Queue(2)

    def carry(self) -> None:
        answering = threading.Thread(target=self._copy_in, daemon=True)
        with self._socket:
            answering.start()
            self._copy_out()
            answering.join()

    def abort(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(queue.Full):
            self.acknowledged.put_nowait(False)
        with suppress(queue.Full):
            self.incoming.put_nowait(b"")

    def _copy_out(self) -> None:
        try:
            while data := self.incoming.get():
                self._socket.sendall(data)
                self._send(_ACKNOWLEDGED, b"")
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            self._send(_ACKNOWLEDGED, b"closed")

    def _copy_in(self) -> None:
        with suppress(OSError):
            while data := self._socket.recv(_LARGEST_PIECE):
                self._send(_DATA, data)
                if not self.acknowledged.get():
                    self._socket.shutdown(socket.SHUT_RDWR)
                    break
        self._send(_DATA, b"")


def _save(path: str, data: bytes) -> None:
    with suppress(OSError):  # on a full disk, the network must go on
        with open(f"{path}.tmp", "wb") as file:
            file.write(data)
        os.rename(f"{path}.tmp", path)
