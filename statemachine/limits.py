"""The caps that stop a run before its next step, each with its explanation and its remedy."""

import math
import re
import shlex
from collections.abc import Sequence

from loopd.common.text import count, dollars, duration, listing, one_line
from loopd.statemachine import findings, guards
from loopd.statemachine.event_parts import EscalationRequest, Stop
from loopd.statemachine.events import RoundLimitHit, RunBlocked
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.kinds import CODER_KINDS, ESCALATED_REASONS, JUDGE_KINDS, READER_KINDS
from loopd.statemachine.results import Withheld
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, IMPLEMENT, PLAN_REVIEW

_ASK_FOR_REPAIR = "--from address"
MAX_IDLE_SCOPES = 2
MAX_SHOWN = 5
# How shells, and the supervisor, report a program that is not on PATH.
_NOT_ON_PATH = re.compile(
    r"(?:^|: |cannot start )([\w.+-]+): (?:(?:command )?not found|No such file or directory)$",
    re.MULTILINE,
)


def limit_reached(run: Run) -> RunBlocked | RunEscalated | None:
    """Return the event for a run that has reached a limit: its escalation, or else its block."""
    request = run.progress.escalation_request
    if request and guards.may_escalate(run) and _still_applies(request, run):
        return RunEscalated(stop=request.stop)
    block = _block(run)
    if not (block and block.stop.reason in ESCALATED_REASONS) or run.state == PLAN_REVIEW:
        return block
    escalation, program = run.progress.escalation, _missing_program(run)
    if escalation and escalation.engines:
        engines = listing(escalation.engines)
        return _with_line(block, f"The escalation was tried, with {engines}. A run has only one.")
    if not guards.may_escalate(run):
        return block
    if program:
        return _with_line(block, f"The escalation is not tried, since {program} is not installed.")
    return RunEscalated(stop=block.stop)


def _still_applies(request: EscalationRequest, run: Run) -> bool:
    """Return whether a coder is about to go back to what has blocked the run."""
    progress = run.progress
    if request.tree != progress.tree:
        return False
    if request.phase == IMPLEMENT:  # a recurring scope that changes nothing
        return run.state == IMPLEMENT
    # The user may have fixed a cause outside the code, or have waived the findings.
    is_unsettled = progress.is_red(request.phase) or progress.is_rejected(request.phase)
    return run.state == ADDRESS and is_unsettled


def _missing_program(run: Run) -> str | None:
    """Return the program for lack of which the gate is red, on the base commit too."""
    result = run.progress.gate(run.state)
    if not (result and result.receipts and run.progress.baselines.get(run.state) is False):
        return None
    is_not_found = result.receipts[-1].exit_code == 127 and not result.scope
    match = _NOT_ON_PATH.search(result.tail) if is_not_found else None
    return f"`{match[1]}`" if match else None


def _with_line(block: RunBlocked, line: str) -> RunBlocked:
    return block.replace(stop=block.stop.replace(detail=f"{block.stop.detail}\n{line}"))


def _block(run: Run) -> RunBlocked | None:
    if run.kind in JUDGE_KINDS and guards.review_exhausted(run, run.state):
        if guards.out_of_rounds(run, run.state):
            return RoundLimitHit(stop=_round_limit(run))
        return RunBlocked(stop=_stuck(run))
    if run.kind == "merge":
        return None
    limits = (
        _nothing_merged, _protected, _refused_commit, _red_gate, _recurrences, _empty_plan,
        _merged, _budget,
    )  # fmt: skip
    stop = next(filter(None, (limit(run) for limit in limits)), None)
    return RunBlocked(stop=stop) if stop else None


def _round_limit(run: Run) -> Stop:
    verdicts = [run.progress.verdict(phase) for phase in run.pipeline.names(*JUDGE_KINDS)]
    left = sum(len(verdict.blocking) for verdict in verdicts if verdict)
    rounds = run.progress.round - run.uncounted_rounds
    verb = "remains" if left == 1 else "remain"
    detail = f"{count(left, 'blocking finding')} {verb} after {count(rounds, 'round')}"
    if run.pipeline.repairs or run.state == PLAN_REVIEW:
        return Stop(reason="round_limit", detail=detail, remedy=f"--max-rounds {rounds + 2}")
    detail += ", and `address` is not among the run's phases"
    return Stop(reason="round_limit", detail=detail, remedy=_ASK_FOR_REPAIR)


def _stuck(run: Run) -> Stop:
    """Return a stop that quotes both sides, so that the user need not read the logs."""
    own = [round for round in run.progress.rounds if round.phase == run.state]
    disputed = [tracked for tracked in findings.track_findings(own) if tracked.status == "open"]
    other = "planner" if run.state == PLAN_REVIEW else "coder"
    lines = [f"{guards.deadlock(run, run.state)}"]
    for tracked in sorted(disputed, key=lambda tracked: -tracked.times)[:MAX_SHOWN]:
        lines.append(f"The reviewer: {one_line(str(tracked.finding), 600)}")
        lines.append(f"The {other}: {one_line(tracked.answer or '(no answer yet)', 600)}")
    return Stop(reason="stuck", detail="\n".join(lines), remedy='--message "YOUR DECISION"')


