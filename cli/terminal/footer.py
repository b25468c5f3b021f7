"""Keeps status lines at the bottom of a terminal, below everything else that is printed."""

import signal
from collections.abc import Sequence

from rich.console import Group
from rich.live_render import LiveRender
from rich.text import Text

from loopd.cli.terminal import rich_text, screen


class LiveFooter:
    """The status lines of a foreground run or batch. Create it in the main thread.

    It uses Rich's `LiveRender` and not `Live`, for two reasons. `Live` hides the cursor, which
    would stay hidden after Ctrl-Z or `kill -9`. It also exits the process when its pipe closes.
    """

    def __init__(self, *, err: bool) -> None:
        self._err = err
        self._console = rich_text.new_console()
        self._lines: list[str] = []
        self._drawn: LiveRender | None = None
        signal.signal(signal.SIGCONT, self._forget_position)
        screen.set_live_writer(self._write_above)

    def show(self, lines: Sequence[str]) -> None:
        """Replace the status lines. Each is truncated to the terminal's width."""
        with screen.output_lock:
            if list(lines) != self._lines:
                self._lines = list(lines)
                screen.write(self._erase() + self._draw(), self._err)

    def fit(self, line: str, indent: int) -> str:
        """Return an unstyled line truncated to the width that the indent leaves."""
        return rich_text.truncated(line, self._console.width - indent - 1).plain

    def close(self) -> None:
        self.show([])
        screen.set_live_writer(None)

    def _write_above(self, text: str, err: bool) -> None:
        screen.write(self._erase(), self._err)
        screen.write(text, err)
        screen.write(self._draw(), self._err)

    def _erase(self) -> str:
        """Return the control codes that erase the status lines, and count them as erased."""
        drawn, self._drawn = self._drawn, None
        return str(drawn.position_cursor()) if drawn else ""

    def _draw(self) -> str:
        """Return the status lines as terminal output, and count them as drawn."""
        if not self._lines or screen.is_background_job(err=self._err):
            return ""
        width, height = self._console.size
        visible = self._lines[-max(height - 2, 1) :]
        texts = [rich_text.truncated(line, width - 1) for line in visible]
        # The cursor waits on an empty line, so an echoed ^C or a shell prompt starts there.
        render = LiveRender(Group(*texts, Text()))
        with self._console.capture() as capture:
            self._console.print(render)
        self._drawn = render
        return capture.get()

    def _forget_position(self, *_: object) -> None:
        """Skip the next erase, since the shell has printed below the status lines after Ctrl-Z."""
        self._drawn = None
        self._lines = []
