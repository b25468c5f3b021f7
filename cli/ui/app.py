"""The dashboard's routes, its error pages and its server."""

import socket
from contextlib import suppress
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from loopd.cli.ui import batches, comments, overview, run_page, stats_page
from loopd.cli.ui.actions import integrate, new_task, runs
from loopd.cli.ui.forms import Submissions
from loopd.cli.ui.guard import AccessGuard
from loopd.cli.ui.reader_zone import ReaderZone
from loopd.cli.ui.rendering import render
from loopd.common.errors import InputError, LoopdError
from loopd.common.log import get_logger, report_unexpected
from loopd.queries.live import LiveRuns
from loopd.storage.database import Database
from loopd.storage.home import Home

logger = get_logger(__name__)


def serve(database: Database, listener: socket.socket, token: str) -> None:
    guarded = AccessGuard(_create_app(LiveRuns(database)), token, listener.getsockname()[1])
    # An access log would contain the token.
    config = uvicorn.Config(
        guarded,
        access_log=False,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def routes() -> list[BaseRoute]:
    return [
        *overview.ROUTES,
        *run_page.ROUTES,
        *batches.ROUTES,
        *stats_page.ROUTES,
        *runs.ROUTES,
        *comments.ROUTES,
        *new_task.ROUTES,
        *integrate.ROUTES,
        Mount("/static", StaticFiles(packages=[("loopd.cli.ui", "static")])),
    ]


def _create_app(live_runs: LiveRuns) -> Starlette:
    handlers = dict.fromkeys((LoopdError, OSError, HTTPException), _expected_error)
    catch_all = Middleware(BaseHTTPMiddleware, partial(_catch_unexpected, live_runs.database.home))
    app = Starlette(
        routes=routes(), middleware=[Middleware(ReaderZone), catch_all], exception_handlers=handlers
    )
    app.state.live_runs = live_runs
    app.state.submissions = Submissions()
    return app


def _expected_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = "There is no such page." if error.status_code == 404 else error.detail
        return _error_page(error.status_code, message)
    if isinstance(error, InputError):
        return _error_page(404, str(error))
    return _error_page(503, str(error), transient=request.method == "GET")


async def _catch_unexpected(
    home: Home, request: Request, call_next: RequestResponseEndpoint
) -> Response:
    """Answer an unexpected error with a short page, and write its traceback to the log file.

    An exception handler would not do: Starlette raises the error again after calling it, and
    uvicorn then prints the traceback unmasked.
    """
    try:
        return await call_next(request)
    except ClientDisconnect:
        return Response(status_code=400)
    except Exception as error:
        message = report_unexpected(error, home.log_file)
        logger.warning("%s", message)
        return _error_page(500, message)


def _error_page(status: int, message: str, *, transient: bool = False) -> Response:
    """Return an error page. A transient one refreshes itself until the request succeeds."""
    html = render("problem.html", query={}, status=status, message=message, transient=transient)
    return HTMLResponse(html, status)
