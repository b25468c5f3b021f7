"""Makes the browser's time zone that of each time that is formatted during its request."""

from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from loopd.storage import clock

COOKIE = "loopd-zone"


class ReaderZone:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Each request is a task with its own context, which its threads inherit.
        clock.reader_zone.set(parse(HTTPConnection(scope).cookies.get(COOKIE, "")))
        await self._app(scope, receive, send)


def parse(cookie: str) -> tzinfo | None:
    """Return the zone that zone.js has stored, as `NAME|MINUTES`.

    The offset serves for a name that this system lacks, such as Chrome's `Asia/Calcutta`.
    """
    name, _, minutes = cookie.partition("|")
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    with suppress(ValueError, OverflowError):
        return timezone(timedelta(minutes=int(minutes)))
    return None
