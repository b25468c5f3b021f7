"""`clean_check`: setup and every gate, in a fresh checkout of the final commit."""

import hashlib
import json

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
from loopd.workspace.checkout import local_files
from loopd.workspace.steps import Exit

_SUBMODULES_FILE = "submodules.json"


def build(context: Context) -> Launch:
    progress, digest = context.run.progress, inputs(context)
    intent = context.intent().replace(fingerprint=digest)
    if digest in progress.check_notes.green_clean_checks or not _project_commands(context):
        return Launch(intent)
    empty = fresh_checkout.make(context, progress.head)
    changed = (
        context.workspace.repository_git.changed_paths(context.run.created.base, progress.head)
        if empty
        else []
    )
    # The user has no copy of a submodule that the change adds or moves, so its URL must have it.
    to_clone = sorted(set(empty) & set(changed))
    if to_clone:
        (context.step_folder / _SUBMODULES_FILE).write_text(json.dumps(to_clone))
    return Launch(intent, fresh_checkout.job(context, commands(context)))


def conclude(context: Context, exit: Exit) -> StepEnded:
    run = context.run
    assert run.step is not None and run.step.fingerprint is not None
    digest = run.step.fingerprint
    earlier = run.progress.check_notes.green_clean_checks.get(digest)
    if earlier:
        return PhaseCompleted(result=earlier.replace(reused=True))
    if not _project_commands(context):
        return PhaseCompleted(result=Gated(tree=run.progress.tree, passed=True, inputs=digest))
    if exit.interrupted:
        return StepInterrupted()
    result = check_result.of(context, [each.command for each in commands(context)], exit)
    result = result.replace(inputs=digest)
    if not result.passed:
        result = result.replace(differences=_differences(context, result.tail))
    return check_result.event(context, result)


def inputs(context: Context) -> str:
    """Return a digest of all that the result depends on: the tree, commands and `copy` files."""
    copied = local_files.digest(context.copied, context.repository.root)
    parts = [context.run.progress.tree, _project_commands(context), context.config.workdir, copied]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def commands(context: Context) -> list[PhaseCommand]:
    """Return the commands of the step in flight, or of the one that is being built."""
    path = context.step_folder / _SUBMODULES_FILE
    if not path.exists():
        return _project_commands(context)
    top = str(context.fresh_checkout)
    clone = ["git", "-C", top, "submodule", "update", "--init", "--recursive", "--"]
    command = GateCommand([*clone, *json.loads(path.read_bytes())])
    return [PhaseCommand(PREPARE, command), *_project_commands(context)]


def _project_commands(context: Context) -> list[PhaseCommand]:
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
