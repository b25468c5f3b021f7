"""The failures that stop the agent, and how a server's error maps to one."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

from loopd.common.text import seconds_in
from loopd.providers.api.clipping import clip
from loopd.providers.jsonlines import moment, table, text

FailureKind = Literal["limit", "login", "too_large", "fault", "fatal", "forgotten", "budget"]

# An error inside a stream comes under HTTP 200, and only its code says what it is.
_STATUS_OF_CODE = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "insufficient_quota": 429,
    "billing_error": 402,
    "billing_hard_limit_reached": 402,
    "credit_balance_exhausted": 402,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "content_filter": 400,
    "data_residency_mismatch": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "slow_down": 429,
    "usage_limit_reached": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_POLICY_CODE = re.compile(r"\w+_policy(_violation)?")
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
# Anthropic, vLLM and OpenRouter have no code for it. The text is the server's, not a model's.
_OVERFLOW_MESSAGE = re.compile(
    r"prompt is too long|maximum (context|model) length|exceeds? .{0,30}context (limit|size|window)"
)
# OpenAI refuses with 429 a request that is larger than a whole minute's allowance.
_NEVER_FITS = "request too large"
# Anthropic refuses with 400 at a workspace's spending cap, and when the credit is used up.
_NO_CREDIT = re.compile(r"api usage limits|credit balance is too low")


class Failure(Exception):
    def __init__(self, kind: FailureKind, text: str, retry_at: float | None = None) -> None:
        super().__init__(text)
        self.kind, self.retry_at = kind, retry_at


def classify(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Failure:
    inner = table(body).get("error") or body
    error = table(inner)
    message = clip(text(error.get("message")) or str(inner or "no reason was given"), 2000)
    codes = [str(error.get("code")), str(error.get("type"))]
    description = message if status == 200 else f"{message} (HTTP {status})"
    policy = next(filter(_POLICY_CODE.fullmatch, codes), None)
    if policy:
        return Failure("fatal", f"the provider blocked the request ({policy}): {description}")
    if status == 200:
        status = _status_in(codes) or status
    if status == 401:
        return Failure("login", description)
    if status == 429 and _NEVER_FITS in message.lower():
        return Failure("too_large", description)
    no_credit = _status_in(codes) in (402, 429) or _NO_CREDIT.search(message.lower())
    if status in (402, 429) or (status in (400, 403) and no_credit):
        return Failure("limit", description, max(_reset_times(headers or {}), default=None))
    overflows = _OVERFLOW_CODES.intersection(codes) or _OVERFLOW_MESSAGE.search(message.lower())
    if status == 413 or overflows:
        return Failure("too_large", description)
    return Failure("fault" if status in (200, 408, 409) or status >= 500 else "fatal", description)


def _status_in(codes: list[str]) -> int | None:
    """Return the HTTP status that an error's code or type stands for."""
    for code in codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return None


def _reset_times(headers: Mapping[str, str]) -> Iterator[float]:
    """Yield the time in Retry-After, or else the reset time of each exhausted rate limit."""
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "")):
        when = _parse_time(headers[name] + unit) if name in headers else None
        if when:
            yield when
            return
    for name, value in headers.items():
        exhausted = "ratelimit" in name and headers.get(name.replace("reset", "remaining")) == "0"
        when = _parse_time(value) if exhausted and "reset" in name else None
        if when:
            yield when


def _parse_time(value: str) -> float | None:
    """Return the Unix time of a reset, from any of the formats that servers use."""
    if re.fullmatch(r"\d{1,13}(\.\d+)?", value):
        number = float(value)
        if number > 1e12:  # a Unix time in milliseconds
            return number / 1000
        if number > 1e9:  # a Unix time in seconds
            return number
        return time.time() + number
    seconds = seconds_in(value)
    if seconds is not None:
        return time.time() + seconds
    with suppress(ValueError, OverflowError):
        return (moment(value) or parsedate_to_datetime(value)).timestamp()
    return None
