"""Reads Gemini's stream of JSON events."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from loopd.common.text import seconds_in
from loopd.providers import jsonlines
from loopd.providers.engine import Outcome, Transcript, Usage, unfinished
from loopd.providers.jsonlines import Fields, number, table, text

_EXIT_LOGIN, _EXIT_BAD_INPUT = 41, 42
# After a failed request, the exit code is the HTTP status modulo 256.
_STATUS_OF_EXIT = {status % 256: status for status in (400, 401, 408, 413, 429, *range(499, 512))}
_QUOTA_ERRORS = ("TerminalQuotaError", "RetryableQuotaError")
# Google answers both of these with a plain 400.
_BAD_KEY = re.compile(r"API key (not valid|expired)")
_TOO_LARGE = re.compile(r"input token count.* exceeds|^Context window will overflow")
_DELAY = re.compile(
    r"(?:retry in|retry after|reset after|Resets in) ((?:\d{1,6}(?:\.\d+)?[hms])+)\b"
)
_SUBJECTS = ("command", "file_path", "pattern", "dir_path", "query", "prompt")


@dataclass
class GeminiStream:
    """What matters in the events."""

    session: str | None = None
    answered: bool = False
    words: list[str] = field(default_factory=list)
    """The pieces of what it has said since its last tool call."""
    trouble: str = ""
    """An error that nothing followed. Gemini may call the run a success all the same."""
    result: Fields = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)
    denials: list[str] = field(default_factory=list)

    def take(self, event: Fields) -> None:
        match event.get("type"):
            case "init":
                self.session = text(event.get("session_id")) or None
            case "message" if event.get("role") == "assistant":
                self.answered, self.trouble = True, ""
                self.words.append(text(event.get("content")))
            case "tool_use":
                self.answered, self.trouble, self.words = True, "", []
                self.calls[text(event.get("tool_id"))] = _tool(event)
            case "tool_result" if table(event.get("error")).get("type") == "policy_violation":
                self.denials.append(self.calls.get(text(event.get("tool_id")), "a tool"))
            case "error":
                self.trouble = text(event.get("message"))
            case "result":
                self.result = event

    def usage(self) -> Usage:
        """Cached tokens are within the input. Thoughts are output, but show only in the total."""
        stats = table(self.result.get("stats"))
        if number(stats.get("input_tokens")) is None:
            return Usage()
        total, whole, cached, output = (
            int(number(stats.get(name)) or 0)
            for name in ("total_tokens", "input_tokens", "cached", "output_tokens")
        )
        return Usage.of(
            input=max(whole - cached, 0), cached=cached, output=max(output, total - whole)
        )

    def busiest_model(self) -> str | None:
        """With no model named, a small one picks the one that does the work."""
        models = table(table(self.result.get("stats")).get("models"))
        tokens = {name: number(table(own).get("total_tokens")) or 0 for name, own in models.items()}
        return max(tokens, key=tokens.__getitem__, default=None)


def classify(stream: GeminiStream, transcript: Transcript) -> Outcome:
    code = transcript.exit_code
    if not stream.result:
        return _unfinished(stream, transcript)
    if stream.result.get("status") == "success" and not stream.trouble and not code:
        said = "".join(stream.words)
        return Outcome("finished", said, answer=said.encode(errors="replace"))
    error, status = table(stream.result.get("error")), _STATUS_OF_EXIT.get(code or 0, 0)
    said = text(error.get("message")) or stream.trouble or "it reported an error"
    if status == 429 or error.get("type") in _QUOTA_ERRORS:
        return Outcome("limit", said, retry_at=reset_time(said, stream.result))
    if status == 401 or code == _EXIT_LOGIN or (status == 400 and _BAD_KEY.search(said)):
        return Outcome("login", said)
    if status == 413 or _TOO_LARGE.search(said):
        return Outcome("too_large", said)
    # A lost connection exits with 1; an empty reply or a model in a loop with 0.
    transient = status == 408 or status >= 499 or code in (None, 0, 1, 130, 143)
    return Outcome("fault" if transient else "fatal", said)


def describe(event: Fields) -> list[str]:
    match event.get("type"):
        case "message" if event.get("role") == "assistant":
            return text(event.get("content")).splitlines()
        case "tool_use":
            return [_tool(event)]
        case "tool_result" | "result" if error := text(table(event.get("error")).get("message")):
            return [f"  error: {error.splitlines()[0]}"]
        case "error":
            return [f"error: {text(event.get('message'))}"]
    return []


def reset_time(said: str, result: Fields) -> datetime | None:
    """Google words it as a delay, such as 2h39m52s."""
    if not (delay := _DELAY.search(said)):
        return None
    start = jsonlines.moment(result.get("timestamp")) or datetime.now(UTC)
    return jsonlines.moment(start.timestamp() + (seconds_in(delay[1]) or 0))


def _unfinished(stream: GeminiStream, transcript: Transcript) -> Outcome:
    code, complaint = transcript.exit_code, transcript.complaint()
    if code == _EXIT_LOGIN:
        return Outcome("login", complaint)
    if code == _EXIT_BAD_INPUT and transcript.conversation and not stream.session:
        return Outcome("forgotten", complaint)
    return unfinished(transcript, had_begun=bool(stream.session))


def _tool(event: Fields) -> str:
    name, arguments = text(event.get("tool_name")), table(event.get("parameters"))
    subject = next(filter(None, (text(arguments.get(key)) for key in _SUBJECTS)), "")
    return f"{name}: {subject}" if subject else name
