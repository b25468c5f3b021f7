"""Reads what Codex leaves behind: its events, and the rollout file that it keeps of a thread."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from loopd.providers import jsonlines
from loopd.providers.engine import Outcome, Transcript, Usage, unfinished
from loopd.providers.jsonlines import Fields, number, table, tables, text

# A failed turn has only a message. Codex words its start, and a server's words can only follow.
_STATUS = r"(unexpected status|exceeded retry limit, last status:) "
_LIMIT = re.compile(rf"You.ve hit your usage limit|rate limit exceeded|{_STATUS}429")
_LOGIN = re.compile(rf"Your access token could not|Missing environment variable|{_STATUS}401")
_TOO_LARGE = re.compile(rf"Codex ran out of room|{_STATUS}413")
_PASSING = re.compile(
    r"stream disconnected|Connection failed|Error while reading the server|request timed out"
    rf"|We.re currently experiencing|Selected model is at capacity|{_STATUS}(408|5\d\d)"
)
_AT = re.compile(r"again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)")
_IN = re.compile(r"again in ((?:\d{1,4} (?:day|hour|minute)s?,? ?)+)")
_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


@dataclass
class CodexStream:
    """What matters in the events. Those named `error` do not: a turn can recover from them."""

    thread: str | None = None
    answered: bool = False
    said: str = ""
    completed: bool = False
    failure: str | None = None
    totals: Fields = field(default_factory=dict)

    def take(self, event: Fields) -> None:
        item = table(event.get("item"))
        match event.get("type"):
            case "thread.started":
                self.thread = text(event.get("thread_id")) or None
            case "item.completed" if item.get("type") == "agent_message":
                self.answered, self.said = True, text(item.get("text"))
            case "item.started" if item.get("type") in _TOOLS:
                self.answered, self.said = True, ""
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
    """In local time, which is how Codex words a reset."""

    @classmethod
    def find(cls, home: Path, thread: str | None) -> "Rollout":
        rollout = cls()
        if not thread or not re.fullmatch(r"[\w-]+", thread):
            return rollout
        for path in sorted(home.glob(f"sessions/*/*/*/rollout-*-{thread}.jsonl")):
            with suppress(OSError), path.open("rb") as lines:
                rollout.written = datetime.fromtimestamp(path.stat().st_mtime)
                for line in lines:
                    rollout._take(jsonlines.parse(line))
        return rollout

    def _take(self, record: Fields) -> None:
        payload = table(record.get("payload"))
        if record.get("type") == "turn_context":
            self.model = text(payload.get("model")) or self.model
        elif record.get("type") == "token_usage_record":  # written before the reply's tools run
            self.totals = table(payload.get("thread_token_usage")) or self.totals
        elif payload.get("type") == "token_count":
            self.totals = table(table(payload.get("info")).get("total_token_usage")) or self.totals


def usage(totals: Fields) -> Usage:
    """Codex counts cached tokens within its input, and reasoning within its output."""
    if number(totals.get("input_tokens")) is None:
        return Usage()
    whole, cached, written, output = (
        int(number(totals.get(f"{kind}_tokens")) or 0)
        for kind in ("input", "cached_input", "cache_write_input", "output")
    )
    fresh = max(whole - cached - written, 0)
    return Usage.of(input=fresh, cached=cached, cache_write=written, output=output)


def classify(stream: CodexStream, transcript: Transcript, now: datetime) -> Outcome:
    code = transcript.exit_code
    if stream.failure is not None:
        return _failure(stream.failure, now)
    if stream.completed and not code:
        return Outcome("finished", stream.said, answer=stream.said.encode(errors="replace"))
    complaint = transcript.complaint()
    if not stream.answered:  # so no agent or tool has had a word in the complaint
        if transcript.conversation and "no rollout found" in complaint:
            return Outcome("forgotten", complaint)
        if "input_too_large" in complaint:
            return Outcome("too_large", complaint)
    had_begun = bool(stream.thread) or "already has an active writer" in complaint
    return unfinished(transcript, had_begun=had_begun)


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
                f"{text(c.get('kind'))}: {text(c.get('path'))}" for c in tables(item.get("changes"))
            ]
        case "item.started", "mcp_tool_call":
            return [f"{text(item.get('server'))}: {text(item.get('tool'))}"]
        case "item.completed", "web_search":
            return [f"search: {text(item.get('query'))}"]
        case ("error", _) | (_, "error"):
            return [f"error: {text((item or event).get('message'))}"]
    return []


def _failure(said: str, now: datetime) -> Outcome:
    if _LIMIT.match(said):
        return Outcome("limit", said, retry_at=_reset(said, now))
    if _LOGIN.match(said):
        return Outcome("login", said)
    # A 400 is passed on as the server's own JSON.
    code = table(jsonlines.parse(said).get("error")).get("code")
    if _TOO_LARGE.match(said) or code == "context_length_exceeded":
        return Outcome("too_large", said)
    return Outcome("fault" if _PASSING.match(said) else "fatal", said or "it reported an error")


def _reset(said: str, now: datetime) -> datetime | None:
    """Codex drops the seconds, so the limit may last until the end of the minute that it names."""
    minute = timedelta(minutes=1)
    if span := _IN.search(said):
        parts = re.findall(r"(\d+) (day|hour|minute)", span[1])
        return now.astimezone(UTC) + timedelta(**{f"{u}s": int(n) for n, u in parts}) + minute
    if at := _AT.search(said):
        day = at[1] + at[2] if at[1] else f"{now:%b %d, %Y}"
        with suppress(ValueError, OverflowError):
            return (
                datetime.strptime(f"{day} {at[3]}", "%b %d, %Y %I:%M %p").astimezone(UTC) + minute
            )
    return None
