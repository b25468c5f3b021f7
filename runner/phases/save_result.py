"""`deliver`: the end of a run that makes no branch. It saves the plan, or the review."""

import itertools
from pathlib import Path

from loopd.common.front_matter import without_front_matter
from loopd.runner.base import plan_text, plans
from loopd.runner.base.context import Context, Launch
from loopd.runner.prompts import pull_request
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed, StepInterrupted
from loopd.statemachine.results import Delivered
from loopd.workspace import files
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    return Launch(context.intent())


def conclude(context: Context, exit: Exit) -> StepEnded:
    run, active_plan = context.run, context.run.progress.active_plan
    result = Delivered(tree=run.progress.tree)
    if run.pipeline.product == "review":
        text = context.secrets.mask(pull_request.review(run))
        report = files.write(context.step_folder / "review.md", text)
        return PhaseCompleted(result=result.replace(description=str(report)))
    if active_plan is None:  # a resume has brought a message
        return StepInterrupted(detail="the plan is to be revised")
    target = Path(context.inputs.task_path or plans.draft_path(context))
    try:
        backup = _replace(target, _with_front_matter(context, active_plan.plan.text))
    except OSError as error:
        detail = f"cannot write {error.filename or target}: {error.strerror}. Fix that"
        return StepFailed(stop=Stop(reason="write_failed", detail=detail))
    return PhaseCompleted(result=result.replace(description=str(target), backup=backup))


def _with_front_matter(context: Context, plan: str) -> str:
    """Return the plan with the task's own front matter, which has the user's settings."""
    task, plan = context.inputs.task, plan_text.unmasked(context, plan)
    front = task.removesuffix(without_front_matter(task))
    return front + without_front_matter(plan) if front else plan


def _replace(target: Path, text: str) -> str | None:
    """Write a text over a file, and return the path of the file's newest backup.

    No backup is overwritten, and a crash makes no second one.
    """

    def backup(number: int) -> Path:
        suffix = f".{number}.bak" if number > 1 else ".bak"
        return target.with_name(target.name + suffix)

    count = next(n for n in itertools.count() if not backup(n + 1).exists())
    present = target.read_bytes() if target.exists() else b""
    wanted = text.encode()
    is_backed_up = count > 0 and backup(count).read_bytes() == present
    if present and present != wanted and not is_backed_up:
        count += 1
        files.replace(backup(count), present, like=target)
    if present != wanted:
        files.replace(target, wanted, like=target)
    return str(backup(count)) if count else None
