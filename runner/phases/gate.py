"""`gate` and custom gates: the project's own checks, on exactly the committed tree."""

from loopd.config.schema import argv
from loopd.runner.base import fresh_checkout, gate_commands, shared_bases
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.fresh_checkout import PhaseCommand
from loopd.runner.base.gate_commands import GateCommand
from loopd.runner.git import built_files, gate_output
from loopd.runner.phases import check_result
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepInterrupted
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.results import Gated
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    run = context.run
    if run.progress.needs_baseline(run.state):
        return _build_baseline(context)
    commands = [argv(each.command) for each in gate_commands.of_gate(context, run.state)]
    if not commands:
        return Launch(context.intent())
    context.workspace.drop_bytecode()
    built_files.backdate_new_binaries(context)
    return Launch(context.intent(), context.job(commands))


def conclude(context: Context, exit: Exit) -> StepEnded:
    run = context.run
    if run.step and run.step.baseline:
        return _conclude_baseline(context, exit)
    commands = gate_commands.of_gate(context, run.state)
    if not commands:
        return PhaseCompleted(result=Gated(tree=run.progress.tree, passed=True))
    status = context.workspace.status()
    changed = gate_output.take_changes(context, exit, status)
    if changed:
        return changed
    undone = gate_output.undo(context, exit, status)
    if exit.interrupted:
        return StepInterrupted()
    result = check_result.of(context, commands, exit)
    return check_result.event(
        context, result.replace(rewritten=undone.rewritten[:100], made=undone.made)
    )


def _build_baseline(context: Context) -> Launch:
    """Return the step that tries a red gate on the base, to learn whether the change broke it.

    It has a checkout of its own: what the base builds could make the workspace's gate pass.
    """
    phase, base = context.run.state, context.run.created.base
    intent = shared_bases.intent(context, base, [phase], context.run.progress.gates[phase])
    if intent.shared_base:
        return Launch(intent)
    gate = [PhaseCommand(phase, GateCommand(each)) for each in context.config.gate_commands(phase)]
    fresh_checkout.make(context, base)
    job = fresh_checkout.job(context, [*fresh_checkout.setup_commands(context), *gate])
    return Launch(intent, job)


def _conclude_baseline(context: Context, exit: Exit) -> StepEnded:
    shared = context.run.step and context.run.step.shared_base
    if shared:
        red = shared.red.get(context.run.state)
        return BaselineChecked(passed=red is None, failure=red)
    if exit.interrupted:
        return StepInterrupted()
    reached_the_gate = len(exit.codes) > len(context.config.setup)
    if exit.succeeded or not reached_the_gate:
        return BaselineChecked(passed=True if reached_the_gate else None)
    commands = [*context.config.setup, *context.config.gate_commands(context.run.state)]
    failure = check_result.of(context, list(map(GateCommand, commands)), exit)
    return BaselineChecked(
        passed=False, failure=failure.replace(tree=context.run.created.base_tree)
    )
