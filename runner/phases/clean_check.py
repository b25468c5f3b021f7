"""`clean_check`: setup and every gate, in a fresh checkout of the final commit."""

import os

from loopd.runner.base import fresh_checkout, gate_commands
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.fresh_checkout import PhaseCommand
from loopd.runner.base.gate_commands import GateCommand
from loopd.runner.git.paths import printable
from loopd.runner.phases import check_result
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepInterrupted
from loopd.statemachine.results import Gated
from loopd.statemachine.states import PREPARE
from loopd.workspace import folder_comparison
from loopd.workspace.checkout import submodules
from loopd.workspace.steps import Exit, Job


def build(context: Context) -> Launch:
    progress = context.run.progress
    digest = inputs(context, progress.tree)
    intent = context.intent().replace(fingerprint=digest)
    if digest in progress.check_notes.green_clean_checks or not _setup_and_gates(context):
        return Launch(intent)
    return Launch(intent, job(context, progress.head))


def conclude(context: Context, exit: Exit) -> StepEnded:
    run = context.run
    assert run.step is not None and run.step.fingerprint is not None
    digest = run.step.fingerprint
    earlier = run.progress.check_notes.green_clean_checks.get(digest)
    if earlier:
        return PhaseCompleted(result=earlier.replace(reused=True))
    if not _setup_and_gates(context):
        return PhaseCompleted(result=Gated(tree=run.progress.tree, passed=True, inputs=digest))
    if exit.interrupted:
        return StepInterrupted()
    found = result(context, run.progress.head, exit)
    clone_failed = len(exit.codes) == 1 and _changed_submodules(context, run.progress.head)
    if not (found.passed or clone_failed or run.pipeline.is_integration):
        found = found.replace(differences=_differences(context, found.tail))
    return check_result.event(context, found)


def job(context: Context, commit: str) -> Job:
    """Make a fresh checkout of the commit, and return the job that checks it."""
    fresh_checkout.make(context, commit, empty_submodules=_changed_submodules(context, commit))
    return fresh_checkout.job(context, commands(context, commit))


def result(context: Context, commit: str, exit: Exit) -> Gated:
    """Return how that job has ended."""
    step = context.run.step
    assert step is not None and step.fingerprint is not None
    ran = [each.command for each in commands(context, commit)]
    return check_result.of(context, ran, exit).replace(inputs=step.fingerprint)


def inputs(context: Context, tree: str) -> str:
    """Return a digest of all that the check of this tree depends on."""
    return fresh_checkout.inputs(context, tree, _setup_and_gates(context))


def commands(context: Context, commit: str) -> list[PhaseCommand]:
    """Return the commands of setup and the gates, after one that clones any changed submodules."""
    paths = _changed_submodules(context, commit)
    if not paths:
        return _setup_and_gates(context)
    top = os.path.relpath(".", context.config.workdir or ".")
    clone = GateCommand(
        ["git", "-C", top, "submodule", "update", "--init", "--recursive", "--", *paths]
    )
    return [PhaseCommand(PREPARE, clone), *_setup_and_gates(context)]


def _changed_submodules(context: Context, commit: str) -> list[str]:
    """Return the submodules with a new commit or URL. Others must be able to clone them too."""
    git, run, top = context.workspace.repository_git, context.run, context.workspace.path
    now, before = (submodules.of(git, top, each) for each in (commit, run.created.base))
    return [each.path for each in now if each not in before]


def _setup_and_gates(context: Context) -> list[PhaseCommand]:
    """Return their commands, with those of a plan's Verification."""
    gates = [
        PhaseCommand(gate, command)
        for gate in context.run.pipeline.names("gate")
        for command in gate_commands.of_gate(context, gate)
    ]
    return [*fresh_checkout.setup_commands(context), *gates]


def _differences(context: Context, output: str) -> tuple[str, ...]:
    """Return what the workspace has and the fresh checkout lacks, the likeliest causes first."""
    workspace = context.workspace
    if not workspace.exists:
        return ()
    found = folder_comparison.only_in_first(
        workspace.path, context.fresh_checkout, edited_after_ns=workspace.settings.saved_ns
    )
    found.sort(key=lambda path: path.rstrip("/").rpartition("/")[2].partition(".")[0] not in output)
    return printable(found[:30])
