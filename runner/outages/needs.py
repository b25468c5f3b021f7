"""Finds the outages that keep a run from its next step, for the driver and the scheduler alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loopd.common.errors import InputError
from loopd.common.text import duration
from loopd.config.pipelines import ROLES
from loopd.config.schema import Config
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.outages import resources
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import RunBlocked, RunDeferred, RunResumed
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.fold import apply_event
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.statemachine.states import PAUSED
from loopd.statemachine.table import next_state
from loopd.storage.outage_queries import Outage, seconds_between

_HOW_A_LOGIN_RETURNS = (
    "Log in again. loopd uses it again once a resume or `loopd doctor` has succeeded with it"
)


@dataclass(frozen=True)
class Needs:
    """The keys of the resources that a run's next step needs."""

    required: tuple[str, ...] = ()
    engines: tuple[tuple[str, ...], ...] = ()
    """The login and the server of each engine that could do the step, the preferred one first."""

    def skipped(self, active: Mapping[str, Outage]) -> list[Outage]:
        """Return an outage for each engine that comes before the first available one."""
        found = []
        for keys in self.engines:
            outage = next((active[key] for key in keys if key in active), None)
            if outage is None:
                break
            found.append(outage)
        return found

    def blocking(self, active: Mapping[str, Outage]) -> list[Outage]:
        """Return the outages that keep the run waiting, of which at least one must end."""
        for key in self.required:
            if key in active:
                return [active[key]]
        skipped = self.skipped(active)
        return skipped if len(skipped) == len(self.engines) else []

    def unavailable(self, active: Mapping[str, Outage]) -> list[Outage]:
        """Return the outages whose end would matter to the run, even if it has a fallback."""
        return self.blocking(active) or self.skipped(active)


def of_next_step(context: Context) -> Needs:
    """Return what a run needs once it is resumed and prepared."""
    run = context.run
    ready = run if run.step else _before_next_step(run)
    phase = None if run.step else run.pipeline.phase(ready.state)
    if phase and phase.kind == "consult":  # without it, the question goes to the user
        phase = None
    try:
        selections = _candidates(context.config, ready, phase)
    except InputError:  # the engine has gone, which the driver will report
        selections = []
    return Needs(required(context), tuple(map(keys_of, selections)))


def _before_next_step(run: Run) -> Run:
    """Return the run in the phase of its next step, and after an escalation that is due."""
    run = run.replace(state=PAUSED, prepared=True, needs_base=False)
    run = run.replace(state=next_state(run, RunResumed()))
    limit = limit_reached(run)
    if isinstance(limit, RunEscalated):
        return apply_event(run, limit).replace(state=next_state(run, limit))
    return run


def required(context: Context) -> tuple[str, ...]:
    """Return the keys of the resources for which there is no fallback."""
    run = context.run
    keys = [resource.key for resource in resources.local(context)]
    if run.portable or (run.kind == "git" and context.config.publish != "none"):
        keys.append(resources.remote(context).key)
    if run.awaited and not run.awaited.startswith(resources.SERVER):
        keys.append(run.awaited)
    return tuple(map(storable, keys))


def candidates(context: Context, phase: Phase | None) -> list[EngineSelection]:
    """Return the engines that could do a phase, except those that have used up their retries."""
    return _candidates(context.config, context.run, phase)


def _candidates(config: Config, run: Run, phase: Phase | None) -> list[EngineSelection]:
    if phase is None or phase.kind not in ROLES:
        return []
    found = engine_choice.candidates(config, run, phase)
    exhausted = run.failures.exhausted_engines
    return [selection for selection in found if selection.actor not in exhausted] or found[-1:]


def keys_of(selection: EngineSelection) -> tuple[str, ...]:
    return selection.login, resources.server_key(selection)


def soonest_to_end(blocking: Sequence[Outage]) -> Outage:
    """Return the outage to wait for: the first limit to end, and a lost login only if need be."""
    return min(blocking, key=lambda each: (not each.until, each.until, each.reason == "login"))


def deferral(outage: Outage) -> RunDeferred:
    """Return the event for a run that waits for an outage to end."""
    stop = Stop(reason=outage.reason, detail=explain(outage))
    resource = outage.resource if outage.reason == "outage" else None
    return RunDeferred(stop=stop, wake_at=outage.until, resource=resource)


def expiry(outage: Outage, waiting_since: str, timeout: float) -> RunBlocked | None:
    """Return the event that blocks a run, if a probe has failed after it has waited too long."""
    waited = seconds_between(max(outage.since, waiting_since), outage.checked_at)
    if outage.reason != "outage" or waited < timeout:
        return None
    detail = f"{outage.detail}, and has been for longer than `outage_timeout` ({duration(timeout)})"
    return RunBlocked(stop=Stop(reason="outage", detail=detail))


def explain(outage: Outage) -> str:
    return f"{outage.detail}. {_HOW_A_LOGIN_RETURNS}" if outage.reason == "login" else outage.detail
