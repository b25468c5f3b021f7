"""Calls the API of a Gitea or Forgejo over HTTP, with the token in GITEA_TOKEN."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urljoin

from loopd.common.log import get_logger
from loopd.common.redaction import MASK
from loopd.common.text import one_line
from loopd.workspace.forges.forge import ForgeError, ForgeForbidden, ForgeNotFound, ForgeUnavailable
from loopd.workspace.git import GitStopped

if TYPE_CHECKING:
    from ssl import SSLContext

_log = get_logger(__name__)

TOKEN_VARIABLE = "GITEA_TOKEN"
_SCOPES = "write:repository, write:issue, read:user and read:organization"
_PAGE_SIZE = 50
_MAX_REDIRECTS = 3
_STOP_GRACE_SECONDS = 2


@dataclass(frozen=True)
class _Response:
    status: int
    body: bytes
    location: str
    total: str


@dataclass(frozen=True)
class GiteaApi:
    url: str
    """Where Gitea is installed, without a slash at the end."""
    token: str = field(repr=False)
    timeout: float
    give_up: Callable[[], bool]

    def call(self, method: str, path: str, **fields: object) -> Any:
        """Make one request, and return its JSON."""
        return self._parse(self._request(method, path, fields))

    def items(self, path: str, key: str = "", **query: str) -> Iterator[Any]:
        """Yield all items of a list. The server may cap the size of a page, or ignore paging."""
        seen: set[int] = set()
        for page in count(1):
            paging = urlencode({**query, "limit": _PAGE_SIZE, "page": page})
            response = self._request("GET", f"{path}?{paging}")
            items = self._parse(response)[key] if key else self._parse(response)
            new = [item for item in items or [] if item["id"] not in seen]
            seen.update(item["id"] for item in new)
            yield from new
            # The timeline gives the size of the page as its total.
            is_complete = response.total == str(len(seen)) and not path.endswith("/timeline")
            if is_complete or not new:
                return

    def tail(self, path: str, size: int) -> str:
        """Return the last bytes of a text."""
        return self._request("GET", path, tail=size).body.decode(errors="replace")

    def public_page(self, path: str, tail: int = 0) -> str:
        """Return a page outside the API, or nothing if it needs a login. Those take no token."""
        response = self._send("GET", f"{self.url}/{path}", {}, tail=tail)
        if _is_outage(response.status):
            raise self._failure(response)
        return response.body.decode(errors="replace") if response.status == 200 else ""

    def _request(self, method: str, path: str, fields: object = None, tail: int = 0) -> _Response:
        if not re.fullmatch(r"[!-~]+", self.token):
            cause = "is not a token" if self.token else "is not set"
            raise ForgeError(f"{TOKEN_VARIABLE} {cause}. {self._how_to_log_in}.")
        root = f"{self.url}/api/v1/"
        url, headers = root + path, {"Authorization": f"token {self.token}"}
        for _ in range(_MAX_REDIRECTS):
            response = self._send(method, url, headers, fields, tail)
            # A renamed repository redirects. The token stays with this installation.
            url = urljoin(url, response.location)
            if not (method == "GET" and response.location and url.startswith(root)):
                break
        if response.status >= 300:
            raise self._failure(response)
        return response

    def _send(
        self, method: str, url: str, headers: dict[str, str], fields: object = None, tail: int = 0
    ) -> _Response:
        """Make the request in a thread, so that a silent server cannot delay a pause."""
        answer: Future[_Response] = Future()

        def exchange() -> None:
            try:
                answer.set_result(self._exchange(method, url, headers, fields, tail))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=exchange, daemon=True).start()
        while not wait([answer], _STOP_GRACE_SECONDS).done:
            if self.give_up():
                raise GitStopped(f"a request to {self.url} was stopped")
        return answer.result()

    def _exchange(
        self, method: str, url: str, headers: dict[str, str], fields: object, tail: int
    ) -> _Response:
        import httpx2  # slow to import

        data = json.dumps(fields, ensure_ascii=False).encode(errors="replace") if fields else None
        headers = {**headers, "Content-Type": "application/json"}
        body = bytearray()
        try:
            with httpx2.stream(
                method, url, headers=headers, content=data, timeout=self.timeout, verify=_tls()
            ) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if tail:
                        del body[:-tail]
        except httpx2.RequestError as error:
            raise self._no_answer(f": {self._shown(str(error) or type(error).__name__)}") from None
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            raise ForgeError(
                f"cannot connect to {self.url}: {self._shown(str(error))}. Check the remote's URL, "
                "and the variables that name a proxy or certificates."
            ) from None
        _log.debug("%s %s: HTTP %s", method, url, response.status_code)
        location, total = (response.headers.get(name, "") for name in ("Location", "X-Total-Count"))
        is_redirect = 300 <= response.status_code < 400
        return _Response(response.status_code, bytes(body), location if is_redirect else "", total)

    def _parse(self, response: _Response) -> Any:
        try:
            return json.loads(response.body)
        except ValueError:
            raise self._no_answer(": the answer is not JSON") from None

    @property
    def _how_to_log_in(self) -> str:
        return (
            f"Create a token with the scopes {_SCOPES} at {self.url}/user/settings/applications, "
            f"and put it in {TOKEN_VARIABLE}"
        )

    def _shown(self, text: str) -> str:
        return one_line(text.replace(self.token, MASK), 500).rstrip(".")

    def _no_answer(self, detail: str) -> ForgeUnavailable:
        return ForgeUnavailable(
            f"loopd got no answer from {self.url}{detail}. Check the remote's URL and the "
            "network, or try later."
        )

    def _failure(self, response: _Response) -> ForgeError:
        status, message = response.status, ""
        with suppress(ValueError, KeyError, TypeError):
            message = self._shown(str(json.loads(response.body)["message"]))
        detail = f" (HTTP {status}): {message}" if message else f" (HTTP {status})"
        if _is_outage(status):
            return self._no_answer(detail)
        if status < 400:
            return ForgeError(
                f"{self.url} redirects to {self._shown(response.location)}, where loopd does not "
                "send the token. Correct the remote's URL with `git remote set-url`."
            )
        if status == 401 or (status == 403 and "scope" in message):
            return ForgeError(
                f"{self.url} refuses {TOKEN_VARIABLE}{detail}. {self._how_to_log_in}."
            )
        rights = f"that the user of {TOKEN_VARIABLE} can write to the repository"
        if status == 403:
            return ForgeForbidden(f"loopd was refused by {self.url}{detail}. Check {rights}.")
        if status == 404:
            return ForgeNotFound(
                f"loopd cannot see that at {self.url}{detail}. Check the remote's URL, and "
                f"{rights}."
            )
        return ForgeError(f"loopd was refused by {self.url}{detail}. Correct that, and try again.")


@cache
def _tls() -> "SSLContext":
    """Load the certificates only once, since that takes longer than a request."""
    import httpx2

    return httpx2.create_ssl_context()


def _is_outage(status: int) -> bool:
    return status >= 500 or status in (408, 429)
