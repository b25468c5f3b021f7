"""Keeps runs away from engines that are limited or logged out."""

from loopd.common.errors import InputError
from loopd.config.pipelines import ROLES
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.statemachine import events
from loopd.statemachine.events import StepEnded, Stop
from loopd.statemachine.states import PAUSED
from loopd.statemachine.table import next_state
from loopd.storage import rate_limits
from loopd.storage.database import Database
from loopd.storage.rate_limits import UnavailableLogin

_ANSWERED = (events.PhaseCompleted, events.QuestionAsked, events.VerdictMalformed)


class EngineSelector:
    def __init__(
        self,
        database: Database,
        *,
        try_logins: bool = False,
        try_limits: bool = False,
        patient: bool = False,
    ) -> None:
        """A person who resumes may have logged in again, so each such hold is tried once.

        A `patient` run has a worker that will come back to it, so it waits for a login.
        """
        self._database, self._patient = database, patient
        self._on_trial = {
            hold
            for hold in rate_limits.active(database).values()
            if (try_limits if hold.until else try_logins)
        }

    def cast(self, context: Context) -> events.Event | None:
        """Choose the next step's engine. Returns the event that rests the run if all are held."""
        phase = context.run.pipeline.phase(context.run.state)
        if phase is None or phase.kind not in ROLES:
            return None
        context.selection, held = self._first_free(context)
        if context.selection:
            context.passed_over = _explained(held[0]) if held else None
            return None
        if wait := _wait_for(held):
            return wait.replace(conversation=context.run.conversation)
        return deferral(held) if self._patient else events.RunBlocked(stop=deferral(held).stop)

    def learn(self, context: Context, step: events.StepStarted, event: StepEnded) -> StepEnded:
        """Place or lift the hold on a step's login, and name the engine that takes over."""
        if not (step.login and step.engine):
            return event
        tried = {hold for hold in self._on_trial if hold.login == step.login}
        if isinstance(event, events.UsageLimitHit):
            until: str | None = event.wake_at
        elif isinstance(event, events.StepFailed) and event.stop.reason == "login":
            until = None
        else:
            if tried and (isinstance(event, _ANSWERED) or event.usage.tokens):
                rate_limits.clear(self._database, step.login)
            return event
        self._on_trial -= tried
        rate_limits.record(self._database, UnavailableLogin(step.login, step.engine, until))
        free, held = self._first_free(context)
        if free and free.login != step.login:
            return event.replace(fallback=free.name)
        # Another engine's limit may end sooner, or end at all.
        if (wait := _wait_for(held)) and wait.wake_at != until:
            return wait.replace(
                **{field: getattr(event, field) for field in StepEnded.model_fields}
            )
        return event

    def _first_free(
        self, context: Context
    ) -> tuple[EngineSelection | None, list[UnavailableLogin]]:
        in_force = rate_limits.active(self._database)
        held: list[UnavailableLogin] = []
        for selection in engine_choice.candidates(context.config, context.run, context.phase):
            hold = in_force.get(selection.login)
            if hold is None or hold in self._on_trial:
                return selection, held
            held.append(hold)
        return None, held


def logins_needed(context: Context) -> list[str]:
    """Those that could play the run's next agent, if an agent is next once it is prepared."""
    run = context.run
    ready = run.replace(state=PAUSED, prepared=True, needs_base=False)
    phase = run.pipeline.phase(next_state(ready, events.RunResumed()))
    if run.step or phase is None or phase.kind not in ROLES:
        return []
    try:
        return [
            selection.login for selection in engine_choice.candidates(context.config, run, phase)
        ]
    except InputError:  # the engine has gone, which the driver will say
        return []


def deferral(held: list[UnavailableLogin]) -> events.RunDeferred:
    if wait := _wait_for(held):
        stop = Stop(reason="usage_limit", detail=wait.detail)
        return events.RunDeferred(stop=stop, wake_at=wait.wake_at)
    return events.RunDeferred(stop=Stop(reason="login", detail=_explained(held[0])))


def _wait_for(held: list[UnavailableLogin]) -> events.UsageLimitHit | None:
    ends = {hold.until: hold for hold in held if hold.until}
    if not ends:
        return None
    return events.UsageLimitHit(detail=_explained(ends[min(ends)]), wake_at=min(ends))


def _explained(hold: UnavailableLogin) -> str:
    if hold.until:
        return f"{hold.engine} is held at a usage limit"
    return (
        f"{hold.engine} is held after a failed login. Log in again; a resume or `loopd doctor` "
        "that succeeds lifts the hold"
    )
