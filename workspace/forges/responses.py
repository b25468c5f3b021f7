"""Reads the HTTP response that `gh api --include` or `glab api --include` has printed."""

import json
import os
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from loopd.workspace.git import ProcessResult

_GH_NEEDS_LOGIN = 4
# GraphQL reports an error with status 200. This is the status that each would have had in REST.
_GRAPHQL_ERRORS = {
    "RATE_LIMITED": 429,
    "RATE_LIMIT": 429,
    "NOT_FOUND": 404,
    "FORBIDDEN": 403,
    "INSUFFICIENT_SCOPES": 403,
    "UNPROCESSABLE": 422,
}


@dataclass(frozen=True)
class ApiResponse:
    process: ProcessResult
    status: int
    """Zero if no server has answered."""
    headers: dict[str, str]
    """By their names in lower case."""
    body: str

    @classmethod
    def parse(cls, process: ProcessResult, output: str) -> Self:
        status_line = re.match(r"HTTP/\S+ (\d+)", output)
        if not status_line:
            return cls(process, 0, {}, output)
        head, *body = re.split(r"\r?\n\r?\n", output, maxsplit=1)
        fields = (line.partition(":") for line in head.splitlines()[1:])
        headers = {name.lower(): value.strip() for name, _, value in fields}
        return cls(process, int(status_line[1]), headers, "".join(body))

    @cached_property
    def json(self) -> Any:
        """The body's value, or None if it is not JSON."""
        try:
            return json.loads(os.fsencode(self.body))
        except ValueError:
            return None

    @property
    def detail(self) -> str:
        """The reason for a failure, in the words of the forge or else of the program."""
        if self._graphql_errors:
            return " ".join(error.get("message", "") for error in self._graphql_errors)
        if self.body.startswith("{"):
            return self.body
        return self.process.err or "the answer is not JSON"

    @property
    def effective_status(self) -> int:
        """The usual status for this failure, such as 429 for every kind of rate limit."""
        # With no token at all, neither program asks the forge.
        if self.process.code == _GH_NEEDS_LOGIN:
            return 401
        if not self.status and "Unauthenticated" in self.process.err:
            return 401
        if self._graphql_errors:
            error = self._graphql_errors[0]
            # An invalid query has a place in its text, and a timeout has neither that nor a type.
            is_invalid = "locations" in error and "type" not in error
            return 422 if is_invalid else _GRAPHQL_ERRORS.get(error.get("type"), 500)
        is_limited = "retry-after" in self.headers or "rate limit" in self.detail.lower()
        return 429 if self.status == 403 and is_limited else self.status

    @property
    def retry_at(self) -> str | None:
        wait = self.headers.get("retry-after", "")
        if re.fullmatch(r"[0-9]{1,9}", wait):
            return _iso(time.time() + int(wait))
        # Every response has these, so they count only when nothing remains.
        for prefix in ("x-ratelimit", "ratelimit"):
            reset = self.headers.get(f"{prefix}-reset", "")
            if self.headers.get(f"{prefix}-remaining") == "0" and re.fullmatch(r"[0-9]{10}", reset):
                return _iso(int(reset))
        return None

    @property
    def _graphql_errors(self) -> list[Any]:
        has_errors = self.status == 200 and isinstance(self.json, dict)
        return self.json.get("errors", []) if has_errors else []


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
