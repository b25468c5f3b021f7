"""The driver: the only code that launches, journals, retries and recovers.

Every effect is a step: journal the intent, act, journal the outcome. A step that is in flight is
finished in the same way whether this process started it or one that has died, so recovery is the
ordinary path, not a special one.
"""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from loopd.common.errors import DatabaseUnavailable, InputError, OwnedError
from loopd.runner.base import plans
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff, work_item
from loopd.runner.driver.control import Control
from loopd.runner.driver.fallback import EngineSelector
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import base, changes, cleanup, rebase
from loopd.runner.phases import PHASES, agent_step
from loopd.statemachine import events
from loopd.statemachine.events import Event, Stop
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.results import Work
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, QUEUED, STOPPED
from loopd.statemachine.table import next_state
from loopd.storage.journal import Journal, user
from loopd.storage.stop_requests import StopRequest
from loopd.workspace import files, processes
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.steps import Exit

DRIVER = "driver"
# An interrupted step spends no attempt, so only this stops one that keeps killing its supervisor.
MOST_INTERRUPTIONS = 4
LONGEST_RETRY_SECONDS = 300


class Driver:
    def __init__(
        self, journal: Journal, observer: Observer, selector: EngineSelector | None = None
    ) -> None:
        self.journal, self.observer = journal, observer
        self.selector = selector or EngineSelector(journal.database)
        self.step_process = StepProcess(journal.database.home, journal.run.id)
        self.control = Control(journal, observer)
        self.agreed = journal.run.state
        """The phase that the user has last said yes to."""
        self.interruptions = 0
        self.saved = journal.run.progress.newest if journal.run.seq > 1 else None
        """The commit that is known to be on the remote, if the run can move."""
        self._use_inputs_of(journal.run)

    @property
    def run(self) -> Run:
        return self.journal.run

    def drive(self, resumed: events.RunResumed | None = None, actor: str = DRIVER) -> Run:
        """Advance the run until it rests."""
        with self.step_process, self._letting_go_if_taken():
            self._take_over()
            if resumed:
                self._resume(resumed, actor)
                if resumed.queue:
                    return self.run
            while not self.run.stopped:
                self.control.holding_on(self._advance_or_rest)
            if self.run.state not in ENDED and (request := self.control.request()):
                self._obey(request)
        return self.run

    def _take_over(self) -> None:
        # A dead owner's `git commit` may still be in a slow hook.
        context = self.context
        processes.wait_for_git(
            context.worktree.mark, context.commit_timeout, self.control.is_urgent
        )
        if context.is_elsewhere:
            self._record(handoff.take_over(context))
        elif not self.step_process.is_alive:
            cleanup.end_leftovers(context)
            drafted_just_now = self.run.seq == 1 and not self.run.queue_entry
            if not (drafted_just_now or self.run.step or self.control.request()):
                handoff.fetch(context)

    @contextmanager
    def _letting_go_if_taken(self) -> Iterator[None]:
        try:
            yield
        except OwnedError:
            if self.context.home.shared:
                handoff.abandon(self.context)
            raise
        except DatabaseUnavailable:
            if self.observer.request:
                self.step_process.ask_to_stop()
            raise

    def _advance(self) -> None:
        self.context.run = run = self.run
        self.context.worktree.ignore(run.leftovers)
        if run.step and run.state != QUEUED:
            self._finish_step(run.step)
        elif not run.step and (request := self.control.request()):
            self._obey(request)
        elif run.state == QUEUED:
            self._record(base.start(self.context))
        elif run.checked_out and not self.context.worktree.exists:
            self._record(events.WorktreeLost())
        elif run.checked_out and (adopted := changes.adopt(self.context)):
            self._record(adopted, user())
        elif moved := rebase.move(self.context):
            self._record(moved)
        elif milestone := plans.milestone(self.context):
            self._pass(milestone)
        elif limit := limit_reached(run) or self._deferral() or self.selector.cast(self.context):
            self._record(limit)
        elif run.interactive and run.checked_out and run.state != self.agreed:
            self._ask()
        else:
            self._start_step()

    def _advance_or_rest(self) -> None:
        """Resting leaves a finished step open, so a resume collects it and does not repeat it."""
        try:
            self._advance()
        except (GitError, InputError) as error:
            cleanup.end_leftovers(self.context)
            kept = self._kept()
            if isinstance(error, GitStopped) and (request := self.control.request()):
                self._obey(request, kept)
                return
            # An InputError means that the engine has gone since the run began.
            reason = "git_failed" if isinstance(error, GitError) else "engine_failed"
            self._record(events.RunBlocked(stop=Stop(reason=reason, detail=str(error)), work=kept))

    def _kept(self) -> Work | None:
        """What cannot be saved stays in the open step, and out of the journal."""
        kept = changes.of_open_step(self.context)
        try:
            self._save((kept.draft or kept.head) if kept else None, give_up=lambda: True)
        except GitError:
            return None
        return kept

    def _save(self, commit: str | None, give_up: Callable[[], bool]) -> None:
        if self.run.portable and commit and commit not in (self.saved, self.run.created.base):
            handoff.push_checkpoint(self.context, self.journal.epoch, commit, give_up)
            self.saved = commit

    def _deferral(self) -> events.RunDeferred | None:
        stop = self.observer.reason_to_defer(self.run)
        return events.RunDeferred(stop=stop) if stop else None

    def _start_step(self) -> None:
        self._save(self.run.progress.newest, self.control.is_urgent)  # what a fork has inherited
        cleanup.end_leftovers(self.context)
        folder = files.empty_folder(self.context.folder)
        launch = PHASES[self.run.kind].build(self.context)
        self._record(launch.intent.replace(artifacts=self.step_process.artifacts(folder)))
        if launch.job:
            self.step_process.launch(self.run, launch.job, launch.env)

    def _finish_step(self, step: events.StepStarted) -> None:
        context = self.context
        self.control.start_tail()
        exit = self.step_process.follow(step, self._show, self.control.is_urgent)
        self.control.hear([], last=True)
        cleanup.end_leftovers(context)
        if context.worktree.exists or self.run.pipeline.product != "branch":
            event = self._bounded(PHASES[self.run.kind].conclude(context, exit), exit)
        else:
            event = events.WorktreeLost(work=changes.of_open_step(context))
            event = (
                agent_step.billed(event, agent_step.read_outcome(context, exit))
                if step.engine
                else event
            )
        event = event.replace(
            seconds=exit.seconds,
            artifacts=self.step_process.artifacts(context.folder, known=step.artifacts),
            set_aside=changes.places_set_aside(context),
        )
        actor = step.replace(model=event.model or step.model).actor
        event = self.selector.learn(context, step, event)
        self._record(event, DRIVER if isinstance(event, events.StepInterrupted) else actor)
        if isinstance(event, events.StepFailed) and event.transient and not self.run.stopped:
            self._back_off()

    def _record(self, event: Event, actor: str = DRIVER) -> None:
        dest = next_state(self.run, event)
        if isinstance(event, events.WorkEvent) and event.work:
            self._save(event.work.draft or event.work.head, self.control.is_urgent)
        if dest in STOPPED and not self.run.stopped:
            # First, so that no crash leaves a resting run holding its branch.
            found = event.work if isinstance(event, events.WorkEvent) else None
            cleanup.release_branch(self.context, (found or self.run.progress).head)
        if warning := work_item.note(self.context, event, dest):
            self.observer.note(warning)
        entry = self.journal.append(event, dest, actor, self.context.secrets)
        self.context.run = self.run
        self.observer.entry(entry, self.run)

    def _resume(self, event: events.RunResumed, actor: str) -> None:
        if self.run.step and event.voids(self.run.step) and not self.run.stopped:
            self.step_process.ask_to_stop()
            if self.run.state == QUEUED:
                self._advance_or_rest()
            self._advance_or_rest()
        if event.frozen_inputs:
            self._use_inputs_of(self.run.replace(frozen_inputs=event.frozen_inputs))
        self._record(event, actor)
        self.agreed = self.run.state if self.run.step else ""
        if self.step_process.is_alive and not event.queue:
            self.observer.note(f"attached to the {self.run.state} step, which is still at work")

    def _use_inputs_of(self, run: Run) -> None:
        self.context = Context(self.journal.database.home, run)
        self.context.worktree.give_up = self.control.is_urgent
        if self.context.home.shared:
            self.context.confirm = self.journal.confirm

    def _bounded(self, event: events.StepEnded, exit: Exit) -> events.StepEnded:
        if not isinstance(event, events.StepInterrupted):
            self.interruptions = 0
            return event
        self.interruptions += 1
        detail = event.detail or self.step_process.explain(exit, self.context.folder)
        if self.interruptions < MOST_INTERRUPTIONS:
            return event.replace(detail=detail)
        stop = Stop(reason="engine_failed", detail=f"the step keeps being interrupted: {detail}")
        return events.StepFailed(stop=stop, work=event.work, usage=event.usage)

    def _back_off(self) -> None:
        seconds = self.context.config.retry_delay * 2 ** min(
            self.run.failures.transient_errors - 1, 10
        )
        deadline = time.monotonic() + min(seconds, LONGEST_RETRY_SECONDS) * random.uniform(0.5, 1)
        while time.monotonic() < deadline and not self.control.glance():
            time.sleep(0.05)

    def _show(self, lines: Sequence[str]) -> None:
        masked = [self.context.secrets.mask(line) for line in lines]
        self.observer.activity(self.run, masked)
        self.control.hear(masked)

    def _pass(self, milestone: Event) -> None:
        if self.run.interactive and not isinstance(milestone, events.ScopeCompleted):
            if answer := plans.consult(
                self.context, self.observer, lambda: bool(self.control.glance())
            ):
                self._record(answer, user())
        else:
            edited = isinstance(milestone, events.PlanAccepted) and milestone.edited
            self._record(milestone, user() if edited else DRIVER)

    def _ask(self) -> None:
        answer: str | None = "run"
        if phase := self.run.pipeline.phase(self.run.state):
            phase = phase.replace(optional=phase.optional and not self.run.progress.draft)
            answer = self.observer.ask(phase, give_up=lambda: bool(self.control.glance()))
        if answer == "run":
            self.agreed = self.run.state
        elif answer:
            self._record(events.PhaseSkipped() if answer == "skip" else events.RunPaused(), user())

    def _obey(self, request: StopRequest, kept: Work | None = None) -> None:
        if request.kind == "cancel":
            self._record(events.RunCancelled(work=kept), request.actor)
        elif self.run.state not in (PAUSED, BLOCKED):
            self._record(events.RunPaused(work=kept), request.actor)
