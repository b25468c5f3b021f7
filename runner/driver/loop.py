"""The driver: the only code that journals, retries and recovers.

It asks `decision.next_action` what to do, does that, and asks again. Every effect is a step:
journal the intent, act, journal the outcome. A step that is in flight is finished in the same way
whether this process started it or one that has died, so recovery is the ordinary path.
"""

import time
from collections.abc import Callable, Sequence
from typing import assert_never

from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.config import sandboxing
from loopd.runner.base import plans
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import decision, failures, ownership
from loopd.runner.driver.checkpoints import Checkpoints
from loopd.runner.driver.control import Control
from loopd.runner.driver.facts import CurrentFacts
from loopd.runner.driver.fallback import EngineSelector
from loopd.runner.driver.messages import receive_messages
from loopd.runner.driver.recorder import Recorder
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.driver.steps import StepRunner
from loopd.runner.git import base, changes, cleanup, leftovers, pushed, rebase, recovery
from loopd.runner.outages import diagnosis, needs, probing
from loopd.runner.outages.diagnosis import Diagnosis
from loopd.statemachine import events
from loopd.statemachine.events import Event
from loopd.statemachine.events.checks import SideStepDropped
from loopd.statemachine.results import Work
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, QUEUED, STOPPED
from loopd.statemachine.table import next_state
from loopd.storage import outages
from loopd.storage.journal import Journal, user
from loopd.storage.outage_queries import Outage
from loopd.storage.stop_requests import StopRequest
from loopd.workspace.git import GitError, GitStopped

_log = get_logger(__name__)

DRIVER = "driver"
SCHEDULER = "scheduler"


