"""The dashboard's addresses, and the server for them."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from loopd.cli.ui import actions, overview, run_page, stats_page, timeline
from loopd.cli.ui.guard import Guard
from loopd.cli.ui.rendering import render
from loopd.common.errors import InputError, LoopdError
from loopd.queries.live import LiveRuns
from loopd.storage import run_queries
from loopd.storage.database import Database

Page = Callable[[LiveRuns, Mapping[str, str]], dict[str, Any]]
STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
LONGEST_FORM = 1 << 20


def serve(database: Database, listener: socket.socket, token: str) -> None:
    guarded = Guard(_site(LiveRuns(database)), token, listener.getsockname()[1])
    # An access log would have the token.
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


def _site(live_runs: LiveRuns) -> Starlette:
    def showing(template: str, page: Page) -> Callable[[Request], Response]:
        def show(request: Request) -> Response:
            asked = {**request.query_params, **request.path_params}
            asked["known"] = request.headers.get("x-known", "")
            return HTMLResponse(
                render(template, query=dict(request.query_params), **page(live_runs, asked))
            )

        return show

    routes = [
        Route("/", showing("overview.html", overview.page)),
        Route("/runs/{run:path}", showing("run.html", run_page.page)),
        Route("/runs/{run}/{action}", partial(_act, live_runs), methods=["POST"]),
        Route("/batches/{batch:path}", showing("batch.html", timeline.page)),
        Route("/stats", showing("stats.html", stats_page.page)),
        Route("/static/{name}", _static),
    ]
    handlers = dict.fromkeys((LoopdError, OSError, HTTPException), _problem)
    return Starlette(routes=routes, exception_handlers=handlers)


async def _act(live_runs: LiveRuns, request: Request) -> Response:
    if not (action := actions.BY_NAME.get(request.path_params["action"])):
        raise HTTPException(404)
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LONGEST_FORM:
            raise HTTPException(413, "That is over a megabyte. Put it in a file, and name that.")
    form = parse_qs(body.decode(errors="replace"))

    def act() -> Response:
        run_id = run_queries.find(live_runs.database.home, request.path_params["run"]).id
        try:
            action(live_runs.database, run_id, form)
        except LoopdError as error:  # the page comes back with what was typed
            page = run_page.page(live_runs, {"run": run_id}) | {"error": str(error), "typed": form}
            return HTMLResponse(
                render("run.html", query={}, **page), 400 if error.exit_code == 2 else 409
            )
        return RedirectResponse(f"/runs/{run_id}", 303)

    return await run_in_threadpool(act)


def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in STATIC:
        raise HTTPException(404)
    return Response((files(__package__) / "static" / name).read_bytes(), media_type=STATIC[name])


def _problem(request: Request, error: Exception) -> Response:
    status, said = 404 if isinstance(error, InputError) else 503, str(error)
    if isinstance(error, HTTPException):
        status, said = (
            error.status_code,
            "There is no such page." if error.status_code == 404 else error.detail,
        )
    transient = status == 503 and request.method == "GET"
    return HTMLResponse(
        render("problem.html", query={}, status=status, said=said, transient=transient), status
    )
