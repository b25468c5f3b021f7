"""`bisect`: setup and the gates on an earlier commit of an integration whose tip is red."""

from loopd.runner.base.context import Context, Launch
from loopd.runner.phases import clean_check
from loopd.statemachine import bisection
from loopd.statemachine.events import StepEnded, StepInterrupted
from loopd.statemachine.events.merges import CommitProbed
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    point = bisection.next_move(context.run)
    assert isinstance(point, bisection.Point)
    digest = clean_check.inputs(context, point.tree)
    intent = context.intent().replace(probes=point.commit, fingerprint=digest)
    return Launch(intent, clean_check.job(context, point.commit))


def conclude(context: Context, exit: Exit) -> StepEnded:
    step = context.run.step
    assert step is not None and step.probes is not None
    if exit.interrupted:
        return StepInterrupted()
    result = clean_check.result(context, step.probes, exit)
    return CommitProbed(result=result.replace(tree=context.git.tree_of(step.probes)))
