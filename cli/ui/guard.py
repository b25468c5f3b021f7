"""Lets in only the browser that was given the link, and only for this site's own pages."""

import hmac
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, browsers would give the origin of our own forms as `null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_TOKEN = "Open the link that `loopd ui` has printed. Each start of it has a new one.\n"


class Guard:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        # Any other name could be a stranger's, which they have pointed at this machine.
        self._hosts = {name + f":{port}" * (port != 80) for name in ("127.0.0.1", "localhost")}
        self._cookie = f"loopd-{port}"  # browsers do not keep cookies apart by port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, receive, with_headers)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        host, origin = request.headers.get("host"), request.headers.get("origin")
        reads = request.method in ("GET", "HEAD")
        if host not in self._hosts:
            return PlainTextResponse(f"The dashboard is only at {min(self._hosts)}.\n", 403)
        if origin != f"http://{host}" and not (reads and origin is None):
            return PlainTextResponse("The request does not come from the dashboard.\n", 403)
        if reads and self._is_right(request.query_params.get("token")):
            return self._welcome(request)
        if not self._is_right(request.cookies.get(self._cookie)):
            return PlainTextResponse(_NO_TOKEN, 401)
        return None

    def _is_right(self, token: str | None) -> bool:
        return hmac.compare_digest((token or "").encode(errors="replace"), self._token.encode())

    def _welcome(self, request: Request) -> Response:
        """The token leaves the address, so that no screenshot or bookmark has it."""
        rest = request.url.remove_query_params("token").query
        path = quote("/" + request.scope["path"].lstrip("/"))
        response = RedirectResponse(path + f"?{rest}" * bool(rest), 303)
        response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response
