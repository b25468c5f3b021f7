"""The caps that stop a run before its next step, each with its explanation and its remedy."""

import math
import shlex

from loopd.statemachine import guards
from loopd.statemachine.events import RoundLimitHit, RunBlocked, Stop
from loopd.statemachine.run import Run
from loopd.statemachine.wording import count, dollars, duration, listing

_ASK_FOR_REPAIR = "--from address"


def limit_reached(run: Run) -> RunBlocked | None:
    if run.kind == "review" and guards.out_of_rounds(run, run.state):
        return RoundLimitHit(stop=_round_limit(run))
    stop = _protected(run) or _refused_commit(run) or _red_gate(run) or _budget(run)
    return RunBlocked(stop=stop) if stop else None


def _round_limit(run: Run) -> Stop:
    verdicts = [run.progress.verdict(phase) for phase in run.pipeline.names("review")]
    findings = sum(len(verdict.blocking) for verdict in verdicts if verdict)
    rounds = run.progress.round
    detail = (
        f"{count(findings, 'blocking finding')} remain{'s' * (findings == 1)} "
        f"after {count(rounds, 'round')}"
    )
    if run.pipeline.repairs:
        return Stop(reason="round_limit", detail=detail, remedy=f"--max-rounds {rounds + 2}")
    detail += ", and `address` is not among the run's phases"
    return Stop(reason="round_limit", detail=detail, remedy=_ASK_FOR_REPAIR)


def _protected(run: Run) -> Stop | None:
    if not guards.touched_protected(run):
        return None
    paths = run.progress.violations
    allow = " ".join(f"--allow={shlex.quote(path)}" for path in paths[:5])
    return Stop(
        reason="protected_path",
        detail=f"the coder changed {listing(paths)}, which `protect` forbids. "
        f"Resume to have that undone, or accept it with {allow}",
    )


def _refused_commit(run: Run) -> Stop | None:
    if not guards.out_of_commit_fixes(run):
        return None
    return Stop(
        reason="git_failed",
        detail="the commit keeps being refused. The work is kept, uncommitted, in the "
        f"worktree. The refusal:\n{run.progress.refusal}",
    )


def _red_gate(run: Run) -> Stop | None:
    gate, baselines = run.state, run.progress.baselines
    result = run.progress.gate(gate)
    if run.kind != "gate" or result is None or result.passed or gate not in baselines:
        return None
    repairs = max(run.strikes.red_gates.get(gate, 0) - 1, 0)
    detail = result.failure + (f" after {count(repairs, 'repair')}" if repairs else "")
    if baselines[gate] is False:
        detail += "; it is already red on the base commit"
    remedy = "" if run.pipeline.repairs else _ASK_FOR_REPAIR
    return Stop(reason="gate_failed", detail=detail, remedy=remedy)


def _budget(run: Run) -> Stop | None:
    """Only agents are held back: a run that has paid for its last review may still finish."""
    if run.kind not in ("agent", "address", "review"):
        return None
    budget, cost, tokens = run.pipeline.budget, run.usage.cost_usd or 0, run.usage.tokens or 0
    if budget.usd is not None and cost >= budget.usd:
        detail = f"{dollars(cost)} is spent, of a budget of {dollars(budget.usd)}"
        remedy = f"--budget-usd {math.ceil(cost * 2)}"
    elif budget.tokens is not None and tokens >= budget.tokens:
        detail = f"{tokens:,} tokens are spent, of a budget of {budget.tokens:,}"
        remedy = f"--budget-tokens {tokens * 2}"
    elif budget.seconds is not None and run.seconds >= budget.seconds:
        detail = (
            f"the steps took {duration(run.seconds)}, of a budget of {duration(budget.seconds)}"
        )
        remedy = f"--budget-time {math.ceil(run.seconds / 30)}m"
    else:
        return None
    return Stop(reason="budget", detail=detail, remedy=remedy)
