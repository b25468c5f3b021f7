"""A conversation on disk, one entry a line. An entry is synced before anything follows from it."""

import os
import uuid
from pathlib import Path

from pydantic import TypeAdapter

from loopd.providers.api.entries import ConversationItem, Reply, ToolCall, ToolResult
from loopd.providers.api.failures import Failure
from loopd.providers.api.job import AgentJob
from loopd.providers.engine import Usage

_ENTRY: TypeAdapter[ConversationItem] = TypeAdapter(ConversationItem)


class ConversationLog:
    def __init__(self, order: AgentJob) -> None:
        self.id = order.conversation or uuid.uuid4().hex
        # One dialect cannot send another's replies back.
        self.path = order.state / f"{order.dialect}-{self.id}.jsonl"
        self.entries: list[ConversationItem] = []
        if order.conversation:
            self._load()
        else:
            self.path.touch(0o600)
            _sync_folder(order.state)

    def add(self, entry: ConversationItem) -> None:
        with self.path.open("ab") as file:
            file.write(entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries.append(entry)

    def usage(self, start: int = 0) -> Usage:
        return sum((e.usage for e in self.entries[start:] if isinstance(e, Reply)), Usage())

    def unanswered(self) -> tuple[ToolCall, ...]:
        """Calls run in order, so only the first of these can have started."""
        for answered, entry in enumerate(reversed(self.entries)):
            if isinstance(entry, Reply) and entry.stop == "complete":
                return entry.calls[answered:]
            if not isinstance(entry, ToolResult):
                break
        return ()

    def _load(self) -> None:
        try:
            *lines, torn = self.path.read_bytes().split(b"\n")
            # A power cut can also save the end of the last line and lose its middle.
            if lines and not torn and b"\0" in lines[-1]:
                lines.pop()
            self.entries = [_ENTRY.validate_json(line) for line in lines]
        except (OSError, ValueError):
            self.entries = []
        if not self.entries:
            raise Failure("forgotten", f"there is no readable transcript in {self.path}")
        os.truncate(self.path, sum(len(line) + 1 for line in lines))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
