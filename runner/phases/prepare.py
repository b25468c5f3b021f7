"""`prepare`: the workspace, its branch, the copied files and setup."""

import json
import shutil
from contextlib import suppress

from loopd.config.schema import argv, shown
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.gate_commands import GateCommand
from loopd.runner.git import changes, leftovers, publish
from loopd.runner.git.paths import printable
from loopd.runner.phases import check_result
from loopd.statemachine import guards
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed, StepInterrupted, Stop
from loopd.statemachine.results import Prepared
from loopd.workspace import files, output
from loopd.workspace.checkout import local_files
from loopd.workspace.git import GitError
from loopd.workspace.steps import Exit

_IGNORED_BEFORE_FILE = "ignored-before.json"


def build(context: Context) -> Launch:
    run, workspace = context.run, context.workspace
    if not run.pipeline.has_branch:
        workspace.save_ref("start", run.progress.head)  # whatever the user does to the branch
        return Launch(context.intent())
    if run.queue_entry and not run.checked_out:  # the daemon may have other tools and logins
        publish.check_again(context)
    if run.checked_out:
        _reuse_workspace(context)
    else:
        _check_out(context)
    local_files.copy_in(
        workspace.git, context.local_files, context.repository.root, run.created.base
    )
    commands = list(map(argv, context.config.setup))
    intent = context.intent().replace(slot=context.slot)
    if not commands:
        files.sync_filesystem(workspace.path)
    return Launch(intent, context.job(commands) if commands else None)


def conclude(context: Context, exit: Exit) -> StepEnded:
    run, workspace = context.run, context.workspace
    if not run.pipeline.has_branch:
        return PhaseCompleted(result=Prepared())
    status = workspace.status()
    options = ("--name-only", "--no-renames", "--ignore-submodules")
    rewritten = workspace.git.paths("diff", *options) if status.changed else []
    if rewritten:
        workspace.set_aside(rewritten, context.aside)
        workspace.git("checkout-index", "--all", "--force", "--index")
        files.sync_filesystem(workspace.path)
        status = workspace.status()  # a .gitignore may have come back
    untracked = workspace.untracked(status)
    if exit.succeeded or not context.config.setup:
        # Also what is ignored now, since a coder may rewrite .gitignore.
        not_setups = _ignored_before(context)
        left = [*untracked, *(path for path in status.ignored if path not in not_setups)]
        leftovers.save(context, left)
        workspace.settings.save()
        slot = run.step.slot if run.step else None
        result = Prepared(leftovers=printable(left), rewritten=printable(rewritten), slot=slot)
        return PhaseCompleted(result=result)
    if run.checked_out:  # or they would be taken for the user's edits
        workspace.set_aside(untracked, context.aside)
    if exit.interrupted:
        return StepInterrupted()
    if guards.coder_may_repair_setup(run):
        failure = check_result.of(context, list(map(GateCommand, context.config.setup)), exit)
        return PhaseCompleted(result=Prepared(failure=failure))
    command = shown(context.config.setup[len(exit.codes) - 1])
    how = "timed out" if exit.ended == "timeout" else f"failed with exit code {exit.code}"
    detail = f"`{command}` {how}\n{output.excerpt(context.step_folder, head=0, tail=15)}"
    return StepFailed(stop=Stop(reason="setup_failed", detail=detail.strip()))


def _check_out(context: Context) -> None:
    """Make the workspace. One that is there already has not passed setup, so it is not reused."""
    workspace, progress = context.workspace, context.run.progress
    if context.run.steps and workspace.path.exists():  # the user may have worked in it
        with suppress(GitError):
            _import_commits_by_hand(context)
        context.run_folder.mkdir(exist_ok=True)
        shutil.move(workspace.path, context.run_folder / f"workspace-{context.run.seq}")
    context.branch.create(progress.head)
    workspace.create(progress.head, context.branch.name, context.config.remote)
    if progress.draft:
        # It stays in the index, which tells it from what setup leaves.
        workspace.git("read-tree", "--reset", "-u", progress.draft)
    if context.branch.tip() != progress.head:
        changes.take(context)


def _import_commits_by_hand(context: Context) -> None:
    """Put the commits of a workspace that is to be replaced on the branch, to be adopted later."""
    if context.workspace.exists and context.branch.tip():
        status = changes.take(context)
        if status.head != context.branch.tip():
            changes.save_work(context, status.without_changes(), by_coder=False)


def _reuse_workspace(context: Context) -> None:
    """Get ready to run setup again, in a way that tells what it makes from what is there."""
    workspace = context.workspace
    workspace.settings.restore()
    workspace.git("add", "--all")
    others = set(workspace.status().ignored) - set(leftovers.of_setup(context))
    (context.step_folder / _IGNORED_BEFORE_FILE).write_text(json.dumps(sorted(others)))


def _ignored_before(context: Context) -> set[str]:
    path = context.step_folder / _IGNORED_BEFORE_FILE
    return set(json.loads(path.read_bytes())) if path.exists() else set()
