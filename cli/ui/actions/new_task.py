"""The page that queues a task, as `run --queue` does, in a repository that loopd knows."""

from collections.abc import Mapping

from loopd.cli.ui.forms import Confirmation, Form
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import action_route, page_route
from loopd.common.errors import InputError
from loopd.common.front_matter import find_front_matter
from loopd.config.loader import Flags
from loopd.queries.live import LiveRuns
from loopd.runner.base import plans
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine.event_parts import QueueEntry
from loopd.storage import repo_queries, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    return {"repos": repo_queries.known(home), "newest": newest_run(home)}


def queue_task(database: Database, form: Form) -> Confirmation:
    repo, task = form.text("repo"), form.text("task")
    if repo not in repo_queries.known(database.home):
        raise InputError(
            "choose one of the listed repositories. Another is listed once `loopd run` has been "
            "used in it."
        )
    if not task:
        raise InputError("the task is empty. Say what to do.")
    request = RunRequest(
        task=task,
        name=form.text("name") or None,
        repo=repo,
        flags=Flags(base_branch=form.text("base") or None, plan="plan" in form or None),
        queue_entry=QueueEntry(),
    )
    draft = create.draft_run(database.home, request)
    if draft.event.repo != repo:  # git has found one in a folder above it
        raise InputError(f"{repo} is no longer a git repository.")
    if plans.has_commands(draft.inputs.task):
        raise InputError(
            "the task is a plan whose Verification has commands, and this form takes no command. "
            "Write each Verification in prose, or queue it with `loopd run --queue -f FILE`."
        )
    if find_front_matter(task):
        form.warn("the task's front matter sets nothing. The repository's own config applies.")
    return enqueue(database, draft, form, "The task was queued.")


def enqueue(database: Database, draft: RunDraft, form: Form, message: str) -> Confirmation:
    """Create a run in the queue, and lead to its page."""
    with database.writing() as connection:
        run = draft.enqueue(connection, user())
    for warning in (*draft.notes, *draft.warnings):
        form.warn(draft.secrets.mask(warning))
    return Confirmation(message, location=f"/runs/{run.id}")


def newest_run(home: Home) -> str:
    """Return the state that a form which creates a run is shown for."""
    return next((row.id for row in run_queries.newest(home, limit=1)), "none")


ROUTES = [
    page_route("/new", "actions/new_task.html", page),
    action_route("/new", queue_task, page="/new"),
]
