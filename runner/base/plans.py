"""Reads plans from users and agents, and says when a plan is accepted or a scope is complete."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from loopd.common.errors import InputError
from loopd.runner.base import examples, plan_text
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.statemachine import events, findings
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Event
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.plans import checklists
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.plans.parser import MAX_PROBLEMS, InvalidPlan, Problem, parse_plan
from loopd.statemachine.results import Proposal
from loopd.statemachine.run import Run
from loopd.statemachine.states import NEXT_SCOPE, PLAN, PLAN_REVIEW
from loopd.statemachine.verdict import Finding, Verdict
from loopd.workspace import files, textfile

_NO_PLAN = "this is not a plan: it has no `## Execution Shape`. Write it in the plan format"
_COPY = "this is copied from the example. Write a plan for the task, in the plan format"
_NO_SPLIT = "a split needs `executionShape: multi_scope` and at least two scopes"
_NO_JUDGE = (
    "a recurring scope ends when a reviewer confirms its completion condition, and this run has "
    "no review phase. Use `multi_scope`, or add `review` to `phases`"
)


def of_task(task: str, source: str) -> Plan | None:
    """Return the task as a plan, if it is written as one."""
    try:
        return parse_plan(task, warnings=[])
    except InvalidPlan as error:
        advice = "Correct that, or add --plan to have the planner do it."
        raise InputError(f"{source} is not a valid plan:\n{error}\n{advice}") from None


def has_commands(task: str) -> bool:
    """Return whether a task is a plan with commands, which would run as they are written."""
    try:
        plan = parse_plan(task, warnings=[])
    except InvalidPlan:  # only a planner gets such a text
        return False
    return bool(plan and any(scope.commands for scope in plan.scopes))


def task_warnings(task: str, source: str) -> list[str]:
    """Return warnings about a task that will run as it is written, without the planner."""
    problems: list[Problem] = []
    if parse_plan(task, problems):
        return [f"{source}, line {line}: {message}" for line, message in problems[:MAX_PROBLEMS]]
    boxes = checklists.open_boxes_if_long(task)
    if not boxes:
        return []
    return [
        f"{source} is a checklist of {boxes:,} open items, and one coder gets them all as a single "
        "scope. To have them split into scopes, add --plan, or `plan: true` in a batch."
    ]


def require_a_judge(plan: Plan, pipeline: Pipeline) -> None:
    """Refuse a recurring plan if no reviewer could say when it is complete."""
    if plan.recurs and pipeline.product == "branch" and not judge_of_completion(pipeline):
        raise InputError(f"{_NO_JUDGE}.")


def judge_of_completion(pipeline: Pipeline) -> str | None:
    """Return the review that says when a recurring scope ends: `review`, or else the first."""
    reviews = [name for name in pipeline.names("review") if name in pipeline.per_scope]
    return "review" if "review" in reviews else next(iter(reviews), None)


def propose(context: Context, text: str) -> Proposal:
    """Parse an agent's plan or split, and save it where the user can read and edit it."""
    # Saved as it will be read back, or it would look like the user's edit, which needs no review.
    text = textfile.normalized(f"{text.strip()}\n")
    files.write(context.step_folder / "plan.md", text)
    files.sync(files.write(draft_path(context), text))
    proposal = Proposal(text=text, digest=_digest(text))
    try:
        return proposal.replace(plan=_parse_for_run(context.run, text))
    except InvalidPlan as error:
        wrong = (Finding(file="plan.md", line=p.line, issue=p.message) for p in error.problems)
        verdict = Verdict(
            verdict="CHANGES_REQUESTED", summary="The format is wrong.", blocking=tuple(wrong)
        ).masked(context.secrets)
        return proposal.replace(
            errors=findings.numbered(verdict, context.run.progress, PLAN_REVIEW)
        )


def draft_path(context: Context) -> Path:
    """Return the file in which the user can edit the proposed plan or split."""
    plan = context.home.plan(context.run.id)
    return plan.with_name("split.md") if context.run.progress.active_plan else plan


