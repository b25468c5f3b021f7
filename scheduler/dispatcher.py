"""Takes the runs that are due, and gives each a worker. For the daemon and a foreground batch."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from loopd.common.errors import DatabaseUnavailable
from loopd.common.log import get_logger
from loopd.queries import wait_reasons
from loopd.runner.base.observer import Observer
from loopd.runner.outages import needs
from loopd.scheduler import queues
from loopd.scheduler.errors import report_error
from loopd.scheduler.pending_index import Outlook, PendingIndex, start_order
from loopd.scheduler.requirements import Requirements, RequirementsCache
from loopd.scheduler.retries import Retries
from loopd.scheduler.waiting import CLAIM_SECONDS, WaitingRuns
from loopd.scheduler.worker import ShutdownMode, Worker
from loopd.statemachine import states
from loopd.storage import batches, locks, run_queries
from loopd.storage.database import Database
from loopd.storage.journal import Journal
from loopd.storage.outage_queries import Outage
from loopd.storage.rows import RunRow
from loopd.storage.workers import Refusal

logger = get_logger(__name__)

DEFAULT_JOBS = 4
_NO_ROOM = "it waits for a free worker"
_T = TypeVar("_T")


@dataclass(frozen=True)
class _Candidate:
    """A run that this dispatcher can start once there is room for it."""

    row: RunRow
    unavailable: list[Outage]
    """What it cannot use, though it needs or prefers that."""
    must_wait: bool
    """It has no fallback, so it starts only to try a login again."""


class Dispatcher:
    def __init__(
        self, database: Database, observer: Observer, jobs: int, batch: str | None = None
    ) -> None:
        """With `batch`, it takes only the runs of that batch, for a foreground command."""
        self.workers: dict[str, Worker] = {}
        self.wakeup = threading.Event()
        """Set when there is reason to poll again at once."""
        self.requirements = RequirementsCache(database)
        self.queue = queues.for_database(database)
        self.declined: dict[str, Refusal] = {}
        self._database = database
        self._observer = observer
        self._jobs = jobs
        self._batch = batch
        self._waiting = WaitingRuns(database, observer, self.wakeup.set)
        self._retries = Retries(database, observer)
        self._candidates: dict[str, _Candidate] = {}
        self._deferred: dict[str, str] = {}
        """Why each run was not started in this tick, for the debug log."""
        self._index = PendingIndex(database.home, jobs)
        self._causes: dict[str, str] = {}
        """Why a run waits, if that also holds for the others of its batch and repository."""
        self._stalled: dict[str, int] = {}
        """The runs that cannot start although their rows allow it, so that none waits for them."""

    def tick(self) -> set[Outlook]:
        """Start the runs that can start, end the batches that are over, and return the outlooks."""
        self._reap()
        # Read the batches before their runs, or a new batch could look empty.
        unfinished_batches = batches.unfinished(self._database)
        declined_before = self.declined
        deferred_before = self._deferred
        # Limits count the runs of all dispatchers, so only one chooses at a time.
        with locks.wait_for(self._database.home.lock("dispatch")):
            self._waiting.refresh()
            circumstances = (set(unfinished_batches), self._waiting.outages, self._stalled)
            ids = self._index.runs_to_read(circumstances)
            rows, outlooks = self._read(ids)
            if ids is not None and not self._is_enough(rows, outlooks):
                ids = None
                rows, outlooks = self._read(None)
            due = [candidate.row for candidate in self._candidates.values()]
            self.queue.sweep(rows if ids is None else None, due, self.workers)
            self._start_candidates({row.id: row for row in rows})
        self._log_changes(declined_before, deferred_before)
        stalled_before = self._stalled
        if ids is None:
            self.requirements.keep_only({row.id for row in rows})
            self._end_batches(unfinished_batches, rows, outlooks)
            self._stalled = _stalled_among(rows, outlooks)
            # This is last, so that the tick after one that has failed reads all runs again.
            self._index.replace(rows, outlooks, self._causes)
        found = self._index.outlooks()
        if self.workers or self._stalled != stalled_before:
            found.add("busy")
        return found

    def end_probes(self) -> None:
        self._waiting.close()

    def stop_workers(self, mode: ShutdownMode | None, seconds: float) -> None:
        """Wait for the workers to end. One that takes longer loses nothing when we exit."""
        deadline = time.monotonic() + seconds
        for worker in self.workers.values():
            worker.shutdown = mode
        for run_id, worker in self.workers.items():
            worker.finished.wait(max(deadline - time.monotonic(), 0))
            if worker.error:  # no later tick will report it
                self._observer.note(f"{run_id}: {report_error(worker.error, self._database.home)}")

    def _read(self, ids: Set[str] | None) -> tuple[list[RunRow], dict[str, Outlook]]:
        """Read and consider these pending runs, or all of them."""
        rows = run_queries.to_dispatch(self._database.home, self._stalled, ids)
        rows.sort(key=start_order)
        self.declined = _of_unread(self.declined, ids)
        self._deferred = _of_unread(self._deferred, ids)
        self._candidates = {}
        self._causes = {}
        outlooks: dict[str, Outlook] = {}
        for row in rows:
            if self._is_responsible_for(row):
                outlooks[row.id] = self._consider(row)
            elif row.batch:
                self._causes[row.id] = "it is another dispatcher's"
        return rows, outlooks

    def _is_enough(self, rows: list[RunRow], outlooks: Mapping[str, Outlook]) -> bool:
        """Note these runs in the index, and return whether the others need not be read."""
        known = {row.id: self._stalled[row.id] for row in rows if row.id in self._stalled}
        if _stalled_among(rows, outlooks) != known:
            return False
        return self._index.update(rows, outlooks, self._causes)

    def _is_responsible_for(self, row: RunRow) -> bool:
        if row.elsewhere and not row.any_host:
            return False
        return row.batch == self._batch if self._batch else not row.has_foreground

    def _consider(self, row: RunRow) -> Outlook:
        """Return the run's outlook, and make it a candidate if it can start."""
        # A run that has ended since it was read may have freed a child.
        if row.id in self.workers or row.owned or row.state in states.ENDED:
            return "busy"
        if _needs_a_person(row) or self._retries.has_given_up(row.id, row.seq):
            self._deferred[row.id] = self._causes[row.id] = "it needs a person"
            return "stuck"
        # An interrupted run is taken in spite of any limit, to collect its step. It then stops.
        interrupted = row.status == states.INTERRUPTED or row.step_alive
        wait = None if interrupted else wait_reasons.in_queue(row)
        if wait:
            self._deferred[row.id] = self._causes[row.id] = wait.detail
            return "later" if _ends_by_itself(wait, row) else "stuck"
        repeated_error = self._retries.repeated_error(row.id)
        if row.elsewhere and repeated_error:
            self.declined[row.id] = Refusal("no_worker", repeated_error)
        if self._retries.is_backing_off(row.id):
            self._deferred[row.id] = "it is tried again after an error"
            return _outlook_if_declined(row) if row.id in self.declined else "busy"
        try:
            return self._check_requirements(row, interrupted and not row.elsewhere)
        except Exception as error:  # one run must not stop the others
            self._handle_error(row, error)
            return "busy"

    def _handle_error(self, row: RunRow, error: Exception) -> None:
        self._retries.record_failure(row.id, error)
        # The other runs would meet it too, each after a long wait.
        if isinstance(error, DatabaseUnavailable):
            raise error

    def _check_requirements(self, row: RunRow, interrupted_here: bool) -> Outlook:
        active = self._waiting.outages
        # Finding the requirements takes a fold of the journal, so it is done only if they matter.
        may_matter = active or row.any_host or not row.managed
        requirements = self.requirements.for_run(row) if may_matter else Requirements()
        if requirements.interactive and not row.managed:
            self._deferred[row.id] = "it is interactive"
            return "stuck"
        if requirements.missing:
            self.declined[row.id] = Refusal("no_worker", requirements.missing)
            return _outlook_if_declined(row)
        blocking = requirements.needs.blocking(active)
        if interrupted_here:  # its driver collects its step, if anything can run on this host
            blocking = [outage for outage in blocking if outage.is_host_wide]
        candidate = _Candidate(row, requirements.needs.unavailable(active), bool(blocking))
        self._waiting.probe(row.id, candidate.unavailable)
        if not self._may_start(candidate):
            return self._defer(row, requirements, needs.soonest_to_end(blocking))
        if row.reserved or (row.host_silent and not self.queue.may_take_over()):
            self._deferred[row.id] = f"it has begun on {row.host}, which may still continue it"
        else:
            self._candidates[row.id] = candidate
            if not candidate.must_wait:
                self._causes[row.id] = _NO_ROOM
        return "busy"

    def _may_start(self, candidate: _Candidate) -> bool:
        return not candidate.must_wait or bool(self._waiting.logins_to_try(candidate.unavailable))

    def _defer(self, row: RunRow, requirements: Requirements, outage: Outage) -> Outlook:
        """Leave a run waiting for an outage to end, or to a host that does not have it."""
        detail = self._deferred[row.id] = needs.explain(outage)
        if row.any_host and not requirements.has_step_here:
            self.declined[row.id] = Refusal(outage.reason, detail, outage.until)
        if outage.is_stale:  # its probe is under way
            return "busy"
        self._causes[row.id] = detail
        self._waiting.record_wait(row, requirements, outage)
        return "login" if outage.reason == "login" else "later"

    def _start_candidates(self, rows: Mapping[str, RunRow]) -> None:
        while self._candidates:
            run_id = self.queue.take(partial(self._choose, rows))
            if run_id is None:
                break
            candidate = self._candidates.pop(run_id)
            try:
                self._start(candidate)
            except Exception as error:  # one run must not stop the others
                self._handle_error(candidate.row, error)
                self.wakeup.set()
                break  # it may be an outage, which the next tick will know of
        self._deferred |= dict.fromkeys(self._candidates, _NO_ROOM)

    def _choose(self, rows: Mapping[str, RunRow], taken: Set[str]) -> list[str]:
        """Return the candidates for which there is room, best first."""
        active = {row.id for row in rows.values() if _is_active(row)} | taken | self.workers.keys()
        load: Counter[object] = Counter()
        for run_id in active:
            row = rows.get(run_id) or run_queries.find(self._database.home, run_id)
            load.update(_concurrency_limits(row).keys())
        return [
            candidate.row.id
            for candidate in self._candidates.values()
            if self._may_start(candidate) and self._has_room(candidate.row, load)
        ]

    def _has_room(self, row: RunRow, load: Counter[object]) -> bool:
        limits = _concurrency_limits(row)
        is_full = any(limit and load[group] >= limit for group, limit in limits.items())
        return row.step_alive or (len(self.workers) < self._jobs and not is_full)

    def _start(self, candidate: _Candidate) -> None:
        row = candidate.row
        journal = Journal.claim(self._database, row.id, seconds=CLAIM_SECONDS)
        if journal.run.seq != row.seq:
            with journal:
                self._deferred[row.id] = "another process has changed it"
            return
        # Retry even if a fallback is free, or one lost login would mean paying for that forever.
        to_retry = self._waiting.logins_to_try(candidate.unavailable)
        self._waiting.mark_tried(to_retry)
        logger.debug("%s is taken: it is %s, with priority %s", row.id, row.status, row.priority)
        worker = Worker(journal, self._observer)
        worker.start(try_logins=bool(to_retry), on_finish=self.wakeup.set)
        self.workers[row.id] = worker

    def _reap(self) -> None:
        finished = [run_id for run_id, worker in self.workers.items() if worker.finished.is_set()]
        for run_id in finished:
            worker = self.workers.pop(run_id)
            if worker.error:
                self._retries.record_failure(run_id, worker.error)
            else:
                self._retries.forget(run_id)

    def _log_changes(self, declined: Mapping[str, Refusal], deferred: Mapping[str, str]) -> None:
        """Log the decisions that differ from the last tick's, so that an idle poll logs nothing."""
        for run_id, refusal in self.declined.items() - declined.items():
            logger.debug("%s is declined (%s): %s", run_id, refusal.reason, refusal.detail)
            self._observer.note(f"{run_id} is left to other workers: {refusal.detail}")
        for run_id, reason in self._deferred.items():
            if reason != deferred.get(run_id) and run_id not in self.declined:
                logger.debug("%s is deferred: %s", run_id, reason)

    def _end_batches(
        self, unfinished: list[str], rows: list[RunRow], outlooks: Mapping[str, Outlook]
    ) -> None:
        """End each batch in which no run can continue, unless the user has paused all the rest."""
        for batch in unfinished:
            members = [row for row in rows if row.batch == batch]
            all_stuck = all(outlooks.get(row.id) == "stuck" for row in members)
            all_paused = {row.state for row in members} == {states.PAUSED}
            if all_paused or not (all_stuck and self._batch in (None, batch)):
                continue
            ended = batches.end(self._database, batch)
            if ended:
                self._observer.note(f"batch {batch} has ended: loopd report --batch {batch}")


