"""The fold's part for plans: a proposal, its acceptance, and the step from scope to scope."""

from loopd.statemachine.events import ScopeCompleted
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.plans.model import Agenda, Plan
from loopd.statemachine.progress import Progress, Stage
from loopd.statemachine.results import Proposal, Reviewed
from loopd.statemachine.states import PLAN_REVIEW

# The reviewer's name on a round of format errors.
FORMAT_CHECK = "loopd"


def proposed(progress: Progress, proposal: Proposal, response: str) -> Progress:
    """A proposal in the wrong format is rejected at once, which spends a round."""
    progress = progress.answered(response).but(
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
    """The coder has done its scope after all, so the rounds about a split cost it nothing."""
    about_split = tuple(round for round in progress.rounds if round.phase == PLAN_REVIEW)
    return progress.but(
        proposal=None,
        stages=(*progress.stages, Stage(rounds=about_split)),
        rounds=tuple(round for round in progress.rounds if round.phase != PLAN_REVIEW),
        excused=0,
    )


def accepted(progress: Progress, plan: Plan, pipeline: Pipeline) -> Progress:
    """What a coder did before it proposed a split belongs to the first part."""
    if progress.agenda:
        agenda = progress.agenda.split(plan)
    else:
        agenda = Agenda(plan=plan, base=progress.head, base_tree=progress.tree)
    progress = _closed(progress, Stage(rounds=progress.rounds)).but(agenda=agenda, gates={})
    # With no coder to come, only the planner can act on a message that came with an edit.
    unheard = pipeline.product == "plan" and progress.heard < len(progress.guidance)
    return reopened(progress) if unheard else progress


def reopened(progress: Progress) -> Progress:
    """Planning starts again, from the plan that was accepted."""
    if progress.agenda is None:
        return progress
    proposal = Proposal(text=progress.agenda.plan.text, plan=progress.agenda.plan)
    return _closed(progress, Stage(rounds=progress.rounds)).but(agenda=None, proposal=proposal)


def advanced(progress: Progress, event: ScopeCompleted, pipeline: Pipeline) -> Progress:
    """After the last scope no coder is owed and the gates still stand, but each review is owed."""
    assert progress.agenda is not None
    stage = Stage(
        rounds=progress.rounds,
        scope=progress.scope,
        head=progress.head,
        summary="\n\n".join(filter(None, progress.summaries.values())),
    )
    agenda = progress.agenda.but(
        done=progress.agenda.done + 1,
        fulfilled=event.fulfilled,
        base=progress.head,
        base_tree=progress.tree,
    )
    progress = _closed(progress, stage).but(agenda=agenda)
    if agenda.closing:
        return progress.but(finished=tuple(pipeline.per_scope))
    return progress.but(gates={})


def _closed(progress: Progress, stage: Stage) -> Progress:
    return progress.but(
        stages=(*progress.stages, stage),
        proposal=None,
        pinned=None,
        finished=(),
        summaries={},
        rounds=(),
        excused=0,
        judged={},
    )