def restore_draft(context: Context) -> None:
    """Write the proposal's file if it is missing: in a fork, or once the user deleted an edit."""
    proposal, path = context.run.progress.proposal, draft_path(context)
    if context.run.state in (PLAN, PLAN_REVIEW) and proposal and not path.exists():
        text = plan_text.unmasked(context, proposal.text)
        if _digest(text) == proposal.digest:
            files.sync(files.write(path, text))


def save_edit(context: Context, event: events.PlanAccepted) -> events.PlanAccepted:
    """Keep a copy of the plan that the user has edited, and return the event that names it."""
    copy = files.write(context.run_folder / f"plan-edited-{context.run.seq:05}.md", event.plan.text)
    files.sync(copy)
    return event.replace(artifacts={copy.name: files.sha256(copy)})


def milestone(context: Context) -> Event | None:
    """Return the event for when a scope is finished, or a proposal is approved or edited."""
    run, progress = context.run, context.run.progress
    scope = progress.scope
    if run.state == NEXT_SCOPE and progress.active_plan and scope:
        verdict = progress.verdict(judge_of_completion(run.pipeline) or "")
        fulfilled = progress.active_plan.plan.recurs and verdict is not None and verdict.complete
        return events.ScopeCompleted(label=scope.label, title=scope.title, fulfilled=fulfilled)
    if run.state not in (PLAN, PLAN_REVIEW) or progress.proposal is None:
        return None
    edited = _event_for_edit(context, progress.proposal)
    if edited:
        return edited
    if run.state == PLAN_REVIEW and progress.is_approved(run.state) and progress.proposal.plan:
        return events.PlanAccepted(plan=progress.proposal.plan)
    return None


def ask_user(context: Context, observer: Observer, give_up: Callable[[], bool]) -> Event | None:
    """Show the plan until the user accepts it, as it is or edited, or pauses the run."""
    while True:
        restore_draft(context)
        event = milestone(context)
        plan = event.plan if isinstance(event, events.PlanAccepted) else None
        problem = event.stop.detail if isinstance(event, events.RunBlocked) else None
        match observer.ask_about_plan(draft_path(context), plan, problem, give_up):
            case "accept" if milestone(context) == event:  # or it was edited while we asked
                if isinstance(event, events.PlanAccepted) and event.edited:
                    return save_edit(context, event)
                return event
            case "pause":
                return events.RunPaused()
            case None:
                return None


def _event_for_edit(context: Context, proposal: Proposal) -> Event | None:
    """Return the event for the user's edit of the proposal, if any. It needs no review."""
    path = draft_path(context)
    if not path.exists():
        return None
    try:
        text = textfile.read(path, "plan")
        # A plan that was accepted and is now reopened has no digest.
        reopened = not proposal.digest and text == plan_text.unmasked(context, proposal.text)
        if reopened or _digest(text) == proposal.digest:
            return None
        plan = _parse_for_run(context.run, text)
    except (InvalidPlan, InputError) as error:
        detail = f"{path} was edited, and is not valid:\n{error}\nCorrect it, or delete it."
        return events.RunBlocked(stop=Stop(reason="plan_invalid", detail=detail))
    return events.PlanAccepted(plan=plan, edited=True)


def _parse_for_run(run: Run, text: str) -> Plan:
    """Parse a plan or a split, and raise `InvalidPlan` if this run cannot follow it."""
    plan = parse_plan(text)
    if plan is None:
        raise InvalidPlan(Problem(1, _COPY if examples.is_copy(text) else _NO_PLAN))
    copied = examples.copied_scopes(plan)
    if copied:
        raise InvalidPlan(*copied)
    if run.progress.active_plan and (plan.shape != "multi_scope" or len(plan.scopes) < 2):
        raise InvalidPlan(Problem(1, _NO_SPLIT))
    try:
        require_a_judge(plan, run.pipeline)
    except InputError:
        raise InvalidPlan(Problem(1, _NO_JUDGE)) from None
    return plan


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
