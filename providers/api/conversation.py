"""Stores a conversation with one entry per line. Each entry is synced before it is acted on."""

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
    def __init__(self, job: AgentJob) -> None:
        self.id = job.conversation or uuid.uuid4().hex
        # One dialect cannot send another's replies back.
        self.path = job.state / f"{job.dialect}-{self.id}.jsonl"
        self.entries: list[ConversationItem] = []
        if job.conversation:
            self._load()
        else:
            self.path.touch(0o600)
            _sync_folder(job.state)

    def add(self, entry: ConversationItem) -> None:
        with self.path.open("ab") as file:
            file.write(entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries.append(entry)

    def usage(self, start: int = 0) -> Usage:
        replies = (entry for entry in self.entries[start:] if isinstance(entry, Reply))
        return sum((reply.usage for reply in replies), Usage())

    def unanswered(self) -> tuple[ToolCall, ...]:
        """Return the tool calls that have no result. Only the first can have started."""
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
