"""Passes the user's messages to an agent in mid-turn, as numbered files in one folder.

The driver writes them, and the step's command reads them, so neither needs the other to be alive.
The command prints a line for each that it has passed on, from which its engine fills
`Outcome.heard`. Any other message goes to the next coder.
"""

from pathlib import Path
from typing import NamedTuple


class InboxMessage(NamedTuple):
    number: int
    """The numbers rise by one, and need not start at 1."""
    text: str
    """All that the agent is to be sent, as a message from the user."""


def path_of(folder: Path, number: int) -> Path:
    """Return a message's file. It appears whole, and never changes."""
    return folder / f"{number}.md"


class Inbox:
    """The reader's side. Without a folder there are never any messages."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._last = folder, 0

    def has_news(self) -> bool:
        return bool(self._unread())

    def take(self) -> list[InboxMessage]:
        """Return the messages that have come since the last call, in order."""
        unread = self._unread()
        self._last = max(unread, default=self._last)
        return [
            InboxMessage(number, path.read_text("utf-8", "replace"))
            for number, path in sorted(unread.items())
        ]

    def _unread(self) -> dict[int, Path]:
        paths = self._folder.glob("*.md") if self._folder else ()
        numbered = {int(path.stem): path for path in paths if path.stem.isdecimal()}
        return {number: path for number, path in numbered.items() if number > self._last}
