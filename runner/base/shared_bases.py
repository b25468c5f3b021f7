"""Lets the runs of a home share one check of their base.

A run that checks its base leaves an empty file, whose name points to that step. Others read the
result from that run's journal. So nothing is stored twice, and a file alone proves nothing.
"""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from loopd.runner.base import fresh_checkout, other_runs
from loopd.runner.base.context import Context
from loopd.statemachine.events import Entry, PhaseCompleted, RunResumed, StepEnded, StepStarted
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.results import Gated, Proof
from loopd.statemachine.shared_base import SharedBaseResult
from loopd.storage import chain, clock, locks
from loopd.workspace import steps
from loopd.workspace.environment import step_environment
from loopd.workspace.supervision.clock import RunningClock
from loopd.workspace.workspace import FRESH_CHECKOUT

VALID_SECONDS = 3600
"""How long a result holds. Services and installed programs change, and no digest shows that."""
_NEWEST_CHECKS = 4
_COMPARED_LINES = 5
_POLL_SECONDS = 0.1
_SHORTEST_WAIT = 10
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")


class _Check(NamedTuple):
    run: str
    step: int


def intent(context: Context, base: str, gates: Sequence[str], own: Gated | Proof) -> StepStarted:
    """Return the start of the step that checks the base, with another run's result if one holds.

    `own` is what has just failed in this run, and makes it ask about the base.
    """
    digest = _inputs(context, base)
    step = context.intent().replace(baseline=True)
    shared = _find(context, digest, gates, own)
    if shared:
        return step.replace(shared_base=shared)
    _announce(context, digest)
    return step.replace(fingerprint=digest)


