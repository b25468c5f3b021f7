"""Why the agent stops short, and what a server's error means."""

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
_STATUS_OF = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
# Anthropic, vLLM and OpenRouter have no code for it. These are the server's words, not a model's.
_OVERFLOW_WORDS = re.compile(
    r"prompt is too long|maximum (context|model) length|exceeds? .{0,30}context (limit|size|window)"
)
# OpenAI refuses with 429 a request that is larger than a whole minute's allowance.
_NEVER_FITS = "request too large"
# Anthropic refuses with 400 once a workspace has spent what it may.
_SPENDING_CAP = "api usage limits"


class Failure(Exception):
    def __init__(self, kind: FailureKind, text: str, retry_at: float | None = None) -> None:
        super().__init__(text)
        self.kind, self.retry_at = kind, retry_at


def classify(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Failure:
    inner = table(body).get("error") or body
    error = table(inner)
    said = clip(text(error.get("message")) or str(inner or "no reason was given"), 2000)
    codes = [str(error.get("code")), str(error.get("type"))]
    if status == 200:
        named = (int(c) if re.fullmatch(r"[45]\d\d", c) else _STATUS_OF.get(c) for c in codes)
        status = next(filter(None, named), status)
    told = said if status == 200 else f"{said} (HTTP {status})"
    if status == 401:
        return Failure("login", told)
    if status == 429 and _NEVER_FITS in said.lower():
        return Failure("too_large", told)
    if status in (402, 429) or (status == 400 and _SPENDING_CAP in said.lower()):
        return Failure("limit", told, max(_resets(headers or {}), default=None))
    if status == 413 or _OVERFLOW_CODES.intersection(codes) or _OVERFLOW_WORDS.search(said.lower()):
        return Failure("too_large", told)
    return Failure("fault" if status in (200, 408, 409) or status >= 500 else "fatal", told)


def _resets(headers: Mapping[str, str]) -> Iterator[float]:
    """Retry-After, or else the resets of the allowances that are used up."""
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "")):
        if name in headers and (when := _time(headers[name] + unit)):
            yield when
            return
    for name, value in headers.items():
        spent = "ratelimit" in name and headers.get(name.replace("reset", "remaining")) == "0"
        if spent and "reset" in name and (when := _time(value)):
            yield when


def _time(value: str) -> float | None:
    """Seconds since 1970, from any of the ways in which servers write a reset."""
    if re.fullmatch(r"\d{1,13}(\.\d+)?", value):
        number = float(value)
        return number / 1000 if number > 1e12 else number if number > 1e9 else time.time() + number
    if (seconds := seconds_in(value)) is not None:
        return time.time() + seconds
    with suppress(ValueError, OverflowError):
        return (moment(value) or parsedate_to_datetime(value)).timestamp()
    return None
