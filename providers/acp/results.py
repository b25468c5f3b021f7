"""Tells from the client's result how a call ended."""

import json
import re
from dataclasses import replace

from loopd.common.text import seconds_in
from loopd.providers import jsonlines
from loopd.providers.api import failures
from loopd.providers.engine import Outcome, Transcript, finished, unfinished
from loopd.providers.jsonlines import Fields, first_text, number, table, text

HINT = "Check that its command turns the Agent Client Protocol on, as `--acp` or `acp` may."
_STATUS_OF_CODE = {-32000: 401, -32003: 429, -32004: 503}
_BAD_REQUESTS = (-32600, -32601, -32602, -32700)
# Most agents pass a server's error on as an internal error, with a text. That is no model's text.
_STATUS_IN_TEXT = re.compile(
    r"(?:^|\b(?:status|code|http|error)\w*\W{1,4})([45]\d\d)\b(?![.:]\d)", re.IGNORECASE
)
_STATUS_OF_WORDS = {
    r"rate.?limit|usage limit|too many requests|resource.exhausted": 429,
    r"quota|insufficient (credit|balance|funds)": 402,
    r"unauthori[sz]ed|unauthenticated|authentication|api.?key|(log|logged|sign) ?in\b": 401,
    r"model.{0,80}(not found|not exist|not supported)|(invalid|unknown) model|\bpolicy\b": 400,
    r"overloaded|unavailable|timed? ?out|econn|enotfound|eai_again|connect|fetch failed": 503,
}
_DELAY = re.compile(r"(?:retry|again|resets?) (?:in|after) ((?:\d{1,6}(?:\.\d+)?[hms])+)\b", re.I)
_STOPS = {
    "refusal": "the model refused the task",
    "max_tokens": "the model's reply was cut at its limit of tokens. Raise that in the agent's "
    "settings, or choose another model",
    "max_turn_requests": "it reached its own limit of requests in one turn. Raise that in its "
    "settings, or split the task",
}


def classify(result: Fields, transcript: Transcript) -> Outcome:
    if not result:
        return unfinished(transcript)
    if result.get("over_budget"):
        return Outcome("budget", "the budget ran out")
    if "stop_reason" in result:
        return _of_turn(result)
    if "error" in result:
        outcome = _of_error(result)
    elif "problem" in result:
        outcome = Outcome("fatal", text(result["problem"]))
    else:
        outcome = _of_exit(result, transcript)
    # Agents have no common code for an unknown session. A fresh one shows any other cause again.
    if result.get("stage") == "load" and outcome.kind not in ("login", "limit"):
        return replace(outcome, kind="forgotten")
    return outcome


def _of_error(result: Fields) -> Outcome:
    """Classify a JSON-RPC error."""
    error = table(result["error"])
    code, data = error.get("code"), table(error.get("data"))
    details = first_text([error.get("data"), data.get("details"), data.get("message")])
    message = text(error.get("message"))
    if details not in message:
        message += f": {details}"
    status = _status(code, data, details, message)
    # With no sign of a server, a bad request or a session that cannot open would fail again.
    if status is None and (code in _BAD_REQUESTS or result.get("stage") != "prompt"):
        return Outcome("fatal", f"{message}. {HINT}" if result.get("stage") == "start" else message)
    kind = failures.classify({"message": message}, status or 200).kind
    retry_at = jsonlines.moment(data.get("resetsAt"))
    delay, now = _DELAY.search(message), number(result.get("time"))
    if delay and now and not retry_at:
        retry_at = jsonlines.moment(now + (seconds_in(delay[1].lower()) or 0))
    return Outcome(kind, message, retry_at=retry_at if kind == "limit" else None)


def _status(code: object, data: Fields, details: str, message: str) -> int | None:
    """Return the HTTP status that an error stands for."""
    for value in (code, data.get("status"), data.get("statusCode")):
        if isinstance(value, int) and 400 <= value < 600:
            return value
    if isinstance(code, int) and code in _STATUS_OF_CODE:
        return _STATUS_OF_CODE[code]
    for said in (details, message, json.dumps(data)):
        match = _STATUS_IN_TEXT.search(said)
        if match:
            return int(match[1])
    words = _STATUS_OF_WORDS.items()
    return next((status for pattern, status in words if re.search(pattern, message.lower())), None)


def _of_turn(result: Fields) -> Outcome:
    """`finished` says only that the turn is over. The gate and the verdict say what it is worth."""
    reason, message = text(result["stop_reason"]), text(result.get("text"))
    if reason in _STOPS:
        said = f": {message}" if reason == "refusal" and message else ""
        return Outcome("fatal", f"{_STOPS[reason]}{said}")
    if reason != "end_turn":
        return Outcome("fault", f"its turn ended early ({reason or 'no reason was given'})")
    if not result.get("answered"):
        return Outcome("fault", "it ended its turn without any answer from the model")
    return finished(message)


def _of_exit(result: Fields, transcript: Transcript) -> Outcome:
    code, stage = result.get("exit_code"), result.get("stage")
    code = code if isinstance(code, int) else None
    kind = unfinished(replace(transcript, exit_code=code), had_started=stage == "prompt").kind
    how = "closed its output" if code is None else f"exited with code {code}"
    if code is not None and code < 0:
        how = "was killed"
    when = "in the middle of its turn" if stage == "prompt" else "before it had opened a session"
    if stage == "start" and kind == "fatal":
        when += f". {HINT}"
    return Outcome(kind, f"it {how} {when}\n{transcript.complaint()}")
