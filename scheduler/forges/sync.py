"""One pass over the issues and pull requests that runs have on one forge."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.text import one_line
from loopd.common.urls import is_url
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff
from loopd.runner.forge.session import ForgeSession
from loopd.runner.operations import issue_sync, pull_sync
from loopd.runner.operations.pull_sync import SyncResult
from loopd.runner.outages import probing
from loopd.scheduler.forges.timers import PullTimers
from loopd.statemachine.records import storable
from loopd.statemachine.states import STOPPED
from loopd.storage import outages
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.rows import RunRow
from loopd.workspace.forges import PullRequest
from loopd.workspace.git import GitStopped
from loopd.workspace.remotes import RemoteUnavailable


@dataclass
class Group:
    """The runs of one repository whose pull requests, or whose issues, are in one place."""

    repo: str
    url: str
    """What their addresses start with."""
    of_issues: bool
    rows: list[RunRow] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The key of its outage."""
        return storable(f"forge:{self.repo}:{self.url}")


def groups(pulls: Iterable[RunRow], issues: Iterable[RunRow]) -> list[Group]:
    found: dict[tuple[str, str, bool], list[RunRow]] = defaultdict(list)
    for rows, of_issues in ((pulls, False), (issues, True)):
        for row in sorted(rows, key=lambda row: row.created_at):
            url = row.issue_url if of_issues else row.pr_url
            found[row.repo, (url or "").rpartition("/")[0], of_issues].append(row)
    return [Group(*key, rows) for key, rows in found.items()]


def for_this_host(home: Home, rows: Iterable[RunRow]) -> list[RunRow]:
    """Return this host's runs, and the portable ones of hosts that have no daemon."""
    liveness = Liveness(home)
    return [
        row
        for row in rows
        if not (row.elsewhere or _is_abandoned(row))
        or (row.portable and all(daemon.host != row.host for daemon in liveness.daemons))
    ]


def _is_abandoned(row: RunRow) -> bool:
    """Return whether the user has cleaned the run and deleted its repository."""
    return bool(row.cleaned) and not (is_url(row.repo) or Path(row.repo).is_dir())


class ForgePass:
    """Without timers it reads everything. A problem with one run does not stop the others."""

    def __init__(
        self, database: Database, group: Group, observer: Observer, timers: PullTimers | None = None
    ) -> None:
        self.problems: list[str] = []
        self.outage: RemoteUnavailable | None = None
        self.listed = 0
        """How many open pull requests the repository has."""
        self.after_each_run: Callable[[], None] = lambda: None
        self.give_up: Callable[[], bool] = lambda: False
        """Returns whether to interrupt a request, which raises `GitStopped`."""
        self._database, self._group, self._observer = database, group, observer
        self._timers = timers

    def run(self) -> None:
        context = None
        try:
            context = self._context()
            if context and self._group.of_issues:
                self._sync_issues(context)
            elif context:
                self._sync_pulls(context)
        except (DatabaseUnavailable, GitStopped):
            raise
        except RemoteUnavailable as error:
            self.outage = error
        except LoopdError as error:
            self.problems.append(f"{self._group.url} cannot be read: {error}")
        self._note_outage(context)

    def _context(self) -> Context | None:
        """Return the context of the newest run that knows the forge."""
        home = self._database.home
        for row in reversed(self._group.rows):
            run = other_runs.load(home, row.id)
            context = Context(home, run) if run else None
            if context and (
                self._group.of_issues or context.config.publish not in ("none", "push")
            ):
                context.workspace.give_up = self.give_up
                if context.repository.url and not context.repository.root.is_dir():
                    handoff.fetch(context)
                context.repository.require_present()
                return context
        return None

    def _sync_issues(self, context: Context) -> None:
        forge, observer = issue_sync.forge_for(context), self._observer
        names = {row.id: one_line(row.name, 40) for row in self._group.rows}
        for run_id, done in issue_sync.sync_issues(
            self._database, self._group.rows, forge, observer
        ):
            observer.note(f"{run_id} {names[run_id]}: {done}")

    def _sync_pulls(self, context: Context) -> None:
        session, timers = ForgeSession(context), self._timers
        listed: dict[str | None, PullRequest] = {}
        if timers:
            listed = {pull.url: pull for pull in session.forge.open_pulls()}
            self.listed = len(listed)
        for row in timers.begin(self._group.rows) if timers else self._group.rows:
            pull = listed.get(row.pr_url)
            is_driven = row.owned and row.state not in STOPPED
            if is_driven or (timers and not timers.wants_full_read(row, pull, session)):
                continue
            result = self._sync_pull(row, session)
            if timers:
                timers.note_read(row, pull, result, session)
            self.after_each_run()

    def _sync_pull(self, row: RunRow, session: ForgeSession) -> SyncResult:
        try:
            return pull_sync.sync_pull(self._database, row.id, session, self._observer)
        except (DatabaseUnavailable, GitStopped, RemoteUnavailable):
            raise
        except LoopdError as error:
            self.problems.append(f"{row.name} ({row.id}) cannot follow {row.pr_url}: {error}")
            return SyncResult(row.seq)

    def _note_outage(self, context: Context | None) -> None:
        database, key = self._database, self._group.key
        if self.outage and context:
            cause = one_line(context.secrets.mask(str(self.outage)), 300)
            outage = outages.new(key, "forge", storable(f"the forge is unavailable ({cause})"))
            probing.record_and_notify(database, context, outage)
        elif key in outages.active(database):
            outages.end(database, key)
