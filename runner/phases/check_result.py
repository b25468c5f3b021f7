"""What the gates, the clean check and a repeated setup share: reading how their commands ended."""

from collections.abc import Sequence

from loopd.common.markdown import SECTION
from loopd.config.schema import shown
from loopd.runner.base.context import Context
from loopd.runner.base.gate_commands import GateCommand
from loopd.runner.phases import agent_step
from loopd.statemachine.events import PhaseCompleted, StepEnded
from loopd.statemachine.events.checks import CheckFailedOnce
from loopd.statemachine.results import Gated, Receipt
from loopd.workspace import output
from loopd.workspace.steps import Exit


def of(context: Context, commands: Sequence[GateCommand], exit: Exit) -> Gated:
    """Return the result of the step in flight, which has run these commands."""
    tail = "" if exit.succeeded else output.excerpt(context.step_folder)
    return Gated(
        tree=context.run.progress.tree,
        passed=exit.succeeded,
        receipts=tuple(
            Receipt(command=shown(each.command), exit_code=code, seconds=seconds)
            for each, code, seconds in zip(commands, exit.codes, exit.times, strict=False)
        ),
        scope=None if exit.succeeded else commands[: len(exit.codes) or 1][-1].scope,
        timed_out=exit.ended == "timeout",
        tail=agent_step.clip(context, tail, SECTION // 2),
        log=f"{context.step_folder.relative_to(context.run_folder)}/stdout.*.log",
    )


def event(context: Context, result: Gated) -> StepEnded:
    """Return the step's event. A check that is red gets a second try, unless it timed out."""
    first_failure = context.run.progress.first_failure(context.run.state)
    if result.passed or result.timed_out or first_failure:
        return PhaseCompleted(result=result.replace(flaky=result.passed and bool(first_failure)))
    return CheckFailedOnce(result=result)
