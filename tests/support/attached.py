"""A person at a terminal, who runs `loopd attach`."""

import os
import select
import sys
import termios
from contextlib import suppress
from functools import partial

from support import forking
from support.project import wait_until

ASK_IDENTITY, IDENTITY = b"\x1b[c", b"\x1b[?62c"


def _log_in(device, stdout):
    os.login_tty(os.open(device, os.O_RDWR | os.O_NOCTTY))
    os.dup2(os.open(stdout, os.O_WRONLY), 1)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, closefd=False) for number in (1, 2))


class Attached:
    def __init__(self, project, *args):
        self._master, self.device = os.openpty()
        self.resize(24, 80)
        self.screen, self._seen = b"", 0
        self.stdout = project.root / f"attach-{len(project.started)}.out"
        self.stdout.touch()
        self.process = forking.Background(
            forking.start(
                ("attach", "job", *args),
                env=project.env | {"TERM": "xterm"},
                cwd=project.repo,
                stdout=self.stdout,
                stderr=self.stdout,
                prelude=partial(_log_in, os.ttyname(self.device), self.stdout),
            )
        )
        project.started.append(self.process)
        project.closing.callback(self.close)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.device, (rows, columns))

    def expect(self, text):
        """Wait until the text appears, after what was expected before."""

        def has_appeared():
            has_ended = self.process.poll() is not None
            self._read()
            is_there = text.encode() in self.screen[self._seen :]
            assert is_there or not has_ended, self.screen.decode(errors="replace")
            return is_there

        try:
            wait_until(has_appeared)
        except AssertionError:
            print(self.screen.decode(errors="replace"))
            raise
        self._seen = self.screen.index(text.encode(), self._seen) + len(text.encode())

    def wait(self):
        wait_until(lambda: self._read() or self.process.poll() is not None)
        self._read()
        return self.process.poll()

    def close(self):
        for descriptor in (self._master, self.device):
            with suppress(OSError):
                os.close(descriptor)
        self._master = self.device = -1

    def _read(self):
        """Take the output, and answer the one query that every terminal does."""
        while select.select([self._master], [], [], 0)[0]:
            output = os.read(self._master, 65536)
            self.screen += output
            os.write(self._master, IDENTITY * output.count(ASK_IDENTITY))
