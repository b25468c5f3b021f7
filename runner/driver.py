"""The driver: the only code that launches, journals, retries and recovers.

Every effect is a step: journal the intent, act, journal the outcome. A step that is in flight is
finished in the same way whether this process started it or one that has died, so recovery is the
ordinary path, not a special one.
"""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

from loopd.runner import work
from loopd.runner.context import Context
from loopd.runner.flight import Flight
from loopd.runner.phases import PHASES
from loopd.runner.watcher import Watcher
from loopd.statemachine import events
from loopd.statemachine.errors import InputError
from loopd.statemachine.events import Event, Stop
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, QUEUED, STOPPED
from loopd.statemachine.table import next_state
from loopd.storage import requests
from loopd.storage.journal import Journal, user
from loopd.storage.requests import Request
from loopd.workspace import files, processes
from loopd.workspace.git import GitError
from loopd.workspace.steps import Exit

DRIVER = "driver"
# An interrupted step spends no attempt, so only this stops one that keeps killing its supervisor.
MOST_INTERRUPTIONS = 4
LONGEST_RETRY_SECONDS = 300


class Driver:
    def __init__(self, journal: Journal, watcher: Watcher) -> None:
        self.journal, self.watcher = journal, watcher
        self.context = Context(journal.database.home, journal.run)
        self.flight = Flight(self.context.home, journal.run.id)
        self.agreed = journal.run.state
        self.interruptions = 0

    @property
    def run(self) -> Run:
        return self.journal.run

    def drive(self, resumed: events.RunResumed | None = None, actor: str = DRIVER) -> Run:
        """Advance the run until it rests."""
        with self.flight:
            self._wait_for_orphans()
            if resumed:
                self._resume(resumed, actor)
            while not self.run.stopped:
                self._advance_or_block()
            if (request := self._request()) and self.run.state not in ENDED:
                self._obey(request)
        return self.run

    def _advance(self) -> None:
        run = self.run
        self.context.worktree.ignore(run.leftovers)
        if run.step:
            self._finish_step()
        elif request := self._request():
            self._obey(request)
        elif run.state == QUEUED:
            self._record(events.RunStarted())
        elif run.checked_out and not self.context.worktree.exists:
            self._record(events.WorktreeLost())
        elif run.checked_out and (adopted := work.adopt(self.context)):
            self._record(adopted, user())
        elif limit := limit_reached(run):
            self._record(limit)
        elif run.interactive and run.state != self.agreed:
            self._ask()
        else:
            self._start_step()

    def _advance_or_block(self) -> None:
        """Blocking leaves a finished step open, so a resume collects it and does not repeat it."""
        try:
            self._advance()
        except GitError as error:
            self._record(events.RunBlocked(stop=Stop(reason="git_failed", detail=str(error))))
        except InputError as error:  # the engine has gone since the run began
            self._record(events.RunBlocked(stop=Stop(reason="engine_failed", detail=str(error))))

    def _start_step(self) -> None:
        context = self.context
        self._clear_the_field()
        folder = files.empty_folder(context.folder)
        launch = PHASES[self.run.kind].build(context)
        self._record(launch.intent.but(artifacts=self.flight.artifacts(folder)))
        if launch.job:
            self.flight.launch(self.run, launch.job, launch.env)

    def _finish_step(self) -> None:
        step, context = self.run.step, self.context
        assert step is not None
        exit = self.flight.follow(step, self._show, self._is_urgent)
        self._clear_the_field()
        if not context.worktree.exists:
            self._record(events.WorktreeLost())
            return
        event = self._bounded(PHASES[self.run.kind].conclude(context, exit), exit)
        artifacts = self.flight.artifacts(context.folder, known=step.artifacts)
        actor = DRIVER if isinstance(event, events.StepInterrupted) else step.actor
        self._record(event.but(seconds=exit.seconds, artifacts=artifacts), actor)
        if isinstance(event, events.StepFailed) and not self.run.stopped:
            self._back_off()

    def _show(self, lines: Sequence[str]) -> None:
        self.watcher.activity(self.run, [self.context.secrets.mask(line) for line in lines])

    def _bounded(self, event: events.StepEnded, exit: Exit) -> events.StepEnded:
        if not isinstance(event, events.StepInterrupted):
            self.interruptions = 0
            return event
        self.interruptions += 1
        detail = event.detail or self.flight.explain(exit, self.context.folder)
        if self.interruptions < MOST_INTERRUPTIONS:
            return event.but(detail=detail)
        stop = Stop(reason="engine_failed", detail=f"the step keeps being interrupted: {detail}")
        return events.StepFailed(stop=stop, work=event.work, usage=event.usage)

    def _record(self, event: Event, actor: str = DRIVER) -> None:
        dest = next_state(self.run, event)
        if dest in STOPPED and not self.run.stopped:
            self._let_go(event)
        self.journal.secrets = self.context.secrets
        entry = self.journal.append(event, dest, actor)
        self.context.run = self.run
        self.watcher.entry(entry, self.run)

    def _resume(self, event: events.RunResumed, actor: str) -> None:
        if self.run.step and event.voids(self.run.step):
            self.flight.ask_to_stop(self.run.step)
            if self.run.stopped:
                self._record(events.RunResumed(), actor)
            self._advance_or_block()
            if self.run.step:
                return
        if event.brief:
            self.context = Context(self.context.home, self.run.but(brief=event.brief))
        self._record(event, actor)
        self.agreed = self.run.state if self.run.step else ""
        if self.flight.is_alive:
            self.watcher.note(f"attached to the {self.run.state} step, which is still at work")

    def _wait_for_orphans(self) -> None:
        """A dead owner's `git commit` may still be in a slow hook."""
        if self.run.state != QUEUED:
            processes.wait_for_git(self.run.id, self.context.commit_timeout, self._is_urgent)
            if not self.run.step:
                with suppress(GitError):  # the first use of git will report it
                    self._clear_the_field()

    def _clear_the_field(self) -> None:
        """Nothing outlives its step, and the locks of dead git processes go with them."""
        processes.end_survivors(self.run.id)
        self.context.worktree.clear_locks(self.context.branch.name)

    def _let_go(self, event: Event) -> None:
        """Before the run rests, so that no crash leaves a resting run holding its branch."""
        worktree = self.context.worktree
        found = event.work if isinstance(event, events.StepEnded) else None
        with suppress(GitError):  # the run must be able to rest even if its repository is gone
            self._clear_the_field()
            if worktree.exists:
                self.context.branch.release((found or self.run.progress).head)
            elif not self.run.steps:
                worktree.remove()

    def _ask(self) -> None:
        phase, answer = self.run.pipeline.phase(self.run.state), "run"
        if phase:
            skippable = phase.optional and not self.run.progress.draft
            answer = (
                self.watcher.ask(phase.but(optional=skippable), lambda: bool(self._request())) or ""
            )
        if answer == "run":
            self.agreed = self.run.state
        elif answer:
            self._record(events.PhaseSkipped() if answer == "skip" else events.RunPaused(), user())

    def _back_off(self) -> None:
        seconds = self.context.config.retry_delay * 2 ** min(self.run.strikes.faults - 1, 10)
        deadline = time.monotonic() + min(seconds, LONGEST_RETRY_SECONDS) * random.uniform(0.5, 1)
        while time.monotonic() < deadline and not self._request():
            time.sleep(0.05)

    def _request(self) -> Request | None:
        stored = requests.strongest(self.journal.database, self.run.id)
        return stored if stored and stored.urgent else self.watcher.request or stored

    def _is_urgent(self) -> bool:
        return (request := self._request()) is not None and request.urgent

    def _obey(self, request: Request) -> None:
        if request.kind == "cancel":
            self._record(events.RunCancelled(), request.actor)
        elif self.run.state not in (PAUSED, BLOCKED):
            self._record(events.RunPaused(), request.actor)
