"""Takes the runs that are due, and gives each a worker. For the daemon and a foreground batch."""

import threading
import time
from collections import Counter
from datetime import timedelta
from itertools import takewhile
from typing import Literal, NamedTuple

from loopd.runner import control, obstacles, roster
from loopd.runner.context import Context
from loopd.runner.watcher import Watcher
from loopd.scheduler.setbacks import Setbacks, may_pass
from loopd.scheduler.worker import Leaving, Worker
from loopd.statemachine import states
from loopd.statemachine.events import RunDeferred
from loopd.storage import batches, chain, clock, holds, listing, locks
from loopd.storage.database import Database
from loopd.storage.holds import Hold
from loopd.storage.journal import Journal
from loopd.storage.listing import Row

DEFAULT_JOBS = 4
# Nothing says when a person has logged in again, so one run finds out. A refused call is free.
LOGIN_RETRY = timedelta(minutes=15)

# `busy`: at work, or about to be. `later`: at a known time. `login` and `stuck` need a person.
Outlook = Literal["busy", "later", "login", "stuck"]


class _Needs(NamedTuple):
    seq: int
    logins: list[str]
    interactive: bool


class Dispatcher:
    def __init__(
        self, database: Database, observer: Watcher, jobs: int, batch: str | None = None
    ) -> None:
        """With `batch`, it takes only that one's runs, and is their attendant."""
        self.database, self.observer, self._jobs, self._batch = database, observer, jobs, batch
        self.workers: dict[str, Worker] = {}
        self.stirred = threading.Event()
        """Set when there is reason to look again at once."""
        self._setbacks = Setbacks(database, observer)
        self._needs: dict[str, _Needs] = {}
        self._began, self._login_tried = clock.stamp(), dict[str, str]()

    def tick(self) -> set[Outlook]:
        """Start what can start, and end the batches that are over. Returns how its runs stand."""
        self._reap()
        under_way = batches.under_way(self.database)  # first, or a new one could look empty
        # Limits count the runs of all dispatchers, so only one chooses at a time.
        with locks.wait_for(self.database.home.lock("dispatch")):
            rows = sorted(listing.pending(self.database.home), key=_urgency)
            held, load = holds.in_force(self.database), Counter[str | None]()
            for row in filter(self._is_at_work, rows):
                load.update((row["repo"], row["batch"]))
            outlooks = [(row, self._consider(row, held, load)) for row in rows if self._owns(row)]
        self._needs = {
            row["id"]: self._needs[row["id"]] for row in rows if row["id"] in self._needs
        }
        for batch in under_way:
            members = [row for row in rows if row["batch"] == batch]
            mine = [outlook for row, outlook in outlooks if row["batch"] == batch]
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

    def _owns(self, row: Row) -> bool:
        return row["batch"] == self._batch if self._batch else not row["attended"]

    def _is_at_work(self, row: Row) -> bool:
        return bool(row["id"] in self.workers or row["step_alive"] or self._has_owner(row))

    def _has_owner(self, row: Row) -> bool:
        return bool(row["owner"]) and locks.is_held(self.database.home.owner_lock(row["id"]))

    def _consider(self, row: Row, held: dict[str, Hold], load: Counter[str | None]) -> Outlook:
        # One that has ended since it was read may have freed a child.
        if row["id"] in self.workers or self._has_owner(row) or row["state"] in states.ENDED:
            return "busy"
        if _needs_a_person(row) or self._setbacks.is_hopeless(row["id"], row["seq"]):
            return "stuck"
        # An interrupted run is taken whatever holds now, to collect its step. It then rests.
        cut_off = row["status"] == states.INTERRUPTED or row["step_alive"]
        if not cut_off and (obstacle := obstacles.dependency(row) or obstacles.of_batch(row)):
            return "later" if obstacle.until or self._awaits_a_command(row) else "stuck"
        if self._setbacks.is_pausing(row["id"]):
            return "busy"
        try:
            return self._take(row, held, load)
        except Exception as error:  # no run may take the others down
            self._setbacks.add(row["id"], error)
            if may_pass(error):  # the others would meet it too, each after a long wait
                raise
            return "busy"

    def _awaits_a_command(self, row: Row) -> bool:
        """Outside a batch, the `after` run may be one that a foreground command sees through."""
        if row["batch"]:
            return False
        parent = listing.find(self.database.home, row["after_run"])
        return parent["status"] in (states.RUNNING, states.DONE) or bool(parent["attended"])

    def _take(self, row: Row, held: dict[str, Hold], load: Counter[str | None]) -> Outlook:
        needs = self._needs_of(row) if held or not row["managed"] else _Needs(0, [], False)
        if needs.interactive and not row["managed"]:
            return "stuck"
        barring = [held[login] for login in takewhile(held.__contains__, needs.logins)]
        barred = 0 < len(barring) == len(needs.logins) and row["status"] != states.INTERRUPTED
        # Also if a fallback is free, or that would be paid for ever after one lost login.
        on_trial = [hold for hold in barring if self._is_due_for_a_try(hold)]
        if barred and not on_trial:
            return self._hold_back(row, roster.deferral(barring))
        if row["step_alive"] or self._has_room(row, load):
            self._start(row, try_logins=bool(on_trial))
            self._login_tried |= {hold.login: clock.stamp() for hold in on_trial}
            load.update(() if row["step_alive"] else (row["repo"], row["batch"]))
        return "busy"

    def _needs_of(self, row: Row) -> _Needs:
        if (known := self._needs.get(row["id"])) and known.seq == row["seq"]:
            return known
        with self.database.reading() as connection:
            run = chain.load(connection, row["id"])
        logins = roster.logins_needed(Context(self.database.home, run))
        self._needs[run.id] = _Needs(run.seq, logins, run.interactive)
        return self._needs[run.id]

    def _is_due_for_a_try(self, hold: Hold) -> bool:
        """Also once at the start: whoever starts a daemon may just have logged in."""
        last = max(hold.since, self._login_tried.get(hold.login, ""))
        return not hold.until and last < max(self._began, clock.stamp(clock.now() - LOGIN_RETRY))

    def _has_room(self, row: Row, load: Counter[str | None]) -> bool:
        limits = {row["repo"]: row["max_jobs"], row["batch"]: row["terms"] and row["terms"]["jobs"]}
        full = any(most and load[group] >= most for group, most in limits.items())
        return len(self.workers) < self._jobs and not full

    def _hold_back(self, row: Row, event: RunDeferred) -> Outlook:
        told = (row["reason"], row["wake_at"]) == (event.stop.reason, event.wake_at)
        if not told and row["managed"] and row["state"] != states.BLOCKED:
            with Journal.claim(self.database, row["id"], seconds=0.05) as journal:
                if journal.run.seq == row["seq"]:
                    control.put_off(journal, event, self.observer)
        return "later" if event.wake_at else "login"

    def _start(self, row: Row, *, try_logins: bool) -> None:
        journal = Journal.claim(self.database, row["id"], seconds=0.05)
        if journal.run.seq != row["seq"]:  # someone has moved it since
            with journal:
                return
        self.workers[row["id"]] = worker = Worker(journal, self.observer)
        worker.start(try_logins=try_logins, then=self.stirred.set)

    def _reap(self) -> None:
        for run_id in [id for id, worker in self.workers.items() if worker.finished.is_set()]:
            if error := self.workers.pop(run_id).error:
                self._setbacks.add(run_id, error)
            else:
                self._setbacks.forget(run_id)

    def _end(self, batch: str, unfinished: list[Row]) -> None:
        """One that the user has paused whole is not over."""
        paused = {row["state"] for row in unfinished} == {states.PAUSED}
        if not paused and batches.end(self.database, batch):
            self.observer.note(f"batch {batch} has ended: loopd report --batch {batch}")


def _needs_a_person(row: Row) -> bool:
    """A run that is blocked for a login goes on by itself once that works again."""
    return row["state"] in (states.PAUSED, states.BLOCKED) and row["reason"] != "login"


def _urgency(row: Row) -> tuple[object, ...]:
    """What was cut off goes on first. Among equals, so does what has begun."""
    return (
        row["status"] != states.INTERRUPTED,
        -row["priority"],
        not row["phase"],
        row["created_at"],
    )
