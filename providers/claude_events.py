"""Reads Claude Code's stream of JSON events."""

import re
from dataclasses import dataclass, field

from loopd.providers import jsonlines
from loopd.providers.engine import Outcome, Transcript, Usage, finished, unfinished
from loopd.providers.jsonlines import Fields, number, table, tables, text

_LOGIN_ERRORS = (
    "authentication_failed", "oauth_org_not_allowed", "cloud_credential_error",
    "account_on_hold", "verification_required",
)  # fmt: skip
_TOO_LARGE = ("prompt_too_long", "blocking_limit")
_SPENDING_CAP = re.compile(r"API Error: 400 You have reached your .*API usage limits")
# The name of each token count in the per-model usage, and in the overall usage.
_TOKENS = {
    "input": ("inputTokens", "input_tokens"),
    "cached": ("cacheReadInputTokens", "cache_read_input_tokens"),
    "cache_write": ("cacheCreationInputTokens", "cache_creation_input_tokens"),
    "output": ("outputTokens", "output_tokens"),
}


@dataclass
class ClaudeStream:
    """The fields that loopd needs from a stream of events."""

    session: str | None = None
    model: str | None = None
    result: Fields = field(default_factory=dict)
    error: str = ""
    limit: Fields = field(default_factory=dict)

    def add_event(self, event: Fields) -> None:
        match event.get("type"):
            case "assistant" if not event.get("parent_tool_use_id"):
                # Until the model has answered once, the session may not have been saved.
                self.session = text(event.get("session_id")) or self.session
                self.error = text(event.get("error"))
            case "system" if event.get("subtype") == "init":
                self.model = text(event.get("model")) or None
            case "rate_limit_event":
                self.limit = table(event.get("rate_limit_info"))
            case "result":
                self.result = event

    def denials(self) -> tuple[str, ...]:
        denied = tables(self.result.get("permission_denials"))
        return tuple(_describe_tool(d.get("tool_name"), d.get("tool_input")) for d in denied)


def classify(stream: ClaudeStream, transcript: Transcript) -> Outcome:
    result, code = stream.result, transcript.exit_code
    if not result:
        return unfinished(transcript, had_started=bool(stream.session))
    errors = result.get("errors")
    message = text(result.get("result"))
    if not message and isinstance(errors, list):
        message = " ".join(map(str, errors))
    # Failures of the API also come as "success", with is_error beside it.
    if result.get("is_error") is False and result.get("subtype") == "success" and not code:
        return finished(message, result.get("structured_output"))
    if result.get("subtype") == "error_max_structured_output_retries":
        return Outcome("finished", message)
    if text(result.get("terminal_reason")).startswith("aborted"):  # by a signal
        return Outcome("fault", message or "it was interrupted")
    if result.get("subtype") == "error_max_budget_usd":
        return Outcome("budget", message)
    if transcript.conversation and not stream.session and not result.get("num_turns"):
        return Outcome("forgotten", message)
    return _failure(stream, message or transcript.complaint() or "it reported an error")


def usage(result: Fields, billed: Usage) -> Usage:
    """Return the usage of this call. Claude reports the cost for the whole conversation."""
    total = Usage(cost_usd=number(result.get("total_cost_usd"))).since(billed)
    # The overall usage omits the reply that exceeded a budget, so it is only the fallback.
    by_model = list(table(result.get("model_usage_since_last_result")).values())
    for fields in tables(by_model or [result.get("usage")]):
        counts = {}
        for kind, (per_model_name, overall_name) in _TOKENS.items():
            count = number(fields.get(per_model_name, fields.get(overall_name)))
            if count is not None:
                counts[kind] = int(count)
        if counts:
            total += Usage.of(**counts)
    return total


def describe(event: Fields) -> list[str]:
    blocks = tables(table(event.get("message")).get("content"))
    match event.get("type"), event.get("subtype"):
        case "assistant", _:
            return [message for block in blocks for message in _describe_block(block)]
        case "user", _:
            errors = [text(block.get("content")) for block in blocks if block.get("is_error")]
            return ["  error: " + error.partition("\n")[0] for error in errors if error]
        case "system", "api_retry":
            return [f"retrying the API (attempt {event.get('attempt')})"]
    return []


def _failure(stream: ClaudeStream, message: str) -> Outcome:
    status = number(stream.result.get("api_error_status")) or 0
    # With extra usage, requests succeed although the plan's limit rejects them.
    rejected = stream.limit.get("status") == "rejected" and not stream.limit.get("isUsingOverage")
    out_of_credit = stream.error == "billing_error" or _SPENDING_CAP.match(message)
    if stream.error == "rate_limit" or status in (402, 429) or out_of_credit:
        retry_at = jsonlines.moment(stream.limit.get("resetsAt")) if rejected else None
        return Outcome("limit", message, retry_at=retry_at)
    if stream.error in _LOGIN_ERRORS or status == 401:
        return Outcome("login", message)
    if stream.result.get("terminal_reason") in _TOO_LARGE or status == 413:
        return Outcome("too_large", message)
    if rejected and not status:
        return Outcome("limit", message, retry_at=jsonlines.moment(stream.limit.get("resetsAt")))
    lost = not status and stream.error in ("server_error", "overloaded", "unknown")
    return Outcome("fault" if lost or status >= 500 or status in (408, 409) else "fatal", message)


def _describe_block(block: Fields) -> list[str]:
    if block.get("type") == "tool_use":
        return [_describe_tool(block.get("name"), block.get("input"))]
    return text(block.get("text")).splitlines()


def _describe_tool(name: object, arguments: object) -> str:
    keys = ("command", "file_path", "pattern", "url", "query", "description", "verdict")
    subject = jsonlines.first_text(table(arguments).get(key) for key in keys)
    return f"{text(name)}: {subject}" if subject else text(name)
