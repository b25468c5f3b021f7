"""Connects the user's terminal to a private one, on which a program that is not trusted runs.

That program never has the user's terminal, so it cannot type there, or read from it afterwards.
"""

import os
import re
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

_KEYBOARD, _SCREEN = 0, 2
_POLL_SECONDS = 0.1
_CHUNK = 65536
# For a program that was killed: end its sequence, leave the other screen, and turn off its colours,
# its mouse, focus, paste, theme and size reports, and its keyboard protocols.
_RESET = (
    b"\x18\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[0m\x1b[?25h\x1b[?1l\x1b>"
    b"\x1b[?1000;1002;1003;1004;1006;2004;2026;2031;2048l\x1b[<99u\x1b[>4m"
)
_ASK_IDENTITY, _IDENTITY = b"\x1b[c", re.compile(rb"\x1b\[\?[0-9;]*c")
_REPLY_SECONDS, _QUIET_SECONDS = 1.0, 0.2


class PrivateTerminal:
    def __init__(self) -> None:
        # The program's end stays open here, so that the pair lasts until the program opens it.
        self._ours, self._theirs = os.openpty()
        self.path = Path(os.ttyname(self._theirs))
        self.is_abandoned = False
        """Whether the user's terminal has closed, or this process was told to end."""
        os.set_blocking(self._ours, False)
        termios.tcsetattr(self._theirs, termios.TCSANOW, termios.tcgetattr(_KEYBOARD))
        self._resize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._theirs)
        os.close(self._ours)

    def relay(self, is_running: Callable[[], bool]) -> None:
        """Copy keys one way and output the other, until the program or the user is gone."""
        typed = bytearray()
        with self._handling_signals(), _raw_keyboard():
            try:
                while is_running() and not self.is_abandoned:
                    self._copy(typed)
                while select.select([self._ours], [], [], 0)[0] and not is_running():
                    _show(os.read(self._ours, _CHUNK))
                _show(_RESET)
                _discard_replies()
            except (OSError, EOFError):
                self.is_abandoned = True

    def _copy(self, typed: bytearray) -> None:
        """Move what is ready. A program that does not read must still get its output shown."""
        readers = [self._ours] if typed else [self._ours, _KEYBOARD]
        writers = [self._ours] if typed else []
        readable, writable, _ = select.select(readers, writers, [], _POLL_SECONDS)
        if _KEYBOARD in readable:
            typed += _read_keys()
        with suppress(BlockingIOError):
            if self._ours in readable:
                _show(os.read(self._ours, _CHUNK))
            if writable:
                del typed[: os.write(self._ours, typed)]

    def _resize(self, *_: object) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(self._theirs, termios.tcgetwinsize(_KEYBOARD))

    def _abandon(self, *_: object) -> None:
        self.is_abandoned = True

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        handlers = dict.fromkeys((signal.SIGHUP, signal.SIGTERM, signal.SIGINT), self._abandon)
        handlers[signal.SIGWINCH] = self._resize
        earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        self._resize()
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


@contextmanager
def _raw_keyboard() -> Iterator[None]:
    settings = termios.tcgetattr(_KEYBOARD)
    tty.setraw(_KEYBOARD, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(_KEYBOARD, termios.TCSAFLUSH, settings)


def _discard_replies() -> None:
    """Read the terminal's answers to the program's last queries, or the user's shell would.

    A terminal answers in order, so those have arrived once it has answered a query of ours.
    """
    _show(_ASK_IDENTITY)
    received, deadline = b"", time.monotonic() + _REPLY_SECONDS
    while True:
        seconds = 0 if _IDENTITY.search(received) else deadline - time.monotonic()
        if not select.select([_KEYBOARD], [], [], max(seconds, _QUIET_SECONDS))[0]:
            return
        received = received[-_CHUNK:] + _read_keys()


def _read_keys() -> bytes:
    keys = os.read(_KEYBOARD, _CHUNK)
    if not keys:
        raise EOFError
    return keys


def _show(data: bytes) -> None:
    while data:
        select.select([], [_SCREEN], [])
        with suppress(BlockingIOError):
            data = data[os.write(_SCREEN, data) :]
