"""Parses Codex's events, and the rollout file in which it records a thread."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from loopd.providers import agent_files, jsonlines
from loopd.providers.engine import Outcome, Transcript, Usage, finished, unfinished
from loopd.providers.jsonlines import Fields, count, number, table, tables, text

# A failed turn has only a message. Codex writes its start, and a server's text can only follow.
_STATUS = r"(unexpected status|exceeded retry limit, last status:) "
_LIMIT = re.compile(
    r"You.ve hit your usage limit|You hit your spend cap|Your workspace is out of credits"
    rf"|Quota exceeded|rate limit exceeded|{_STATUS}(402|429)"
)
_LOGIN = re.compile(
    r"Your access token could not|Missing environment variable|To use Codex with your ChatGPT plan"
    rf"|{_STATUS}401"
)
_FILTERED = re.compile(r"stream disconnected before completion: Incomplete .*: content_filter")
_TOO_LARGE = re.compile(rf"Codex ran out of room|{_STATUS}413")
_TRANSIENT = re.compile(
    r"stream disconnected|Connection failed|Error while reading the server|request timed out"
    r"|We.re currently experiencing|Selected model is at capacity|[\w-]+ capacity is unavailable"
    rf"|internal error; agent loop died|{_STATUS}(408|409|5\d\d)"
)
_RESET_AT = re.compile(r"again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)")
_RESET_IN = re.compile(r"again in ((?:\d{1,4} (?:day|hour|minute)s?,? ?)+)")
_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


@dataclass
class CodexStream:
    """The fields that loopd needs from the events.

    Events of the type `error` are ignored, because a turn can recover from them.
    """

    thread: str | None = None
    answered: bool = False
    last_message: str = ""
    completed: bool = False
    failure: str | None = None
    totals: Fields = field(default_factory=dict)

    def add_event(self, event: Fields) -> None:
        item = table(event.get("item"))
        match event.get("type"):
            case "thread.started":
                self.thread = text(event.get("thread_id")) or None
            case "item.completed" if item.get("type") == "agent_message":
                self.answered, self.last_message = True, text(item.get("text"))
            case "item.started" if item.get("type") in _TOOLS:
                self.answered, self.last_message = True, ""
            case "turn.completed":
                self.completed, self.totals = True, table(event.get("usage"))
            case "turn.failed":
                self.failure = text(table(event.get("error")).get("message"))


@dataclass
class Rollout:
    """What the events leave out: the model, and the tokens of a turn that did not complete."""

    model: str | None = None
    totals: Fields = field(default_factory=dict)
    written: datetime = field(default_factory=datetime.now)
    """In local time, as Codex gives the time of a reset."""

    @classmethod
    def find(cls, home: Path, thread: str | None, *, confined: bool = False) -> "Rollout":
        """Read a thread's file. With `confined`, no link may lead out of the home."""
        rollout = cls()
        if not thread or not re.fullmatch(r"[\w-]+", thread):
            return rollout
        paths = sorted(home.glob(f"sessions/*/*/*/rollout-*-{thread}.jsonl"))
        for path in (path for path in paths if not confined or agent_files.is_inside(path, home)):
            with suppress(OSError), path.open("rb") as lines:
                rollout.written = datetime.fromtimestamp(path.stat().st_mtime)
                for line in lines:
                    rollout._add_record(jsonlines.parse(line))
        return rollout

    def _add_record(self, record: Fields) -> None:
        payload = table(record.get("payload"))
        if record.get("type") == "turn_context":
            self.model = text(payload.get("model")) or self.model
        elif record.get("type") == "token_usage_record":  # written before the reply's tools run
            self.totals = table(payload.get("thread_token_usage")) or self.totals
        elif payload.get("type") == "token_count":
            self.totals = table(table(payload.get("info")).get("total_token_usage")) or self.totals


def usage(totals: Fields) -> Usage:
    """Convert Codex's totals, which count cached tokens as input and reasoning as output."""
    if number(totals.get("input_tokens")) is None:
        return Usage()
    total_input, cached, written, output = (
        count(totals.get(f"{kind}_tokens"))
        for kind in ("input", "cached_input", "cache_write_input", "output")
    )
    fresh = max(total_input - cached - written, 0)
    return Usage.of(input=fresh, cached=cached, cache_write=written, output=output)


def classify(stream: CodexStream, transcript: Transcript, now: datetime) -> Outcome:
    code = transcript.exit_code
    if stream.failure is not None:
        return _failure(stream.failure, now)
    if stream.completed and not code:
        return finished(stream.last_message)
    stderr = transcript.complaint()
    if not stream.answered:  # so no agent or tool has written to stderr
        if transcript.conversation and "no rollout found" in stderr:
            return Outcome("forgotten", stderr)
        if "input_too_large" in stderr:
            return Outcome("too_large", stderr)
    had_started = bool(stream.thread) or "already has an active writer" in stderr
    return unfinished(transcript, had_started=had_started)


def describe(event: Fields) -> list[str]:
    item = table(event.get("item"))
    match event.get("type"), item.get("type"):
        case "item.completed", "agent_message":
            return text(item.get("text")).splitlines()
        case "item.started", "command_execution":
            return [f"shell: {text(item.get('command'))}"]
        case "item.completed", "command_execution" if item.get("exit_code"):
            return [f"  error: exit code {item['exit_code']}"]
        case "item.completed", "file_change":
            return [
                f"{text(change.get('kind'))}: {text(change.get('path'))}"
                for change in tables(item.get("changes"))
            ]
        case "item.started", "mcp_tool_call":
            return [f"{text(item.get('server'))}: {text(item.get('tool'))}"]
        case "item.completed", "web_search":
            return [f"search: {text(item.get('query'))}"]
        case ("error", _) | (_, "error"):
            return [f"error: {text((item or event).get('message'))}"]
    return []


def _failure(message: str, now: datetime) -> Outcome:
    if _LIMIT.match(message):
        return Outcome("limit", message, retry_at=_reset_time(message, now))
    if _LOGIN.match(message):
        return Outcome("login", message)
    # A 400 is passed on as the server's own JSON.
    code = table(jsonlines.parse(message).get("error")).get("code")
    if _TOO_LARGE.match(message) or code == "context_length_exceeded":
        return Outcome("too_large", message)
    transient = _TRANSIENT.match(message) and not _FILTERED.match(message)
    return Outcome("fault" if transient else "fatal", message or "it reported an error")


def _reset_time(message: str, now: datetime) -> datetime | None:
    """Return when the rate limit ends, if the message says so.

    Codex drops the seconds, so the limit may last until the end of the minute that it names.
    """
    minute = timedelta(minutes=1)
    delay = _RESET_IN.search(message)
    if delay:
        parts = re.findall(r"(\d+) (day|hour|minute)", delay[1])
        amounts = {f"{unit}s": int(amount) for amount, unit in parts}
        return now.astimezone(UTC) + timedelta(**amounts) + minute
    at = _RESET_AT.search(message)
    if at:
        day = at[1] + at[2] if at[1] else f"{now:%b %d, %Y}"
        with suppress(ValueError, OverflowError):
            local_time = datetime.strptime(f"{day} {at[3]}", "%b %d, %Y %I:%M %p")
            return local_time.astimezone(UTC) + minute
    return None
