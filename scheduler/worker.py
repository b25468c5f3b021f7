"""A thread that drives one queued run until it stops."""

import threading
from collections.abc import Callable, Sequence
from typing import Literal

from loopd.config.pipelines import ROLES
from loopd.queries import wait_reasons
from loopd.runner.base.observer import Observer
from loopd.runner.operations import issue_sync, resume
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage import run_queries
from loopd.storage.journal import Journal
from loopd.workspace import steps

# `detach` leaves the steps running, for the next daemon to attach to. `stop` ends them.
ShutdownMode = Literal["detach", "stop"]


class _Detached(Exception):
    """The step keeps running under its supervisor, and the next owner attaches to it."""


class Worker(Observer):
    def __init__(self, journal: Journal, observer: Observer) -> None:
        self._journal = journal
        self._observer = observer
        self._home = journal.database.home
        self.shutdown: ShutdownMode | None = None
        self.error: Exception | None = None
        self.finished = threading.Event()

    def start(self, *, try_logins: bool, on_finish: Callable[[], None]) -> None:
        """Start a daemon thread, since a slow hook must not delay an exit that the run survives."""
        arguments = (try_logins, on_finish)
        thread = threading.Thread(target=self._work, args=arguments, name="worker", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            with self._journal:  # releases the run, which nothing would drive
                raise

    def entry(self, entry: Entry, run: Run) -> None:
        self._observer.entry(entry, run)

    def note(self, text: str) -> None:
        self._observer.note(f"{self._journal.run.id}: {text}")

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        if self.shutdown == "detach":
            raise _Detached
        if self.shutdown == "stop":
            for step in run.open_steps:
                steps.ask_to_stop(self._home.step(run.id, step.step))
        self._observer.activity(run, lines)

    def reason_to_defer(self, run: Run) -> Stop | None:
        """Return why the run must not start its next step now, if there is a reason.

        Steps that cost nothing may still start, so that approved work is not left undelivered.
        """
        if run.kind in ("git", "deliver"):
            return None
        if self.shutdown:
            return Stop(reason="no_worker", detail="its daemon was stopped")
        is_paid = run.kind in ROLES
        found = wait_reasons.of_batch(run_queries.find(self._home, run.id), for_agent=is_paid)
        if found is None or (found.reason == "batch_budget" and not is_paid):
            return None
        return Stop(reason=found.reason, detail=found.detail)

    def _work(self, try_logins: bool, on_finish: Callable[[], None]) -> None:
        try:
            with self._journal:
                issue_sync.check_before_start(self._journal, self)
                run = resume.resume_as_worker(self._journal, self, try_logins=try_logins)
            if run.created.issue:
                issue_sync.update_comments(self._home, [run.id], self.note)
        except _Detached:
            pass
        except Exception as error:  # one run must not stop the others; the dispatcher reports it
            self.error = error
        finally:
            self.finished.set()
            on_finish()