def _is_active(row: RunRow) -> bool:
    resumes_elsewhere = row.reserved and row.status == states.INTERRUPTED
    return row.owned or row.step_alive or resumes_elsewhere


def _ends_by_itself(wait: wait_reasons.Explanation, row: RunRow) -> bool:
    """Return whether a wait in the queue ends without a person, or without this dispatcher."""
    if wait.until or not wait.next:
        return True
    # Outside a batch, a command in another terminal may be driving a parent.
    return not row.batch and any(parent.attended for parent in row.prerequisites)


def _of_unread(by_run: Mapping[str, _T], read: Set[str] | None) -> dict[str, _T]:
    return {} if read is None else {id: value for id, value in by_run.items() if id not in read}


def _stalled_among(rows: list[RunRow], outlooks: Mapping[str, Outlook]) -> dict[str, int]:
    return {row.id: row.seq for row in rows if _is_stalled(row, outlooks.get(row.id))}


def _is_stalled(row: RunRow, outlook: Outlook | None) -> bool:
    """Return whether the run will not go on, for a reason that other runs cannot see in its row."""
    if outlook is None:  # it is not this dispatcher's
        return not (row.owned or row.has_daemon or row.has_foreground)
    is_visible = outlook == "stuck" and (_needs_a_person(row) or wait_reasons.in_queue(row))
    return outlook in ("stuck", "login") and not is_visible


def _outlook_if_declined(row: RunRow) -> Outlook:
    declined_by_all = row.refusal and row.refusal.reason == "no_worker"
    return "other_hosts" if row.has_daemon and not declined_by_all else "stuck"


def _concurrency_limits(row: RunRow) -> dict[object, int | None]:
    """Return how many runs may work at once in the run's repository, and in its batch."""
    repo = (row.repo, None if row.portable else row.host)
    return {repo: row.max_jobs, row.batch: row.active_batch.jobs if row.active_batch else None}


def _needs_a_person(row: RunRow) -> bool:
    """Return whether the run waits for a person. After a login it continues by itself."""
    return row.state in (states.PAUSED, states.BLOCKED) and row.reason != "login"
