"""The fold's part for plans: a proposal, its acceptance, and the step from scope to scope."""

from loopd.statemachine.events import ScopeCompleted
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.progress import Progress, Stage
from loopd.statemachine.results import Proposal, Reviewed
from loopd.statemachine.states import PLAN_REVIEW

# The reviewer's name on a round of format errors.
FORMAT_CHECK = "loopd"


def proposed(progress: Progress, proposal: Proposal, response: str) -> Progress:
    """Apply a proposal. One in the wrong format is rejected at once, which spends a round."""
    progress = progress.answered(response).replace(
        proposal=proposal,
        judged={phase: tree for phase, tree in progress.judged.items() if phase != PLAN_REVIEW},
    )
    if proposal.errors is None:
        return progress
    review = Reviewed(
        tree=progress.tree, head=progress.head, verdict=proposal.errors, reviewer=FORMAT_CHECK
    )
    return progress.reviewed(PLAN_REVIEW, review)


def withdrawn(progress: Progress) -> Progress:
    """Drop a split, since the coder has done its scope after all. Its rounds do not count."""
    about_split = tuple(round for round in progress.rounds if round.phase == PLAN_REVIEW)
    return progress.replace(
        proposal=None,
        stages=(*progress.stages, Stage(rounds=about_split)),
        rounds=tuple(round for round in progress.rounds if round.phase != PLAN_REVIEW),
        rounds_before_resume=0,
    )


def accepted(progress: Progress, plan: Plan, pipeline: Pipeline) -> Progress:
    """Apply an accepted plan or split. Work done before a split belongs to its first part."""
    if progress.active_plan:
        active_plan = progress.active_plan.split(plan)
    else:
        active_plan = ActivePlan(plan=plan, base=progress.head, base_tree=progress.tree)
    progress = _with_stage_closed(progress, Stage(rounds=progress.rounds)).replace(
        active_plan=active_plan, gates={}
    )
    # With no coder to come, only the planner can act on a message that came with an edit.
    new_guidance = pipeline.product == "plan" and progress.has_new_guidance
    return reopened(progress) if new_guidance else progress


def reopened(progress: Progress) -> Progress:
    """Start planning again, from the plan that was accepted."""
    if progress.active_plan is None:
        return progress
    proposal = Proposal(text=progress.active_plan.plan.text, plan=progress.active_plan.plan)
    return _with_stage_closed(progress, Stage(rounds=progress.rounds)).replace(
        active_plan=None, proposal=proposal
    )


def advanced(progress: Progress, event: ScopeCompleted, pipeline: Pipeline) -> Progress:
    """Go to the next scope. After the last, the gates stay green and each review is pending."""
    assert progress.active_plan is not None
    stage = Stage(
        rounds=progress.rounds,
        scope=progress.scope,
        head=progress.head,
        summary="\n\n".join(filter(None, progress.summaries.values())),
    )
    active_plan = progress.active_plan.replace(
        done=progress.active_plan.done + 1,
        fulfilled=event.fulfilled,
        base=progress.head,
        base_tree=progress.tree,
    )
    progress = _with_stage_closed(progress, stage).replace(active_plan=active_plan)
    if active_plan.closing:
        return progress.replace(finished=tuple(pipeline.per_scope))
    return progress.replace(gates={})


def _with_stage_closed(progress: Progress, stage: Stage) -> Progress:
    return progress.replace(
        stages=(*progress.stages, stage),
        proposal=None,
        unfinished_phase=None,
        finished=(),
        summaries={},
        rounds_before_rework=None,
        rounds=(),
        rounds_before_resume=0,
        judged={},
        settled=progress.head,
    )
