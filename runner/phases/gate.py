"""`gate` and custom gates: the project's own checks, on exactly the committed tree."""

import math

from loopd.common.markdown import SECTION
from loopd.config.schema import argv, shown
from loopd.runner.base import gate_commands
from loopd.runner.base.context import Context, Launch
from loopd.runner.git import changes
from loopd.runner.phases import agent_step
from loopd.statemachine.events import BaselineChecked, PhaseCompleted, StepEnded, StepInterrupted
from loopd.statemachine.results import Gated, Receipt
from loopd.workspace import copies, files, output
from loopd.workspace.steps import Exit, Job


def build(context: Context) -> Launch:
    run, worktree = context.run, context.worktree
    if run.progress.needs_baseline(run.state):
        return _build_baseline(context, list(map(argv, context.config.gate_commands(run.state))))
    worktree.drop_bytecode()
    commands = [argv(each.command) for each in gate_commands.of_gate(context, run.state)]
    job = Job(commands, str(worktree.path / (context.config.workdir or "")), context.config.timeout)
    return Launch(context.intent(), job if commands else None)


def conclude(context: Context, exit: Exit) -> StepEnded:
    run = context.run
    if run.step and run.step.baseline:
        return _conclude_baseline(context, exit)
    commands = gate_commands.of_gate(context, run.state)
    if not commands:
        return PhaseCompleted(result=Gated(tree=run.progress.tree, passed=True))
    rewritten: tuple[str, ...] = ()
    if not changes.is_untouched(context):
        rewritten = changes.undo_changes(context, exit, exit.ended_ns or math.inf)
    if exit.interrupted:
        return StepInterrupted()
    tail = "" if exit.succeeded else output.excerpt(context.step_folder)
    return PhaseCompleted(
        result=Gated(
            tree=run.progress.tree,
            passed=exit.succeeded,
            receipts=tuple(
                Receipt(command=shown(each.command), exit_code=code, seconds=seconds)
                for each, code, seconds in zip(commands, exit.codes, exit.times, strict=False)
            ),
            scope=None if exit.succeeded else commands[: len(exit.codes) or 1][-1].scope,
            timed_out=exit.ended == "timeout",
            tail=agent_step.clip(context, tail, SECTION // 2),
            log=f"{context.step_folder.relative_to(context.run_folder)}/stdout.*.log",
            rewritten=rewritten[:100],
        )
    )


def _build_baseline(context: Context, gate: list[list[str]]) -> Launch:
    """Return the step that tries a red gate on the base, to learn whether the change broke it.

    It has a folder of its own: what the base builds could make the worktree's gate pass.
    """
    config, folder = context.config, context.step_folder / "base"
    copies.throwaway_repository(
        context.worktree.repository_git, context.worktree.common_dir, folder
    )
    copies.copy_in(config.copy_, context.repository.root, folder)
    check_out = ["git", "checkout", "--quiet", "--force", "--detach", context.run.created.base]
    job = Job([check_out, *map(argv, config.setup), *gate], str(folder), config.timeout)
    return Launch(context.intent().replace(baseline=True), job)


def _conclude_baseline(context: Context, exit: Exit) -> StepEnded:
    files.remove(context.step_folder / "base")
    if exit.interrupted:
        return StepInterrupted()
    reached_the_gate = len(exit.codes) > 1 + len(context.config.setup)
    return BaselineChecked(passed=exit.succeeded if reached_the_gate else None)
