"""Makes the routes: of a page, from its template and its variables, and of a form's action."""

from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import parse_qs, parse_qsl, quote

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from loopd.cli.ui.forms import Confirmation, Form, Submissions
from loopd.cli.ui.rendering import TemplateContext, render
from loopd.common.errors import InputError, LoopdError
from loopd.common.log import get_logger
from loopd.queries import daemons
from loopd.queries.live import LiveRuns
from loopd.runner.operations import issue_sync
from loopd.storage import damage
from loopd.storage.database import Database

MAX_FORM_BYTES = 1 << 20

Page = Callable[[LiveRuns, Mapping[str, str]], TemplateContext | Response]
Action = Callable[[Database, Form], Confirmation]

logger = get_logger(__name__)


class PageRoute(Route):
    def __init__(self, path: str, template: str, page: Page) -> None:
        super().__init__(path, self._show, methods=["GET"])
        self._template, self._page = template, page

    def respond(
        self, request: Request, query: Mapping[str, str], status: int = 200, **changes: object
    ) -> Response:
        live_runs = _live_runs_of(request)
        home = live_runs.database.home
        params = {**query, **request.path_params, "known": request.headers.get("x-known", "")}
        context = self._page(live_runs, params)
        if isinstance(context, Response):
            return context
        context["warning"] = damage.warning(home) or context.get("warning")
        defaults = {"no_daemon": daemons.absence(home), "typed": {}, "query": query}
        return HTMLResponse(render(self._template, **(defaults | context | changes)), status)

    def _show(self, request: Request) -> Response:
        query = dict(request.query_params)
        if "run" in query:  # one for each checked box
            query["run"] = ",".join(request.query_params.getlist("run"))
        outcome = _submissions_of(request).outcome(query.pop("did", ""))
        return self.respond(request, query, outcome=outcome)


def page_route(path: str, template: str, page: Page) -> Route:
    return PageRoute(path, template, page)


def action_route(path: str, action: Action, *, page: str) -> Route:
    """Return the route of a form. `page` is the path of the page that shows it, as `/runs/{run}`.

    If the action raises a `LoopdError`, that page is shown again, with `refusal` and `typed`,
    and with the query string in the form's field `page_query`.
    """

    def respond(request: Request, form: Form) -> Response:
        database = _live_runs_of(request).database
        try:
            outcome = _submissions_of(request).carry_out(
                path.format_map(form.params), form, partial(action, database, form)
            )
        except LoopdError as error:
            return _refusal(request, page, form, error)
        params = {name: quote(value, safe="") for name, value in form.params.items()}
        location = outcome.location or page.format_map(params)
        tell_issues = BackgroundTask(
            issue_sync.update_comments, database.home, list(outcome.runs), logger.warning
        )
        return RedirectResponse(
            f"{location}?did={outcome.id}", 303, background=tell_issues if outcome.runs else None
        )

    async def submit(request: Request) -> Response:
        form = Form(await _read_fields(request), request.path_params)
        return await run_in_threadpool(respond, request, form)

    return Route(path, submit, methods=["POST"])


def _live_runs_of(request: Request) -> LiveRuns:
    live_runs: LiveRuns = request.app.state.live_runs
    return live_runs


def _submissions_of(request: Request) -> Submissions:
    submissions: Submissions = request.app.state.submissions
    return submissions


async def _read_fields(request: Request) -> dict[str, list[str]]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, "The form is over a megabyte. Refer to a file instead.")
    return parse_qs(body.decode(errors="replace").replace("%00", "").replace("\0", ""))


def _refusal(request: Request, page: str, form: Form, error: LoopdError) -> Response:
    pages = (route for route in request.app.routes if isinstance(route, PageRoute))
    route = next(route for route in pages if route.path_format == page)
    query = dict(parse_qsl(form.text("page_query").removeprefix("?")))
    status = 400 if error.exit_code == InputError.exit_code else 409
    return route.respond(request, query, status, refusal=str(error), typed=form.fields)
