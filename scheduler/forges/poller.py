"""Has the daemon read the forges: often while something happens there, and seldom after that."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from loopd.common import backoff
from loopd.runner.base.observer import Observer
from loopd.runner.operations import issue_sync
from loopd.scheduler.errors import report_error
from loopd.scheduler.forges import sync
from loopd.scheduler.forges.sync import ForgePass, Group
from loopd.scheduler.forges.timers import PullTimers
from loopd.statemachine import states
from loopd.storage import clock, forge_queries
from loopd.storage.database import Database
from loopd.storage.outage_queries import seconds_between
from loopd.workspace.forges.forge import ForgeUnavailable

# The wait between two passes is a quarter of the time since the last change, within these bounds.
MIN_POLL_SECONDS = 2
MAX_POLL_SECONDS = 120
# A long list of open pull requests takes a request for each page.
_SECONDS_FOR_EACH_LISTED = 0.1
# A daemon that exits when idle gives up on a forge that has been silent for this long.
_PATIENCE_SECONDS = 15
_LOOK_SECONDS = 1
_STOP_SECONDS = 3


@dataclass
class _Watch:
    """What the poller knows of one group."""

    timers: PullTimers = field(default_factory=PullTimers)
    thread: threading.Thread | None = None
    signature: object = None
    changed_at: str = ""
    read_at: str = ""
    delay: float = 0
    failures: int = 0
    heard_at: float = 0
    reported: set[str] = field(default_factory=set)

    @property
    def is_reading(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    @property
    def is_due(self) -> bool:
        return not (self.read_at and 0 <= seconds_between(self.read_at) < self.delay)

    def wants_pass(self, group: Group) -> bool:
        has_changed = _signature(group) != self.signature and not self.failures
        return not self.is_reading and (has_changed or self.is_due)


class ForgePoller:
    def __init__(
        self, database: Database, observer: Observer, wake: Callable[[], None], batch: str | None
    ) -> None:
        """With `batch`, it reads only the issues of that batch, for a foreground command."""
        self._batch = batch
        self._database, self._observer, self._wake = database, observer, wake
        self._watches: dict[str, _Watch] = {}
        self._next_look = 0.0
        self._seen: object = None
        self._is_stopping = False

    @property
    def is_reading(self) -> bool:
        return any(watch.is_reading for watch in self._watches.values())

    @property
    def is_busy(self) -> bool:
        """Whether a pass is under way, and its forge answers."""
        watches = (watch for watch in self._watches.values() if watch.is_reading)
        return any(time.monotonic() - watch.heard_at < _PATIENCE_SECONDS for watch in watches)

    def tick(self, *, at_once: bool = False) -> bool:
        """Start the passes that are due, and return whether there were any."""
        if time.monotonic() < self._next_look and not at_once:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        home = self._database.home
        seen = forge_queries.versions(home)
        idle = [watch for watch in self._watches.values() if not watch.is_reading]
        if seen == self._seen and not any(watch.is_due for watch in idle):
            return False
        groups = self._groups()
        known = self._watches
        self._watches = {group.key: known.get(group.key) or _Watch() for group in groups}
        # A change that a pass has missed is looked at again once that has ended.
        self._seen = None if len(idle) < len(known) else seen
        due = [group for group in groups if self._watches[group.key].wants_pass(group)]
        for group in due:
            self._start(group, self._watches[group.key])
        return bool(due)

    def stop(self) -> None:
        """End the passes. A `gh` or git that waits for a silent forge would outlive the daemon."""
        self._is_stopping = True
        deadline = time.monotonic() + _STOP_SECONDS
        for watch in self._watches.values():
            if watch.thread:
                watch.thread.join(max(deadline - time.monotonic(), 0))

    def _groups(self) -> list[Group]:
        home = self._database.home
        issues = issue_sync.watched(home)
        if self._batch:
            return sync.groups([], (row for row in issues if row.batch == self._batch))
        return sync.groups(sync.for_this_host(home, forge_queries.with_open_pull(home)), issues)

    def _start(self, group: Group, watch: _Watch) -> None:
        """Start a pass in a thread, since a forge may hang."""
        if _signature(group) != watch.signature:
            watch.signature, watch.changed_at = _signature(group), clock.stamp()
        watch.heard_at = time.monotonic()
        thread = threading.Thread(target=self._read, args=(group, watch), name="forge", daemon=True)
        thread.start()
        watch.thread = thread

    def _read(self, group: Group, watch: _Watch) -> None:
        def note_progress() -> None:
            watch.heard_at = time.monotonic()

        this = ForgePass(self._database, group, self._observer, watch.timers)
        this.after_each_run, this.give_up = note_progress, lambda: self._is_stopping
        try:
            this.run()
        except Exception as error:  # one forge must not stop the daemon
            if self._is_stopping:
                return
            this.problems.append(report_error(error, self._database.home))
        for problem in this.problems:
            if problem not in watch.reported:
                self._observer.note(problem)
        watch.reported.update(this.problems)
        watch.delay, watch.read_at = _delay(this, watch), clock.stamp()
        watch.failures = watch.failures + 1 if this.outage else 0
        self._wake()


def _signature(group: Group) -> object:
    """Return what changes when a run comes, starts or stops, and so may have news."""
    return [(row.id, row.seq if row.state in states.STOPPED else row.status) for row in group.rows]


def _delay(done: ForgePass, watch: _Watch) -> float:
    if done.outage:
        retry_at = done.outage.retry_at if isinstance(done.outage, ForgeUnavailable) else None
        delay = backoff.delay(watch.failures, first=MIN_POLL_SECONDS, cap=MAX_POLL_SECONDS)
        return max(delay, -seconds_between(retry_at)) if retry_at else delay
    idle = min(watch.timers.idle_seconds(), seconds_between(watch.changed_at))
    delay = min(max(idle / 4, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
    return max(delay, done.listed * _SECONDS_FOR_EACH_LISTED)
