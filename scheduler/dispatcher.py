"""Takes the runs that are due, and gives each a worker. For the daemon and a foreground batch."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple

from loopd.queries import wait_reasons
from loopd.runner.base.observer import Observer
from loopd.runner.driver import fallback
from loopd.runner.operations import resume
from loopd.scheduler import queues
from loopd.scheduler.requirements import Requirements, RequirementsCache
from loopd.scheduler.retries import Retries, is_transient
from loopd.scheduler.worker import Leaving, Worker
from loopd.statemachine import states
from loopd.statemachine.events import RunDeferred
from loopd.storage import batches, clock, locks, rate_limits, run_queries
from loopd.storage.database import Database
from loopd.storage.journal import Journal
from loopd.storage.rate_limits import UnavailableLogin
from loopd.storage.rows import RunRow
from loopd.storage.workers import Refusal

DEFAULT_JOBS = 4
# Nothing says when a person has logged in again, so one run finds out. A refused call is free.
LOGIN_RETRY = timedelta(minutes=15)

# `busy`: at work, or about to be. `later`: at a known time. `others`: if another host takes it.
# `login` and `stuck` need a person.
Outlook = Literal["busy", "later", "others", "login", "stuck"]


class _Offer(NamedTuple):
    """A run that this dispatcher can start, given room."""

    row: RunRow
    barring: list[UnavailableLogin]
    barred: bool


class Dispatcher:
    def __init__(
        self, database: Database, observer: Observer, jobs: int, batch: str | None = None
    ) -> None:
        """With `batch`, it takes only that one's runs, and is their attendant."""
        self.database, self.observer, self._jobs, self._batch = database, observer, jobs, batch
        self.workers: dict[str, Worker] = {}
        self.stirred = threading.Event()
        """Set when there is reason to look again at once."""
        self.needs, self.queue = RequirementsCache(database), queues.of(database)
        self.refused: dict[str, Refusal] = {}
        self._retries = Retries(database, observer)
        self._offers: dict[str, _Offer] = {}
        self._began, self._login_tried = clock.stamp(), dict[str, str]()

    def tick(self) -> set[Outlook]:
        """Start what can start, and end the batches that are over. Returns how its runs stand."""
        self._reap()
        under_way = batches.under_way(self.database)  # first, or a new one could look empty
        # Limits count the runs of all dispatchers, so only one chooses at a time.
        with locks.wait_for(self.database.home.lock("dispatch")):
            rows = sorted(run_queries.to_dispatch(self.database.home), key=_urgency)
            held, told = rate_limits.active(self.database), self.refused
            self._offers, self.refused = {}, {}
            outlooks = [(row, self._consider(row, held)) for row in rows if self._owns(row)]
            self.queue.sweep(rows, [offer.row for offer in self._offers.values()], self.workers)
            self._fill({row.id: row for row in rows})
        for run_id, refusal in self.refused.items() - told.items():
            self.observer.note(f"{run_id} is left to other workers: {refusal.detail}")
        self.needs.keep_only({row.id for row in rows})
        for batch in under_way:
            members = [row for row in rows if row.batch == batch]
            mine = [outlook for row, outlook in outlooks if row.batch == batch]
            if self._batch in (None, batch) and mine == ["stuck"] * len(members):
                self._end(batch, members)
        return {outlook for _, outlook in outlooks} | ({"busy"} if self.workers else set())

    def dismiss(self, how: Leaving | None, seconds: float) -> None:
        """Wait for the workers to let go. One that takes longer loses nothing by our exit."""
        deadline = time.monotonic() + seconds
        for worker in self.workers.values():
            worker.leaving = how
        for worker in self.workers.values():
            worker.finished.wait(max(deadline - time.monotonic(), 0))

    def _owns(self, row: RunRow) -> bool:
        in_reach = row.any_host or not row.elsewhere
        return in_reach and (row.batch == self._batch if self._batch else not row.has_foreground)

    def _consider(self, row: RunRow, held: dict[str, UnavailableLogin]) -> Outlook:
        # One that has ended since it was read may have freed a child.
        if row.id in self.workers or row.owned or row.state in states.ENDED:
            return "busy"
        if _needs_a_person(row) or self._retries.is_hopeless(row.id, row.seq):
            return "stuck"
        # An interrupted run is taken whatever holds now, to collect its step. It then rests.
        cut_off = row.status == states.INTERRUPTED or row.step_alive
        if not cut_off and (
            wait_reason := wait_reasons.dependency(row) or wait_reasons.of_batch(row)
        ):
            return "later" if wait_reason.until or self._awaits_a_command(row) else "stuck"
        if row.elsewhere and (failure := self._retries.lasting(row.id)):
            self.refused[row.id] = Refusal("no_worker", failure)
        if self._retries.is_pausing(row.id):
            return _left_to_others(row) if row.id in self.refused else "busy"
        with self._sparing_the_others(row):
            return self._offer(row, held, cut_off and not row.elsewhere)
        return "busy"

    @contextmanager
    def _sparing_the_others(self, row: RunRow) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._retries.add(row.id, error)
            if is_transient(error):  # they would meet it too, each after a long wait
                raise

    def _awaits_a_command(self, row: RunRow) -> bool:
        """Outside a batch, the `after` run may be one that a foreground command sees through."""
        if row.batch or not row.after_run:
            return False
        parent = run_queries.find(self.database.home, row.after_run)
        return parent.status in (states.RUNNING, states.DONE) or bool(parent.has_foreground)

    def _offer(self, row: RunRow, held: dict[str, UnavailableLogin], cut_off: bool) -> Outlook:
        needs = self.needs.of(row) if held or row.any_host or not row.managed else Requirements()
        if needs.interactive and not row.managed:
            return "stuck"
        if needs.lack:
            self.refused[row.id] = Refusal("no_worker", needs.lack)
            return _left_to_others(row)
        barring = [held[login] for login in takewhile(held.__contains__, needs.logins)]
        offer = _Offer(row, barring, 0 < len(barring) == len(needs.logins) and not cut_off)
        if not self._may_start(offer):
            return self._hold_back(row, _deferral(*barring))
        if not (row.reserved or (row.host_silent and not self.queue.may_take_over())):
            self._offers[row.id] = offer
        return "busy"

    def _may_start(self, offer: _Offer) -> bool:
        return not offer.barred or any(map(self._is_due_for_a_try, offer.barring))

    def _is_due_for_a_try(self, hold: UnavailableLogin) -> bool:
        """Also once at the start: whoever starts a daemon may just have logged in."""
        last = max(hold.since, self._login_tried.get(hold.login, ""))
        return not hold.until and last < max(self._began, clock.stamp(clock.now() - LOGIN_RETRY))

    def _hold_back(self, row: RunRow, event: RunDeferred) -> Outlook:
        told = (row.reason, row.wake_at) == (event.stop.reason, event.wake_at)
        if row.any_host:  # another host's login may be free
            reason: Literal["usage_limit", "login"] = "usage_limit" if event.wake_at else "login"
            self.refused[row.id] = Refusal(reason, event.stop.detail, event.wake_at)
        elif not told and row.managed and row.state != states.BLOCKED:
            with Journal.claim(self.database, row.id, seconds=0.05) as journal:
                if journal.run.seq == row.seq:
                    resume.record_without_driving(journal, event, self.observer)
        return "later" if event.wake_at else "login"

    def _fill(self, rows: dict[str, RunRow]) -> None:
        def choose(taken: Set[str]) -> list[str]:
            at_work = {id for id, row in rows.items() if _is_at_work(row)}
            busy = (rows.get(id) or self._find(id) for id in at_work | taken | self.workers.keys())
            load = Counter(group for row in busy for group in _limits(row))
            offers = filter(self._may_start, self._offers.values())
            return [offer.row.id for offer in offers if self._has_room(offer.row, load)]

        while self._offers and (run_id := self.queue.take(choose)):
            offer = self._offers.pop(run_id)
            with self._sparing_the_others(offer.row):
                self._start(offer)

    def _find(self, run_id: str) -> RunRow:
        return run_queries.find(self.database.home, run_id)

    def _has_room(self, row: RunRow, load: Counter[object]) -> bool:
        full = any(most and load[group] >= most for group, most in _limits(row).items())
        return row.step_alive or (len(self.workers) < self._jobs and not full)

    def _start(self, offer: _Offer) -> None:
        journal = Journal.claim(self.database, offer.row.id, seconds=0.05)
        if journal.run.seq != offer.row.seq:  # someone has moved it since
            with journal:
                return
        # Also if a fallback is free, or that would be paid for ever after one lost login.
        on_trial = list(filter(self._is_due_for_a_try, offer.barring))
        self._login_tried |= {hold.login: clock.stamp() for hold in on_trial}
        self.workers[journal.run.id] = worker = Worker(journal, self.observer)
        worker.start(try_logins=bool(on_trial), then=self.stirred.set)

    def _reap(self) -> None:
        for run_id in [id for id, worker in self.workers.items() if worker.finished.is_set()]:
            if error := self.workers.pop(run_id).error:
                self._retries.add(run_id, error)
            else:
                self._retries.forget(run_id)

    def _end(self, batch: str, unfinished: list[RunRow]) -> None:
        """One that the user has paused whole is not over."""
        paused = {row.state for row in unfinished} == {states.PAUSED}
        if not paused and batches.end(self.database, batch):
            self.observer.note(f"batch {batch} has ended: loopd report --batch {batch}")


@lru_cache
def _deferral(*barring: UnavailableLogin) -> RunDeferred:
    """A whole queue waits for the same few holds."""
    return fallback.deferral(list(barring))


def _is_at_work(row: RunRow) -> bool:
    awaited_there = row.reserved and row.status == states.INTERRUPTED
    return bool(row.owned or row.step_alive or awaited_there)


def _left_to_others(row: RunRow) -> Outlook:
    hopeless = row.refusal and row.refusal.reason == "no_worker"
    return "others" if row.has_daemon and not hopeless else "stuck"


def _limits(row: RunRow) -> dict[object, int | None]:
    """How many runs may work at once in its repository, and in its batch."""
    repo = (row.repo, None if row.portable else row.host)
    return {repo: row.max_jobs, row.batch: row.active_batch.jobs if row.active_batch else None}


def _needs_a_person(row: RunRow) -> bool:
    """A run that is blocked for a login goes on by itself once that works again."""
    return row.state in (states.PAUSED, states.BLOCKED) and row.reason != "login"


def _urgency(row: RunRow) -> tuple[object, ...]:
    """What was cut off goes on first. Among equals, so does what has begun."""
    return (
        row.status != states.INTERRUPTED,
        -row.priority,
        not row.phase,
        row.created_at,
    )