def _inputs(context: Context, base: str) -> str:
    """Return a digest of all that the check of this commit depends on, as far as loopd knows."""
    config = context.config
    env = context.sandbox.common.inherit(step_environment(context.home.root))
    parts = [
        fresh_checkout.inputs(context, base, fresh_checkout.project_commands(context)),
        context.run.created.repo,
        config.timeout,
        config.limits.model_dump_json(),
        sorted(each for each in env.items() if each[0] not in _SHELL_VARIABLES),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _announce(context: Context, digest: str) -> None:
    """Tell other runs that the next step checks the base, and remove the entries that are old."""
    folder = context.home.base_checks
    with suppress(OSError):  # the others then check for themselves
        folder.mkdir(exist_ok=True)
        (folder / f"{digest}.{context.run.id}.{context.step_number}").touch()
        for path in folder.iterdir():
            if _age(path) > VALID_SECONDS:
                path.unlink(missing_ok=True)


def _find(
    context: Context, digest: str, gates: Sequence[str], own: Gated | Proof
) -> SharedBaseResult | None:
    """Return another run's result for these gates. If one is under way, wait a while for it."""
    checks = _checks(context, digest)
    if not checks:
        return None
    found = _newest_result(context, digest, checks, gates, own)
    if found is None and _wait_for(context, checks):
        found = _newest_result(context, digest, checks, gates, own)
    return found


def _checks(context: Context, digest: str) -> list[_Check]:
    """Return the steps of other runs that have begun this check, the newest first."""
    found = []
    for path in sorted(context.home.base_checks.glob(f"{digest}.*"), key=_age):
        name = re.fullmatch(r"\w+\.([\w-]+)\.([0-9]+)", path.name, re.ASCII)
        if name and name[1] != context.run.id and _age(path) <= VALID_SECONDS:
            found.append(_Check(name[1], int(name[2])))
    return found[:_NEWEST_CHECKS]


def _age(path: Path) -> float:
    try:
        return abs(time.time() - path.lstat().st_mtime)  # the clock may have been set back
    except OSError:
        return float("inf")


def _wait_for(context: Context, checks: Sequence[_Check]) -> bool:
    """Wait until one of the checks that are under way has ended, and return whether one has.

    The run's own steps include setup and the gate, so their time is enough for a healthy check.
    """
    run, waited = context.run, RunningClock()
    running = [each for each in checks if _is_under_way(context, each)]
    longest = min(max(run.seconds, _SHORTEST_WAIT), context.config.timeout)
    while running and waited.now() < longest and not context.workspace.give_up():
        time.sleep(_POLL_SECONDS)
        if not all(_is_under_way(context, each) for each in running):
            return True
    return False


def _is_under_way(context: Context, check: _Check) -> bool:
    home = context.home
    if not locks.is_held(home.owner_lock(check.run)):
        return False
    folder = home.step(check.run, check.step)
    if steps.was_launched(folder) and not steps.has_ended(folder):
        return locks.is_held(home.step_lock(check.run))
    entries = _entries(context, check.run)
    return bool(entries) and _end_of(entries, check.step) is None


def _newest_result(
    context: Context,
    digest: str,
    checks: Sequence[_Check],
    gates: Sequence[str],
    own: Gated | Proof,
) -> SharedBaseResult | None:
    oldest = max([_now() - VALID_SECONDS, *_resumes(context)])
    for check in checks:
        result = _result(context, check, digest, oldest)
        if result is None:
            continue
        if set(gates) <= set(result.green):
            return result
        for gate, red in result.red.items():
            if gate in gates and _is_same_failure(context, check.run, red, own):
                return result
    return None


def _resumes(context: Context) -> list[float]:
    """Return when the run was resumed. The user may have changed the machine before that."""
    entries = _entries(context, context.run.id)
    return [_time(entry) for entry in entries if isinstance(entry.event, RunResumed)]


def _result(context: Context, check: _Check, digest: str, oldest: float) -> SharedBaseResult | None:
    """Return what the step has found, if it is the check with this digest and is recent."""
    entries = _entries(context, check.run)
    end = _end_of(entries, check.step)
    for entry in entries:
        start = entry.event
        if end and isinstance(start, StepStarted) and start.step == check.step:
            holds = start.fingerprint == digest and oldest <= _time(entry) <= _now()
            return _of_event(check, start.phase, end) if holds else None
    return None


def _of_event(check: _Check, phase: str, end: StepEnded) -> SharedBaseResult | None:
    """Return the verdicts in a step's outcome. An outage, a limit or a timeout gives none."""
    green: tuple[str, ...] = ()
    red: dict[str, Gated] = {}
    match end:
        case BaselineChecked(passed=True):
            green = (phase,)
        case BaselineChecked(failure=Gated(timed_out=False) as failure):
            red = {phase: failure}
        case PhaseCompleted(result=Proof(outcome="proven") as proof):
            green = tuple(proof.baselines)
        case PhaseCompleted(result=Proof(outcome="base_red") as proof):
            red = proof.base_failures
        case _:
            return None
    red = {gate: each.replace(log="") for gate, each in red.items()}  # it is in the other's folder
    return SharedBaseResult(run=check.run, step=check.step, green=green, red=red)


def _is_same_failure(context: Context, run_id: str, red: Gated, own: Gated | Proof) -> bool:
    """Return whether this run has just seen the base's failure too.

    That tells a broken base from a flaky test, or from a fault of the machine that is over.
    """
    last = _lines(context, run_id, red.tail)[-_COMPARED_LINES:]
    seen = _lines(context, context.run.id, own.tail)
    return red.failure == own.failure and bool(last) and set(last) <= set(seen)


def _lines(context: Context, run_id: str, output: str) -> list[str]:
    """Return the lines of a run's output, without its folders and without numbers such as times."""
    for folder in (context.home.run(run_id) / FRESH_CHECKOUT, context.home.workspace(run_id)):
        output = output.replace(str(folder), "")
    lines = (" ".join(re.findall(r"\b[^\W\d]\w*", line)) for line in output.splitlines())
    return [line for line in lines if line]


def _entries(context: Context, run_id: str) -> list[Entry]:
    with suppress(chain.DamagedJournal):
        return [entry for entry, _run in other_runs.replay(context.home, run_id)]
    return []


def _end_of(entries: Sequence[Entry], step: int) -> StepEnded | None:
    events = (entry.event for entry in entries)
    return next((e for e in events if isinstance(e, StepEnded) and e.step == step), None)


def _now() -> float:
    return clock.now().timestamp()


def _time(entry: Entry) -> float:
    return datetime.fromisoformat(entry.at).timestamp()