class Driver:
    def __init__(
        self, journal: Journal, observer: Observer, selector: EngineSelector | None = None
    ) -> None:
        self.journal, self.observer = journal, observer
        self.selector = selector or EngineSelector(journal.database)
        self.step_process = StepProcess(journal.database.home, journal.run.id)
        self.control = Control(journal, observer)
        self._use_context(journal.run)
        self._transient_errors = 0
        self._is_deferred = False
        self._probe_at_once = False
        self._just_synced = False
        self._has_fetched = not (journal.run.steps or journal.run.remote_tips)
        self._has_workspace = False
        self._inherited_steps = journal.run.open_steps
        self._confirmed_phase: str | None = journal.run.state
        self._checkpoints = Checkpoints(journal)
        self._recorder = Recorder(journal, observer, self.control, self._checkpoints)

    @property
    def run(self) -> Run:
        return self.journal.run

    def drive(
        self,
        resumed: events.RunResumed | None = None,
        actor: str = DRIVER,
        before_steps: Callable[[], None] = lambda: None,
    ) -> Run:
        """Advance the run until it stops."""
        if_cut_off = ownership.stopping_steps_if_cut_off(lambda: self.context, self.observer)
        with self.step_process, if_cut_off:
            self._probe_at_once = actor != SCHEDULER
            with self.diagnosis.naming_outages():
                moved = ownership.take_over(self.context, self.control, self.step_process)
                if moved:
                    self._record(moved)
            if resumed:
                self._resume(resumed, actor)
                if resumed.queue:
                    return self.run
            before_steps()
            while not (self.run.stopped or self._is_deferred):
                with self.control.waiting_out_outages(self.context.config.outage_timeout):
                    self._advance()
            late_request = None if self.run.state in ENDED else self.control.read_request()
            if late_request:
                self._honour(late_request)
        return self.run

    def _advance(self) -> None:
        """Choose one action, and carry it out."""
        context = self.context
        context.run = self.run
        context.complete_secrets()
        just_synced, self._just_synced = self._just_synced, False
        may_retry = self._transient_errors < context.config.retries
        try:
            receive_messages(self.journal, context, self.observer)
            facts = CurrentFacts(
                context,
                self.control,
                self.observer,
                self.selector,
                self._probe_outages(),
                just_synced,
                self._has_fetched,
                self._confirmed_phase,
                self._steps.unbuildable,
            )
            with self.diagnosis.checking_git_failures(may_retry=may_retry):
                if not self.run.open_steps:
                    self._take_workspace()
                action = decision.next_action(self.run, facts)
                name = decision.describe(action)
                _log.debug("run %s in %s: %s", self.run.id, self.run.state, name)
                self._perform(action)
        except failures.EXPECTED as error:
            self._handle(error, may_retry=may_retry)

    def _probe_outages(self) -> dict[str, Outage]:
        """Probe what the run's next step lacks, if that is due, and return the outages."""
        at_once, self._probe_at_once = self._probe_at_once, False
        database, context = self.journal.database, self.context
        active = outages.active(database)
        if not active or self.run.open_steps or self.control.should_stop():
            return active
        return probing.refresh(database, context, needs.of_next_step(context), now=at_once)

    def _handle(self, error: Exception, *, may_retry: bool) -> None:
        """Wait for an outage that has caused the error, or try again, or stop the run."""
        outage = self.diagnosis.of_error(error, may_retry=may_retry)
        if outage and self.step_process.is_alive:
            self._wait_beside_steps()
        elif outage:
            # A finished step stays open, so that its work is collected afterwards.
            self._record(needs.deferral(outage))
        elif may_retry and diagnosis.is_transient(error) and not self.control.should_stop():
            self._transient_errors += 1
            self.control.back_off(self._transient_errors, self.context.config.retry_delay)
        elif isinstance(error, GitError | InputError):
            self._stop_after(error)
        else:
            raise error

    def _wait_beside_steps(self) -> None:
        """Wait a moment in an outage. Steps are still running, and nothing is following them."""
        if self.control.should_stop_now():
            self.step_process.halt()
        else:
            time.sleep(1)

    def _perform(self, action: decision.Action) -> None:
        match action:
            case decision.FinishStep(step):
                self._finish_step(step)
            case decision.CollectSideSteps():
                self._collect(self.run.side_starts)
            case decision.HonourRequest(request):
                self._honour(request)
            case decision.LeaveQueue():
                self._record(base.start(self.context))
            case decision.SyncFiles():
                self._sync_files()
            case decision.FetchBranch():
                self._fetch_branch()
            case decision.Rebase():
                self._record(rebase.replay_onto_new_base(self.context))
            case decision.AskAboutPlan():
                self._ask_about_plan()
            case decision.RecordEvent(event):
                self._record_decided(event)
            case decision.AskAboutPhase():
                self._ask_about_phase()
            case decision.StartStep(planned):
                self._start_steps(planned)
            case _:
                assert_never(action)

    def _start_steps(self, planned: Sequence[decision.PlannedStep]) -> None:
        # A fork has inherited commits that it has not pushed under its own name yet.
        self._checkpoints.push(self.context, self.run.progress.newest, self.control.should_stop_now)
        self._steps.start(planned, self._record)

    def _finish_step(self, step: events.StepStarted) -> None:
        context = self.context
        exit = self._steps.follow(step)
        self._take_workspace()
        receive_messages(self.journal, context, self.observer)
        event = self._steps.conclude(step, exit)
        if self.run.side_steps and next_state(self.run, event) in STOPPED:
            self._collect(self.run.side_starts)
        self._record_outcome(step, event)
        if isinstance(event, events.StepFailed) and event.transient and not self.run.stopped:
            self.control.back_off(self.run.failures.transient_errors, context.config.retry_delay)

    def _collect(self, side_steps: Sequence[events.StepStarted]) -> None:
        """Journal what these side steps have found. A check is stopped, and an agent awaited."""
        for step in side_steps:
            if step.engine is None:
                self._steps.ask_to_stop(step)
        for step in side_steps:
            exit = self._steps.follow(step)
            self._take_workspace()
            self._record_outcome(step, self._steps.conclude(step, exit, is_in_turn=False))

    def _record_outcome(self, step: events.StepStarted, event: events.StepEnded) -> None:
        is_ours = isinstance(event, events.StepInterrupted | SideStepDropped)
        agent = step.replace(model=event.model or step.model).actor
        event = event.replace(recovered=step in self._inherited_steps)
        self._record(event, DRIVER if is_ours else agent)
        self._inherited_steps = []  # the first outcome shows when this owner took over
        cleanup.after_step(self.context)

    def _take_workspace(self) -> None:
        """Repair the workspace if need be, the first time that no step is running in it."""
        self.context.workspace.ignore(leftovers.paths(self.context))
        if not self._has_workspace:
            sandboxing.require(self.context.config.sandbox)
            recovery.take_over(self.context)
            self._has_workspace = True

    def _sync_files(self) -> None:
        last_setup = self.run.last_setup
        self.context.slot = self.step_process.take_slot(last_setup.slot if last_setup else None)
        plans.restore_draft(self.context)
        adopted = changes.adopt(self.context)
        if adopted:
            self._record(adopted, user())
        self._just_synced = adopted is None

    def _fetch_branch(self) -> None:
        fetched = pushed.take_in(self.context)
        if fetched:
            self._record(fetched)
        self._has_fetched, self._just_synced = True, fetched is None

    def _record_decided(self, event: Event) -> None:
        if isinstance(event, events.PlanAccepted) and event.edited:
            self._record(plans.save_edit(self.context, event), user())
        else:
            self._record(event)

    def _ask_about_plan(self) -> None:
        answer = plans.ask_user(
            self.context, self.observer, give_up=self.control.should_stop_asking
        )
        if answer:
            self._record(answer, user())

    def _ask_about_phase(self) -> None:
        answer: str | None = "run"
        phase = self.run.pipeline.phase(self.run.state)
        if phase:
            phase = phase.replace(
                optional=phase.optional and not self.run.progress.has_unfinished_work
            )
            answer = self.observer.ask(phase, give_up=self.control.should_stop_asking)
        if answer == "run":
            self._confirmed_phase = self.run.state
        elif answer:
            self._record(events.PhaseSkipped() if answer == "skip" else events.RunPaused(), user())

    def _honour(self, request: StopRequest, work: Work | None = None) -> None:
        if request.kind == "cancel":
            self._record(events.RunCancelled(work=work), request.actor)
        elif self.run.state not in (PAUSED, BLOCKED):
            self._record(events.RunPaused(work=work), request.actor)

    def _stop_after(self, error: GitError | InputError) -> None:
        """Stop the run. A finished step stays open, so that a resume collects its work."""
        cleanup.end_processes(self.context)
        work = self._checkpoints.save_open_step(self.context)
        request = self.control.read_request() if isinstance(error, GitStopped) else None
        if request:
            self._honour(request, work)
            return
        self._record(events.RunBlocked(stop=failures.stop_for(error), work=work))

    def _record(self, event: Event, actor: str = DRIVER) -> None:
        """Journal an event, and tell the observer."""
        entry = self._recorder.append(self.context, event, actor)
        self.context.run = self.run
        if self.run.kind == "git" and self.run.may_be_pushed:  # the next push must not be refused
            self._has_fetched = False
        self._transient_errors = 0
        self._is_deferred = isinstance(entry.event, events.RunDeferred)
        self.observer.entry(entry, self.run)

    def _resume(self, event: events.RunResumed, actor: str) -> None:
        if any(map(event.voids, self.run.open_steps)) and not self.run.stopped:
            self._end_steps(event)
        if event.frozen_inputs:
            self._use_context(self.run.replace(frozen_inputs=event.frozen_inputs))
        self._record(event, actor)
        self._just_synced = False
        self._confirmed_phase = self.run.state if self.run.step else None
        if self.step_process.is_alive and not event.queue:
            self.observer.note(f"attached to the {self.run.state} step, which is still running")

    def _end_steps(self, resumed: events.RunResumed) -> None:
        """Stop the open steps that a resume makes pointless, and journal their outcomes."""
        voided = list(filter(resumed.voids, self.run.open_steps))
        for step in voided:
            self._steps.ask_to_stop(step)
        if self.run.state == QUEUED:
            self._advance()  # leaves the queue
        self._collect(list(filter(resumed.voids, self.run.side_starts)))
        if self.run.step in voided:
            self._advance()  # finishes the step

    def _use_context(self, run: Run) -> None:
        context = Context(self.journal.database.home, run)
        context.workspace.give_up = self.control.should_stop_now
        if context.home.shared:
            context.confirm = self.journal.confirm
        self.context = context
        self.diagnosis = Diagnosis(self.journal.database, context)
        self._steps = StepRunner(
            self.journal,
            context,
            self.observer,
            self.control,
            self.selector,
            self.step_process,
            self.diagnosis,
        )
