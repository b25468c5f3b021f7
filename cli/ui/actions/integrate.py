"""The page that shows what `integrate --dry-run` would, and then queues the integration."""

from collections.abc import Mapping, Sequence

from loopd.cli.ui.actions.new_task import enqueue, newest_run
from loopd.cli.ui.forms import Confirmation, Form
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import action_route, page_route
from loopd.common.errors import InputError, LoopdError
from loopd.queries import current_members
from loopd.queries.live import LiveRuns
from loopd.runner.operations import integrate, naming
from loopd.runner.operations.drafts import RunDraft
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

_NONE_CHOSEN = "no run is chosen. Choose done runs on the overview, or open a batch."


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    batch = run_queries.find_batch(home, params["batch"]) if params.get("batch") else None
    if batch:
        found = reversed(run_queries.newest(home, batch=batch.id))
        rows = [row for row in found if row.product == "branch"]
    else:
        rows = [run_queries.find(home, id) for id in _ids(params.get("run", ""))]
    repos = list(dict.fromkeys(row.repo for row in rows if not home.is_scratch(row.repo)))
    repo = params["repo"] if params.get("repo") in repos else next(iter(repos), None)
    chosen = [row for row in rows if repo in (row.repo, None)]
    stem = f"{naming.slug(batch.name, 24)}-" if batch else ""
    context: TemplateContext = {
        "batch": batch,
        "repos": repos,
        "repo": repo,
        "ids": ",".join(row.id for row in chosen),
        "name": stem + integrate.DEFAULT_NAME,
        "newest": newest_run(home),
        "preview": None,
        "problem": None,
    }
    if params["known"]:  # a refresh only looks for a daemon, since the trial merges take long
        return context
    try:
        draft = _draft(home, [row.id for row in chosen], onto=params.get("onto", "").strip())
        return context | {
            "preview": integrate.preview_of(draft),
            "warnings": [draft.secrets.mask(warning) for warning in draft.warnings],
            "earlier": _integration_with_all(home, chosen),
        }
    except LoopdError as error:
        return context | {"problem": str(error)}


def queue_integration(database: Database, form: Form) -> Confirmation:
    ids = _ids(",".join(form.all("run")))
    draft = _draft(database.home, ids, onto=form.text("onto"), name=form.text("name"))
    return enqueue(database, draft, form, "The integration was queued.")


def _ids(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, text.split(","))))


def _draft(home: Home, ids: Sequence[str], *, onto: str, name: str = "") -> RunDraft:
    if not ids:  # the operation would take the runs of the current folder
        raise InputError(_NONE_CHOSEN)
    rows = integrate.select(home, ids, batch=None, repo=None, onto=onto or None)
    if home.is_scratch(rows[0].repo):
        raise InputError("an evaluation's runs are only scored, so there is nothing to merge.")
    return integrate.draft_for(home, rows, name=name or None, onto=onto or None, queue=True)


def _integration_with_all(home: Home, rows: Sequence[RunRow]) -> RunRow | None:
    places = current_members.of_member(home, rows[0])
    found = (each.integration for each in places if not each.is_given_back)
    return next((each for each in found if {row.id for row in rows} <= {*each.member_ids}), None)


ROUTES = [
    page_route("/integrate", "actions/integrate.html", page),
    action_route("/integrate", queue_integration, page="/integrate"),
]
