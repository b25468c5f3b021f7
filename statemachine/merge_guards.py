"""The conditions under which a run merges, bisects, or leaves a member out."""

from loopd.common.text import count, listing, one_line
from loopd.statemachine import guards
from loopd.statemachine.events import Event
from loopd.statemachine.run import Run


def must_merge(run: Run, phase: str) -> bool:
    """Something is to be merged into the branch, or to be taken off it."""
    progress, integration = run.progress, run.progress.integration
    if why_suspects_do_not_fit(run):
        return True
    if progress.conflict or progress.withheld:
        return False
    if progress.merging or progress.to_merge:
        return True
    if integration is None:
        return progress.wants_update
    if integration.repair:
        return integration.repair.rewind_to is not None
    coder_is_next = progress.draft or progress.unfinished_phase or progress.refusal
    return not coder_is_next and progress.has_pending_merges


def must_bisect(run: Run, phase: str) -> bool:
    """An integration's tip is red, and it is not known yet what to repair."""
    integration = run.progress.integration
    is_red = any(map(run.progress.is_red, run.pipeline.checks))
    return integration is not None and integration.repair is None and is_red


def gives_up(run: Run, event: Event) -> bool:
    """An integration leaves members out, where any other run would block."""
    return why_suspects_do_not_fit(run) is not None


def suspects(run: Run, *, with_unreviewed: bool = False) -> list[str]:
    """Return the members that the coder is working for, if they can be taken off the branch.

    `with_unreviewed` also counts those that only wait for a reviewer.
    """
    progress, integration = run.progress, run.progress.integration
    if integration is None:
        return []
    if progress.merging:
        member = progress.merging.member
        return [member] if member and not progress.merging.permanent else []
    removable = progress.removable_additions
    merged = {each.member for each in removable if each.merged}
    if integration.repair and (integration.repair.member or integration.repair.base_is_red):
        wanted = [integration.repair.member]
    elif with_unreviewed or integration.denial or _is_rejected(run):
        wanted = [each.member for each in removable if each in progress.unreviewed]
    else:
        wanted = []
    return list(dict.fromkeys(member for member in wanted if member and member in merged))


def why_suspects_do_not_fit(run: Run) -> str | None:
    """Return why the coder's work for the suspects has failed for good, if it has."""
    progress, integration = run.progress, run.progress.integration
    if integration is None or run.step or not suspects(run):
        return None
    if integration.denial:
        return f"it needs an agent to fit in, and {integration.denial}"
    if integration.question and not run.interactive:
        return f"the coder needs a decision: {one_line(integration.question, 600)}"
    if guards.touched_protected(run):
        return f"the coder changed {listing(progress.violations)}, which `protect` forbids"
    if guards.out_of_commit_fixes(run):
        work = "the repair"
        if progress.conflict:
            work = f"it conflicts in {listing(progress.conflict.paths)}, and the resolution"
        return f"{work} could not be committed: {one_line(progress.refusal or '', 600)}"
    if guards.may_escalate(run) and _has_budget(run):  # without one, the run would block
        return None
    return _why_red(run) or _why_rejected(run)


def _has_budget(run: Run) -> bool:
    return all(left is None or left > 0 for _unit, left in run.budget_left)


def _is_rejected(run: Run) -> bool:
    return any(not round.verdict.approved for round in run.progress.rounds[-len(_reviews(run)) :])


def _why_red(run: Run) -> str | None:
    integration, check = run.progress.integration, run.pipeline.clean_check_name or ""
    result = run.progress.gates.get(check)
    is_red = integration and integration.repair and result and not result.passed
    if not (result and is_red and guards.out_of_gate_fixes(run, check)):
        return None
    repairs = run.failures.red_gates.get(check, 1) - 1
    after = f", also after {count(repairs, 'repair')}" if repairs else ""
    return f"once it is merged, {result.failure}{after}"


def _why_rejected(run: Run) -> str | None:
    for review in _reviews(run):
        verdict = run.progress.verdict(review)
        if verdict and guards.review_exhausted(run, review):
            finding = one_line(str(verdict.blocking[0]), 600)
            return f"the reviewer keeps rejecting what was written to fit it in: {finding}"
    return None


def _reviews(run: Run) -> list[str]:
    return run.pipeline.names("review")
