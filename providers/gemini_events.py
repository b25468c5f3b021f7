"""Reads Gemini's stream of JSON events."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from loopd.common.text import seconds_in
from loopd.providers import jsonlines
from loopd.providers.engine import Outcome, Transcript, Usage, finished, unfinished
from loopd.providers.jsonlines import Fields, count, number, table, text

_EXIT_LOGIN, _EXIT_BAD_INPUT = 41, 42
# After a failed request, the exit code is the HTTP status modulo 256.
_STATUS_OF_EXIT = {
    status % 256: status
    for status in (400, 401, 402, 408, 413, 429, *range(499, 512), *range(520, 530))
}
_QUOTA_ERRORS = ("TerminalQuotaError", "RetryableQuotaError")
# Google answers both of these with a plain 400.
_BAD_KEY = re.compile(r"API key (not valid|expired)")
_TOO_LARGE = re.compile(r"input token count.* exceeds|^Context window will overflow")
_BLOCKED = "The model response was blocked"
_DELAY = re.compile(
    r"(?:retry in|retry after|reset after|Resets in) ((?:\d{1,6}(?:\.\d+)?[hms])+)\b"
)
_SUBJECTS = ("command", "file_path", "pattern", "dir_path", "query", "prompt")


@dataclass
class GeminiStream:
    """The fields that loopd needs from the events."""

    session: str | None = None
    answered: bool = False
    fragments: list[str] = field(default_factory=list)
    """The pieces of the agent's message since its last tool call."""
    last_error: str = ""
    """An error that nothing followed. Gemini may still report the run as a success."""
    result: Fields = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)
    denials: list[str] = field(default_factory=list)

    def add_event(self, event: Fields) -> None:
        match event.get("type"):
            case "init":
                self.session = text(event.get("session_id")) or None
            case "message" if event.get("role") == "assistant":
                self.answered, self.last_error = True, ""
                self.fragments.append(text(event.get("content")))
            case "tool_use":
                self.answered, self.last_error, self.fragments = True, "", []
                self.calls[text(event.get("tool_id"))] = _describe_tool(event)
            case "tool_result" if table(event.get("error")).get("type") == "policy_violation":
                self.denials.append(self.calls.get(text(event.get("tool_id")), "a tool"))
            case "error":
                self.last_error = text(event.get("message"))
            case "result":
                self.result = event

    def usage(self) -> Usage:
        """Return the usage. Gemini counts cached tokens as input, thoughts only in the total."""
        stats = table(self.result.get("stats"))
        if number(stats.get("input_tokens")) is None:
            return Usage()
        total, total_input, cached, output = (
            count(stats.get(name))
            for name in ("total_tokens", "input_tokens", "cached", "output_tokens")
        )
        return Usage.of(
            input=max(total_input - cached, 0),
            cached=cached,
            output=max(output, total - total_input),
        )

    def most_used_model(self) -> str | None:
        """Return the model that used the most tokens.

        If no model is named, a small one chooses the model that does the work.
        """
        models = table(table(self.result.get("stats")).get("models"))
        tokens = {
            name: number(table(stats).get("total_tokens")) or 0 for name, stats in models.items()
        }
        return max(tokens, key=tokens.__getitem__, default=None)


def classify(stream: GeminiStream, transcript: Transcript) -> Outcome:
    code = transcript.exit_code
    if not stream.result:
        return _unfinished(stream, transcript)
    if stream.result.get("status") == "success" and not stream.last_error and not code:
        return finished("".join(stream.fragments))
    error, status = table(stream.result.get("error")), _STATUS_OF_EXIT.get(code or 0, 0)
    message = text(error.get("message")) or stream.last_error or "it reported an error"
    if status in (402, 429) or error.get("type") in _QUOTA_ERRORS:
        return Outcome("limit", message, retry_at=reset_time(message, stream.result))
    if status == 401 or code == _EXIT_LOGIN or (status == 400 and _BAD_KEY.search(message)):
        return Outcome("login", message)
    if status == 413 or _TOO_LARGE.search(message):
        return Outcome("too_large", message)
    if message.startswith(_BLOCKED):
        return Outcome("fatal", message)
    # A lost connection exits with 1; an empty reply or a model in a loop with 0.
    transient = status == 408 or status >= 499 or code in (None, 0, 1, 130, 143)
    return Outcome("fault" if transient else "fatal", message)


def describe(event: Fields) -> list[str]:
    match event.get("type"):
        case "message" if event.get("role") == "assistant":
            return text(event.get("content")).splitlines()
        case "tool_use":
            return [_describe_tool(event)]
        case "tool_result" | "result":
            error = text(table(event.get("error")).get("message"))
            return [f"  error: {error.splitlines()[0]}"] if error else []
        case "error":
            return [f"error: {text(event.get('message'))}"]
    return []


def reset_time(message: str, result: Fields) -> datetime | None:
    """Return when the rate limit ends. Google gives it as a delay, such as 2h39m52s."""
    delay = _DELAY.search(message)
    if not delay:
        return None
    start = jsonlines.moment(result.get("timestamp")) or datetime.now(UTC)
    return jsonlines.moment(start.timestamp() + (seconds_in(delay[1]) or 0))


def _unfinished(stream: GeminiStream, transcript: Transcript) -> Outcome:
    code, stderr = transcript.exit_code, transcript.complaint()
    if code == _EXIT_LOGIN:
        return Outcome("login", stderr)
    if code == _EXIT_BAD_INPUT and transcript.conversation and not stream.session:
        return Outcome("forgotten", stderr)
    return unfinished(transcript, had_started=bool(stream.session))


def _describe_tool(event: Fields) -> str:
    name, arguments = text(event.get("tool_name")), table(event.get("parameters"))
    subject = jsonlines.first_text(arguments.get(key) for key in _SUBJECTS)
    return f"{name}: {subject}" if subject else name
