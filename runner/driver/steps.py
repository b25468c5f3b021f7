"""Starts and concludes a run's steps: the one in flight, and the side steps beside it."""

from collections.abc import Callable, Sequence
from functools import partial

from loopd.common.log import get_logger
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.base.observer import Observer
from loopd.runner.driver import failures, step_outcome
from loopd.runner.driver.control import Control
from loopd.runner.driver.decision import PlannedStep
from loopd.runner.driver.fallback import EngineSelector
from loopd.runner.driver.log_tail import LogTail
from loopd.runner.driver.messages import receive_messages
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import cleanup
from loopd.runner.outages.diagnosis import Diagnosis
from loopd.runner.phases import PHASES
from loopd.statemachine.events import Event, StepEnded, StepStarted
from loopd.storage.journal import Journal
from loopd.workspace import files, steps
from loopd.workspace.steps import Exit

_log = get_logger(__name__)


class StepRunner:
    def __init__(
        self,
        journal: Journal,
        context: Context,
        observer: Observer,
        control: Control,
        selector: EngineSelector,
        process: StepProcess,
        diagnosis: Diagnosis,
    ) -> None:
        self._journal, self._context, self._observer = journal, context, observer
        self._control, self._selector = control, selector
        self._process, self._diagnosis = process, diagnosis
        self.unbuildable: set[str] = set()
        """The phases that could not be started as side steps, and so wait for their turn."""

    def start(self, planned: Sequence[PlannedStep], record: Callable[[Event], None]) -> None:
        """Build, journal and launch each step. Their agents share what is left of the budget."""
        context, state = self._context, self._journal.run.state
        if context.run.kind != "review":  # the next round may try them again
            self.unbuildable.clear()
        cleanup.end_processes(context)
        self._diagnosis.note_programs()
        context.budget_shares = max(sum(step.engine is not None for step in planned), 1)
        with self._process.launching():
            for phase, engine in planned:
                launch = self._build(engine) if phase == state else self._build_side(phase, engine)
                if launch is None:
                    continue
                record(launch.intent)
                if launch.job:
                    run = self._journal.run.as_if_in(phase)
                    self._process.launch(run, context.limited(launch.job), launch.env)

    def follow(self, step: StepStarted) -> Exit:
        """Show a step's output until it has ended."""
        journal, context = self._journal, self._context
        tail = LogTail(journal.database, journal.run.id, step.step)

        def show(lines: Sequence[str]) -> None:
            context.complete_secrets()
            masked = [context.secrets.mask(line) for line in lines]
            self._observer.activity(journal.run, masked)
            tail.add(masked)
            self._diagnosis.look_during_step()
            if journal.run.step == step and self._control.poll_messages():
                receive_messages(journal, context, self._observer)

        is_alone = len(journal.run.open_steps) == 1
        exit = self._process.follow(step, show, self._control.should_stop_now, is_alone=is_alone)
        tail.save()
        if is_alone:
            cleanup.end_processes(context)
        return exit

    def ask_to_stop(self, step: StepStarted) -> None:
        folder = self._context.home.step(self._journal.run.id, step.step)
        if steps.was_launched(folder) and not steps.has_ended(folder):
            steps.ask_to_stop(folder)

    def conclude(self, step: StepStarted, exit: Exit, *, is_in_turn: bool = True) -> StepEnded:
        """Return the event of a step that has ended, and record if its engine has refused it.

        A refusal out of turn is not recorded. It comes again in the phase's turn, which notifies.
        """
        context = self._context
        with context.in_phase(step.phase):
            conclude = partial(step_outcome.conclude, context, step)
            event = self._diagnosis.conclude(step, exit, conclude)
            if not is_in_turn:
                event = step_outcome.out_of_turn(event)
            artifacts = self._process.artifacts(context.step_folder, known=step.artifacts)
            self._selector.record_availability(step, event)
            event = self._selector.with_fallback(context, step, event)
        return event.replace(artifacts=artifacts, step=step.step, phase=step.phase)

    def _build(self, engine: EngineSelection | None) -> Launch:
        context = self._context
        folder = files.empty_folder(context.step_folder)
        context.selection = engine
        launch = PHASES[context.run.kind].build(context)
        self._diagnosis.require_repository()
        intent = launch.intent.replace(artifacts=self._process.artifacts(folder))
        return Launch(intent, launch.job, launch.env)

    def _build_side(self, phase: str, engine: EngineSelection | None) -> Launch | None:
        """Return a side step, if it has something to run. An error is left for the phase's turn."""
        try:
            with self._context.in_phase(phase):
                launch = self._build(engine)
        except failures.EXPECTED as error:
            _log.debug("run %s cannot start %s yet: %s", self._journal.run.id, phase, error)
            self.unbuildable.add(phase)
            return None
        intent = launch.intent.replace(is_side=True)
        return Launch(intent, launch.job, launch.env) if launch.job else None
