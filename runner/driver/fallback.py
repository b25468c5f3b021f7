"""Chooses an engine that is available, and records those that refuse a step."""

from dataclasses import replace

from loopd.config.pipelines import ROLES
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.outages import needs
from loopd.runner.outages.needs import Needs
from loopd.statemachine import events, guards
from loopd.statemachine.events import StepEnded, StepStarted
from loopd.statemachine.events.questions import QuestionReferred, QuestionSettled
from loopd.statemachine.fold import apply_event
from loopd.storage import outages
from loopd.storage.database import Database
from loopd.storage.outage_queries import Outage

_ANSWERED = (
    events.PhaseCompleted,
    events.QuestionAsked,
    events.VerdictMalformed,
    QuestionSettled,
    QuestionReferred,
)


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
        tried = {"login": try_logins, "usage_limit": try_limits}
        self._to_try_again = {
            key: outage
            for key, outage in outages.active(database).items()
            if tried.get(outage.reason)
        }

    def choose(self, context: Context) -> EngineSelection | events.Event | None:
        """Return the next step's engine, or the event that stops the run if none is available.

        A step without an agent gives None.
        """
        if context.run.kind not in ROLES:
            return None
        available, skipped = self._first_available(needs.candidates(context, context.phase))
        if available:
            return (
                replace(available, instead_of=needs.explain(skipped[0])) if skipped else available
            )
        outage = needs.soonest_to_end(skipped)
        if outage.until:
            return _limit_event(outage).replace(conversation=context.run.conversation)
        deferred = needs.deferral(outage)
        if outage.reason == "login" and not self._wait_for_login:
            return events.RunBlocked(stop=deferred.stop)
        return deferred

    def record_availability(self, step: StepStarted, event: StepEnded) -> None:
        """Store what a step's outcome says about its login, for all runs on this host."""
        if not (step.login and step.engine):
            return
        refusal = _refusal(step.login, step.engine, event)
        was_tried_again = self._to_try_again.get(step.login)
        if refusal:
            self._to_try_again.pop(step.login, None)
            outages.record(self._database, refusal)
        elif was_tried_again and (isinstance(event, _ANSWERED) or event.usage.tokens):
            del self._to_try_again[step.login]
            outages.end(self._database, step.login)

    def with_fallback(self, context: Context, step: StepStarted, event: StepEnded) -> StepEnded:
        """Return the event with the engine that takes over from this one, or the time to wake."""
        if not (step.login and step.engine):
            return event
        refused = _refusal(step.login, step.engine, event) is not None
        in_outage = isinstance(event, events.StepInterrupted) and event.outage
        if not (refused or in_outage or _has_used_up_retries(context, event)):
            return event
        candidates = needs.candidates(context, context.phase)
        if not (refused or in_outage):
            others = [each for each in candidates if each.actor != step.actor]
            successor = self._first_available(others)[0] or next(iter(others), None)
            return event.replace(fallback=successor.name) if successor else event
        available, skipped = self._first_available(candidates)
        if available:
            is_other = (available.login, available.model) != (step.login, step.model)
            return event.replace(fallback=available.name) if is_other else event
        if not refused:
            return event
        outage = needs.soonest_to_end(skipped)
        if outage.reason == "outage":  # that ends by itself, and a lost login does not
            return event.replace(fallback=candidates[skipped.index(outage)].name)
        return _with_soonest_end(event, outage)

    def _first_available(
        self, candidates: list[EngineSelection]
    ) -> tuple[EngineSelection | None, list[Outage]]:
        """Return the first engine that can be used, and the outages of those before it."""
        active = {
            key: outage
            for key, outage in outages.active(self._database).items()
            if not self._may_try(outage)
        }
        skipped = Needs(engines=tuple(map(needs.keys_of, candidates))).skipped(active)
        return next(iter(candidates[len(skipped) :]), None), skipped

    def _may_try(self, outage: Outage) -> bool:
        tried = self._to_try_again.get(outage.resource)
        return tried is not None and (tried.since, tried.until) == (outage.since, outage.until)


def _refusal(login: str, engine: str, event: StepEnded) -> Outage | None:
    """Return the outage if the engine has refused a step for a usage limit or a failed login."""
    if isinstance(event, events.UsageLimitHit):
        detail = f"{engine} is at a usage limit"
        return outages.new(login, engine, detail, "usage_limit", event.wake_at)
    if isinstance(event, events.StepFailed) and event.stop.reason == "login":
        return outages.new(login, engine, f"{engine} is logged out", "login")
    return None


def _has_used_up_retries(context: Context, event: StepEnded) -> bool:
    transient = isinstance(event, events.StepFailed) and event.transient
    return transient and not guards.may_retry(apply_event(context.run, event), event)


def _with_soonest_end(event: StepEnded, outage: Outage) -> StepEnded:
    """Make a refused run wait for another engine whose limit ends sooner, or ends at all."""
    own_end = event.wake_at if isinstance(event, events.UsageLimitHit) else None
    if outage.until in (None, own_end):
        return event
    return _limit_event(outage).in_place_of(event)


def _limit_event(outage: Outage) -> events.UsageLimitHit:
    assert outage.until is not None
    return events.UsageLimitHit(detail=outage.detail, wake_at=outage.until)