def _recurrences(run: Run) -> Stop | None:
    active_plan = run.progress.active_plan
    if not (
        run.state == IMPLEMENT and active_plan and active_plan.plan.recurs and active_plan.scope
    ):
        return None
    unmet = "the reviewer has not confirmed the completion condition: " + one_line(
        active_plan.plan.completion, 600
    )
    if active_plan.done >= run.pipeline.max_scopes:
        detail = f"after {count(active_plan.done, 'scope')} {unmet}"
        return Stop(
            reason="scope_limit", detail=detail, remedy=f"--max-scopes {active_plan.done * 2}"
        )
    if run.failures.idle_scopes >= MAX_IDLE_SCOPES:
        detail = f"the coder has changed nothing in {MAX_IDLE_SCOPES} scopes, yet {unmet}"
        return Stop(reason="stuck", detail=detail, remedy='--message "YOUR DECISION"')
    return None


def _empty_plan(run: Run) -> Stop | None:
    if not guards.plan_changed_nothing(run) or run.kind not in ("review", "clean_check", "git"):
        return None
    detail = "every scope is done, and the branch is no different from the base"
    return Stop(reason="no_change", detail=detail, remedy="--from implement")


def _merged(run: Run) -> Stop | None:
    if not guards.already_merged(run) or run.kind not in ("gate", "review", "clean_check", "git"):
        return None
    detail = f"{run.created.base_branch} has all of this change already"
    return Stop(reason="no_change", detail=detail, remedy='--message "WHAT MORE TO DO"')


def _nothing_merged(run: Run) -> Stop | None:
    progress, integration = run.progress, run.progress.integration
    if integration is None or progress.has_pending_merges or progress.additions:
        return None
    left_out = integration.with_status("left_out")
    detail = f"{run.created.base_branch} has the work of every member already"
    if left_out:
        reasons = (f"{member.name}: {member.reason}" for member in left_out[:MAX_SHOWN])
        detail = "\n".join(["no member can be merged", *reasons])
    return Stop(reason="nothing_merged", detail=detail)


def _protected(run: Run) -> Stop | None:
    if not guards.touched_protected(run):
        return None
    paths = run.progress.violations
    return Stop(
        reason="protected_path",
        detail=f"the coder changed {listing(paths)}, which `protect` forbids. "
        f"Resume to have that undone, or accept it with {_allow(paths)}",
    )


def _allow(paths: Sequence[str]) -> str:
    return " ".join(f"--allow={shlex.quote(path)}" for path in paths[:MAX_SHOWN])


def withheld_work(withheld: Withheld, workspace: object) -> Stop:
    """Return the stop for work that stays out of the user's repository."""
    detail = f"the work is kept only in {workspace}. {withheld.problem}\nFix it there and resume"
    if not withheld.paths:
        return Stop(reason="git_failed", detail=detail)
    return Stop(
        reason="unsafe_commit", detail=f"{detail}, or accept it with {_allow(withheld.paths)}"
    )


def _refused_commit(run: Run) -> Stop | None:
    if not guards.out_of_commit_fixes(run):
        return None
    if run.progress.withheld:
        return withheld_work(run.progress.withheld, run.created.worktree)
    return Stop(
        reason="git_failed",
        detail="the commit keeps being refused. The work is kept, uncommitted, in the "
        f"workspace. The refusal:\n{run.progress.refusal}",
    )


def _red_gate(run: Run) -> Stop | None:
    gate, result = run.state, run.progress.gate(run.state)
    if gate not in run.pipeline.checks or result is None or result.passed:
        return None
    if run.progress.needs_baseline(gate):
        return None
    repairs = max(run.failures.red_gates.get(gate, 0) - 1, 0)
    detail = result.failure + (f" after {count(repairs, 'repair')}" if repairs else "")
    if run.progress.baselines.get(gate) is False and not result.scope:
        detail += "; it is already red on the base commit"
    if run.kind == "clean_check" and not run.pipeline.is_integration:
        detail += ", in a fresh checkout. The workspace passes."
    if result.differences:
        detail += (
            f"\nOnly the workspace has {listing(result.differences)}. Commit what is needed, or "
            "add it to `setup` or `copy`."
        )
    if result.advice:
        detail += f"\n{result.advice}"
    if result.scope:
        detail += "\nIf that command is itself wrong, correct the plan, and " + (
            "resume with --from plan"
            if run.pipeline.names("plan")
            else f"run it again with --base-branch {shlex.quote(run.created.branch)}"
        )
    remedy = "" if run.pipeline.repairs else _ASK_FOR_REPAIR
    return Stop(reason="gate_failed", detail=detail, remedy=remedy)


def _budget(run: Run) -> Stop | None:
    """Stop only before an agent, so that a run that has paid for its last review can finish."""
    if run.kind not in (*CODER_KINDS, *READER_KINDS):
        return None
    budget, cost, tokens = run.pipeline.budget, run.usage.cost_usd or 0, run.usage.tokens or 0
    if budget.usd is not None and cost >= budget.usd:
        detail = f"{run.cost} is spent, of a budget of {dollars(budget.usd)}"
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
