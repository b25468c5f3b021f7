"""Chooses an engine that is neither rate-limited nor logged out, and records those that are."""

from dataclasses import replace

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
        wait_for_login: bool = False,
    ) -> None:
        """Set which unavailable logins get one more try, and what happens if none is left.

        A person who resumes may have logged in again (`try_logins`), or may not want to wait for
        a limit (`try_limits`). A run that a worker will come back to can `wait_for_login`, where
        any other is blocked.
        """
        self._database, self._wait_for_login = database, wait_for_login
        self._to_try_again = {
            login
            for login in rate_limits.active(database).values()
            if (try_limits if login.until else try_logins)
        }

    def choose(self, context: Context) -> EngineSelection | events.Event | None:
        """Return the next step's engine, or the event that stops the run if none is available.

        A step without an agent gives None.
        """
        if context.run.kind not in ROLES:
            return None
        selection, skipped = self._first_available(context)
        if selection:
            return replace(selection, instead_of=_explain(skipped[0])) if skipped else selection
        limit = _earliest_limit(skipped)
        if limit:
            return limit.replace(conversation=context.run.conversation)
        deferred = deferral(skipped)
        return deferred if self._wait_for_login else events.RunBlocked(stop=deferred.stop)

    def record_availability(self, step: events.StepStarted, event: StepEnded) -> None:
        """Store what a step's outcome says about its login, for all runs on this host."""
        if not (step.login and step.engine):
            return
        tried = {login for login in self._to_try_again if login.login == step.login}
        if _is_refusal(event):
            self._to_try_again -= tried
            until = event.wake_at if isinstance(event, events.UsageLimitHit) else None
            rate_limits.record(self._database, UnavailableLogin(step.login, step.engine, until))
        elif tried and (isinstance(event, _ANSWERED) or event.usage.tokens):
            rate_limits.clear(self._database, step.login)

    def with_fallback(
        self, context: Context, step: events.StepStarted, event: StepEnded
    ) -> StepEnded:
        """Return a refused step's event with the engine that takes over, or the time to wake."""
        if not (step.login and step.engine and _is_refusal(event)):
            return event
        selection, skipped = self._first_available(context)
        if selection and selection.login != step.login:
            return event.replace(fallback=selection.name)
        # Another engine's limit may end sooner, or end at all.
        limit = _earliest_limit(skipped)
        own_end = event.wake_at if isinstance(event, events.UsageLimitHit) else None
        if limit and limit.wake_at != own_end:
            return limit.replace(**{name: getattr(event, name) for name in StepEnded.model_fields})
        return event

    def _first_available(
        self, context: Context
    ) -> tuple[EngineSelection | None, list[UnavailableLogin]]:
        """Return the first engine that can be used, and the logins of those before it."""
        unavailable = rate_limits.active(self._database)
        skipped: list[UnavailableLogin] = []
        for selection in engine_choice.candidates(context.config, context.run, context.phase):
            login = unavailable.get(selection.login)
            if login is None or login in self._to_try_again:
                return selection, skipped
            skipped.append(login)
        return None, skipped


def logins_needed(context: Context) -> list[str]:
    """Return the logins that could do the run's next step after `prepare`, if it is an agent's."""
    run = context.run
    ready = run.replace(state=PAUSED, prepared=True, needs_base=False)
    phase = run.pipeline.phase(next_state(ready, events.RunResumed()))
    if run.step or phase is None or phase.kind not in ROLES:
        return []
    try:
        candidates = engine_choice.candidates(context.config, run, phase)
    except InputError:  # the engine has gone, which the driver will report
        return []
    return [selection.login for selection in candidates]


def deferral(unavailable: list[UnavailableLogin]) -> events.RunDeferred:
    """Return the event for a run that waits for one of these logins."""
    limit = _earliest_limit(unavailable)
    if limit:
        stop = Stop(reason="usage_limit", detail=limit.detail)
        return events.RunDeferred(stop=stop, wake_at=limit.wake_at)
    return events.RunDeferred(stop=Stop(reason="login", detail=_explain(unavailable[0])))


def _is_refusal(event: StepEnded) -> bool:
    """Return whether the engine has refused a step for a usage limit or a failed login."""
    logged_out = isinstance(event, events.StepFailed) and event.stop.reason == "login"
    return logged_out or isinstance(event, events.UsageLimitHit)


def _earliest_limit(unavailable: list[UnavailableLogin]) -> events.UsageLimitHit | None:
    by_end = {login.until: login for login in unavailable if login.until}
    if not by_end:
        return None
    end = min(by_end)
    return events.UsageLimitHit(detail=_explain(by_end[end]), wake_at=end)


def _explain(login: UnavailableLogin) -> str:
    if login.until:
        return f"{login.engine} is at a usage limit"
    return (
        f"{login.engine} is logged out. Log in again. loopd uses it again once a resume or "
        "`loopd doctor` has succeeded with it"
    )
