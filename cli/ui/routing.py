"""Makes the route of a page, from its template and the function that gathers its variables."""

from collections.abc import Callable, Mapping

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from loopd.cli.ui.rendering import TemplateContext, render
from loopd.queries.live import LiveRuns
from loopd.storage import damage

Page = Callable[[LiveRuns, Mapping[str, str]], TemplateContext]


def page_route(path: str, template: str, page: Page) -> Route:
    def show(request: Request) -> Response:
        live_runs = live_runs_of(request)
        params = {**request.query_params, **request.path_params}
        params["known"] = request.headers.get("x-known", "")
        context = page(live_runs, params)
        context["warning"] = damage.warning(live_runs.database.home) or context.get("warning")
        return HTMLResponse(render(template, query=dict(request.query_params), **context))

    return Route(path, show)


def live_runs_of(request: Request) -> LiveRuns:
    live_runs: LiveRuns = request.app.state.live_runs
    return live_runs
