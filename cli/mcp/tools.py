"""The tools. Each calls what its command calls, and its docstring is what the model reads."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import anyio
from anyio import to_thread
from pydantic import Field

from loopd.cli import options
from loopd.cli.mcp.pages import PAGE_CHARACTERS, TextPage, page_of
from loopd.cli.mcp.permissions import Permissions, refuse_commands
from loopd.cli.terminal import log_text
from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.config.loader import Flags
from loopd.queries import branch_status, history, logs, run_view
from loopd.queries.run_view import RunView
from loopd.runner.base.observer import Observer
from loopd.runner.operations import create, issue_sync, stop
from loopd.runner.operations.drafts import RunRequest
from loopd.scheduler import detached, report, telling
from loopd.scheduler.report.model import Report
from loopd.statemachine.states import QUEUED, RUNNING, WAITING, RunStatus
from loopd.storage import reserve, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home

logger = get_logger(__name__)

POLL_SECONDS = 0.5
# Codex gives up on a call after a minute.
MAX_WAIT_SECONDS = 50

_WITHOUT_NUL = r"^[^\x00]*$"
Word = Annotated[str, Field(min_length=1, max_length=1000, pattern=_WITHOUT_NUL)]
RunName = Annotated[Word, Field(description="The run's id or name, or the start of its id.")]
Offset = Annotated[
    int,
    Field(
        ge=-PAGE_CHARACTERS,
        description="The `next_offset` of the page before. -N gives the last N characters.",
    ),
]


@dataclass(frozen=True)
class ChangedRun(RunView):
    notes: list[str]
    """What the command would print beside the run."""


@dataclass(frozen=True)
class RunList:
    runs: list[RunView]


class RunTools:
    def __init__(self, home: Home, permissions: Permissions) -> None:
        self._home, self._permissions = home, permissions

    def start_run(
        self,
        task: Annotated[str, Field(description="All that the coder needs to know, as Markdown.")],
        name: Annotated[
            Word | None, Field(description="The default is made from the task.")
        ] = None,
        base_branch: Annotated[Word | None, Field(description="The default is HEAD.")] = None,
        repo: Annotated[
            Word | None, Field(description="Needed only if the server has several repositories.")
        ] = None,
    ) -> ChangedRun:
        """Start a run that turns a task into a tested and reviewed branch, and return at once.

        The coder sees the task and the last commit, but neither this conversation nor uncommitted
        changes. Engines, checks and budgets come from the repository's loopd.toml. Follow the run
        with get_run.
        """
        request = RunRequest(
            task=task.replace("\r\n", "\n"),
            name=name,
            repo=self._permissions.repository(repo),
            flags=Flags(base_branch=base_branch),
        )
        draft = create.draft_run(self._home, request)
        refuse_commands(draft.inputs.task)
        created = detached.start(draft)
        return self._changed(created.id, list(map(draft.secrets.mask, draft.warnings)))

    def list_runs(
        self,
        status: Annotated[tuple[RunStatus, ...], Field(description="Only runs with these.")] = (),
        repo: Annotated[Word | None, Field(description="Only this repository's runs.")] = None,
        batch: Annotated[Word | None, Field(description="Only this batch's runs.")] = None,
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> RunList:
        """List runs, newest first."""
        rows = run_queries.newest(
            self._home,
            limit=limit,
            statuses=status,
            repo=repo and run_view.repo_named(repo),
            batch=batch and run_queries.find_batch(self._home, batch).id,
        )
        return RunList(run_view.views(self._home, rows))

    async def get_run(
        self,
        run: RunName,
        wait_seconds: Annotated[
            int, Field(ge=0, le=MAX_WAIT_SECONDS, description="Wait so long for the run to stop.")
        ] = 0,
    ) -> RunView:
        """Return a run's status, phase, branch, findings and cost.

        If it has stopped, `detail` says why, and `next` is the command for the user.
        """
        row = await to_thread.run_sync(run_queries.find, self._home, run)
        with anyio.move_on_after(wait_seconds):
            while row.status in (QUEUED, RUNNING, WAITING):
                await anyio.sleep(POLL_SECONDS)
                row = await to_thread.run_sync(run_queries.find, self._home, row.id)
        return await to_thread.run_sync(branch_status.detailed_view, self._home, row)

    def get_diff(
        self,
        run: RunName,
        stat: Annotated[bool, Field(description="Only the files, and their sizes.")] = False,
        offset: Offset = 0,
    ) -> TextPage:
        """Return a page of a run's change against its base, as of its last finished step."""
        run_id = run_queries.find(self._home, run).id
        notes: list[str] = []
        with closing(Database(self._home)) as database:
            option = "--stat" if stat else "--patch"
            lines = history.diff(database, run_id, git_option=option, warn=notes.append)
            return page_of(lines, offset, notes)

    def get_logs(
        self,
        run: RunName,
        step: Annotated[int | None, Field(ge=1, description="Only this step.")] = None,
        offset: Offset = 0,
    ) -> TextPage:
        """Return a page of what a run's agents and checks have printed. The latest is last."""
        row = run_queries.find(self._home, run)
        notes: list[str] = []

        def pieces(database: Database) -> Iterator[str]:
            for log in logs.read(database, row.id, follow=False, only=step):
                yield f"{log_text.heading(log)}\n"
                yield from log.blocks

        with closing(Database(self._home)) as database:
            page = page_of(pieces(database), offset, notes)
        if not page.total:
            notes.append(log_text.explain_no_output(row, step))
        return page

    def get_report(
        self,
        since: Annotated[Word | None, Field(description="Such as 12h or 7d. Default: 24h.")] = None,
        batch: Annotated[Word | None, Field(description="One batch, in place of `since`.")] = None,
    ) -> Report:
        """Report which recent runs need the user, which are done, and what they have cost."""
        if since and batch:
            raise InputError("give `since` or `batch`, not both.")
        with reserve.opening_database(self._home), closing(Database(self._home)) as database:
            if batch:
                return report.gather(database, batch=run_queries.find_batch(self._home, batch).id)
            return report.gather(database, since=options.ago(since or "24h", "`since`"))

    def tell_run(
        self,
        run: RunName,
        message: Annotated[str, Field(description="It adds to the task, and wins over it.")],
    ) -> ChangedRun:
        """Give a run guidance. A coder at work gets it now, and otherwise the next coder does.

        A run that is done is reopened, within its budget. A paused or blocked run keeps the
        message until the user resumes it.
        """
        run_id = run_queries.find(self._home, run).id
        notes: list[str] = []
        with closing(Database(self._home)) as database:
            is_reopened = telling.tell(database, run_id, message, notes.append)
        changed = self._changed(run_id, notes)
        if not is_reopened and changed.status != RUNNING:
            notes.append("The run keeps the message until it goes on.")
        return changed

    def pause_run(
        self,
        run: RunName,
        now: Annotated[bool, Field(description="Stop the step too, and keep its work.")] = False,
    ) -> ChangedRun:
        """Pause a run after its current step. Only the user can resume it."""
        return self._stop(run, "pause_now" if now else "pause")

    def cancel_run(self, run: RunName) -> ChangedRun:
        """End a run permanently. Its branch, workspace and history stay."""
        return self._stop(run, "cancel")

    def _stop(self, run: str, kind: stop_requests.StopKind) -> ChangedRun:
        with reserve.opening_database(self._home):
            run_id = run_queries.find(self._home, run).id
            with closing(Database(self._home)) as database:
                stop.stop_run(database, run_id, kind, Observer())
            issue_sync.update_comments(self._home, [run_id], logger.warning)
            changed = self._changed(run_id, [])
        if changed.status in (QUEUED, RUNNING, WAITING):
            changed.notes.append("The request is stored, and the run starts no further step.")
        return changed

    def _changed(self, run_id: str, notes: list[str]) -> ChangedRun:
        view = branch_status.detailed_view(self._home, run_queries.find(self._home, run_id))
        return ChangedRun(**vars(view), notes=notes)
