"""Admits only a browser that has the token, and only requests from the dashboard's own pages."""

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
_NO_TOKEN = (
    "Open the link that `loopd ui` has printed. It prints a new one each time it starts.\n"
    "If you have sent a form, nothing was done. Its page still has what you typed.\n"
)


class AccessGuard:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        # Any other host name could be a DNS rebinding attack.
        suffix = "" if port == 80 else f":{port}"
        self._hosts = {f"127.0.0.1{suffix}", f"localhost{suffix}"}
        self._cookie = f"loopd-{port}"  # browsers do not separate cookies by port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self._intercept(Request(scope)) or self._app
        await app(scope, receive, with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or a login redirect, or None to let the request through."""
        host, origin = request.headers.get("host"), request.headers.get("origin")
        is_read = request.method in ("GET", "HEAD")
        if host not in self._hosts:
            return PlainTextResponse(f"The dashboard is only at {min(self._hosts)}.\n", 403)
        if origin != f"http://{host}" and not (is_read and origin is None):
            return PlainTextResponse("The request does not come from the dashboard.\n", 403)
        if is_read and self._is_valid_token(request.query_params.get("token")):
            return self._log_in(request)
        if not self._is_valid_token(request.cookies.get(self._cookie)):
            return PlainTextResponse(_NO_TOKEN, 401)
        return None

    def _is_valid_token(self, token: str | None) -> bool:
        return hmac.compare_digest((token or "").encode(errors="replace"), self._token.encode())

    def _log_in(self, request: Request) -> Response:
        """Move the token from the URL to a cookie, so that no screenshot or bookmark has it."""
        query = request.url.remove_query_params("token").query
        path = quote("/" + request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response
