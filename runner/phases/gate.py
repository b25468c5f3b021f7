"""`gate` and custom gates: the project's own checks, on exactly the committed tree."""

from loopd.runner import agent, sections, work
from loopd.runner.config import argv, shown
from loopd.runner.context import Context, Launch
from loopd.statemachine.events import BaselineChecked, PhaseCompleted, StepEnded, StepInterrupted
from loopd.statemachine.results import Gated, Receipt
from loopd.workspace import output
from loopd.workspace.steps import Exit, Job


def build(context: Context) -> Launch:
    run, worktree = context.run, context.worktree
    commands = list(map(argv, context.config.gate_commands(run.state)))
    # The first time that a gate is red, it is also tried on the base, to say whose fault that is.
    # The switch is part of the step, so that after a crash it is undone like any gate's changes.
    if baseline := run.progress.is_red(run.state):
        commands.insert(0, ["git", "read-tree", "--reset", "-u", run.created.base])
    worktree.drop_bytecode()
    job = Job(commands, cwd=str(worktree.path), timeout=context.config.timeout)
    return Launch(context.intent().but(baseline=baseline), job)


def conclude(context: Context, exit: Exit) -> StepEnded:
    run = context.run
    baseline = run.step is not None and run.step.baseline
    rewritten = work.undo_changes(context, exit, everything=baseline or exit.ended == "lost")
    if exit.interrupted:
        return StepInterrupted()
    if baseline:
        context.worktree.drop_bytecode()
        return BaselineChecked(passed=exit.succeeded if len(exit.codes) > 1 else None)
    commands = context.config.gate_commands(run.state)
    tail = "" if exit.succeeded else output.excerpt(context.folder)
    return PhaseCompleted(
        result=Gated(
            tree=run.progress.tree,
            passed=exit.succeeded,
            receipts=tuple(
                Receipt(command=shown(command), exit_code=code, seconds=seconds)
                for command, code, seconds in zip(commands, exit.codes, exit.times, strict=False)
            ),
            timed_out=exit.ended == "timeout",
            tail=agent.clip(context, tail, sections.SECTION // 2),
            log=f"{context.folder.relative_to(context.records)}/stdout.*.log",
            rewritten=rewritten[:100],
        )
    )
