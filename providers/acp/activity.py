"""Follows what an agent does in a turn, prints it, and answers its requests for permission."""

import time
from dataclasses import dataclass

from loopd.providers.engine import Role
from loopd.providers.jsonlines import Fields, first_text, table, tables, text
from loopd.providers.report import emit

_READING = ("read", "search", "think")
_HEARTBEAT_SECONDS = 0.5
_SUBJECTS = ("command", "filePath", "file_path", "path", "pattern")
_MAX_MESSAGE = 2 * 1024 * 1024  # more than any verdict or plan


@dataclass
class _ToolCall:
    kind: str = "other"
    status: str = "pending"
    title: str = ""
    subject: str = ""
    is_shown: bool = False
    may_have_ended: bool = False
    """Whether the model has gone on since the call was last heard of."""

    @property
    def is_running(self) -> bool:
        """Not every agent says when a command starts, nor when each call ends."""
        is_command = (self.status, self.kind) == ("pending", "execute")
        return (self.status == "in_progress" or is_command) and not self.may_have_ended

    @property
    def label(self) -> str:
        return f"{self.kind}: {self.subject or self.title}"


class TurnActivity:
    def __init__(self, role: Role) -> None:
        self.has_answered = False
        """Whether the model has said, thought or called anything."""
        self.was_refused = False
        """Whether the last thing that the model did was to ask in vain for a tool."""
        self._role = role
        self._tools: dict[str, _ToolCall] = {}
        self._message: list[str] = []
        self._unprinted: list[str] = []
        self._message_id: object = None
        self._is_busy = False
        self._last_heartbeat = 0.0

    @property
    def last_message(self) -> str:
        """What the model has said since it last called a tool."""
        return "".join(self._message)[-_MAX_MESSAGE:]

    def add_update(self, update: Fields) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._add_text(text(table(update.get("content")).get("text")), update)
            case "agent_thought_chunk":
                self._note_model_output()
            case "tool_call" | "tool_call_update":
                self._update_tool(update)
            case "notice":
                parts = (text(update.get("title")), text(update.get("description")))
                emit("notice", text=": ".join(filter(None, parts)))

    def heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            emit("heartbeat")

    def decide(self, request: Fields) -> str | None:
        """Return the option that answers a request for permission, or None if none fits.

        An option for "always" comes last, since the agent may save it in the user's settings.
        """
        call = table(request.get("toolCall"))
        tool = self._update_tool(call)
        is_allowed = self._role == "coder" or tool.kind in _READING
        offered = {text(o.get("kind")): o.get("optionId") for o in tables(request.get("options"))}
        kinds = ("allow_once", "allow_always") if is_allowed else ("reject_once",)
        if not is_allowed:
            self.was_refused = True
            emit("denied", text=tool.label)
        self._update_tool(call | {"status": "in_progress" if is_allowed else "refused"})
        return first_text(map(offered.get, kinds)) or None

    def end_turn(self) -> None:
        self._print_text()
        self._tools.clear()
        self._print_busy()

    def _add_text(self, chunk: str, update: Fields) -> None:
        if not chunk:
            return
        if update.get("messageId") not in (None, self._message_id):
            self._message_id = update["messageId"]
            self._end_message()
        if chunk.strip():
            self.was_refused = False
            self._note_model_output()
        self._message.append(chunk)
        # Only whole lines are printed, since half a secret would not be masked.
        lines, newline, rest = chunk.rpartition("\n")
        if newline:
            self._unprinted.append(lines)
            self._print_text()
        self._unprinted.append(rest)

    def _note_model_output(self) -> None:
        self.has_answered = True
        for tool in self._tools.values():
            tool.may_have_ended = True
        self._print_busy()

    def _print_text(self) -> None:
        said, self._unprinted = "".join(self._unprinted), []
        if said.strip():
            emit("said", text=said)

    def _end_message(self) -> None:
        self._print_text()
        self._message = []

    def _update_tool(self, update: Fields) -> _ToolCall:
        key = text(update.get("toolCallId"))
        if key not in self._tools:
            self.has_answered = True
            self._end_message()
        tool = self._tools.setdefault(key, _ToolCall())
        was, tool.may_have_ended = tool.status, False
        if update.get("kind") != "other":  # a request for permission may know less than the call
            tool.kind = text(update.get("kind")) or tool.kind
        tool.status = text(update.get("status")) or tool.status
        tool.title = text(update.get("title")) or tool.title
        tool.subject = first_text(map(table(update.get("rawInput")).get, _SUBJECTS)) or tool.subject
        # A call is often announced before its arguments are known.
        if not tool.is_shown and (tool.subject or tool.status != "pending"):
            tool.is_shown = True
            emit("tool", text=tool.label)
        if tool.status == "failed" and was not in ("failed", "refused"):
            blocks = (table(each.get("content")) for each in tables(update.get("content")))
            reason = first_text(block.get("text") for block in blocks)
            emit("tool_error", text=reason.strip().partition("\n")[0])
        self._print_busy()
        return tool

    def _print_busy(self) -> None:
        is_busy = any(tool.is_running for tool in self._tools.values())
        if is_busy != self._is_busy:
            self._is_busy = is_busy
            emit("busy" if is_busy else "not_busy")
