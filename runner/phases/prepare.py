"""`prepare`: the workspace, its branch, the copied files and setup."""

import json
from pathlib import Path

from loopd.common.text import cause_first
from loopd.config.schema import argv, shown
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.gate_commands import GateCommand
from loopd.runner.git import changes, leftovers, publish_checks
from loopd.runner.git.paths import printable
from loopd.runner.phases import check_result
from loopd.statemachine import guards
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed, StepInterrupted
from loopd.statemachine.results import Prepared
from loopd.storage import run_queries
from loopd.workspace import files, output, steps
from loopd.workspace.checkout import local_files
from loopd.workspace.steps import Exit

_IGNORED_BEFORE_FILE = "ignored-before.json"


def build(context: Context) -> Launch:
    run, workspace = context.run, context.workspace
    if not run.pipeline.has_branch:
        workspace.save_ref("start", run.progress.head)  # whatever the user does to the branch
        return Launch(context.intent())
    if run.queue_entry and not run.checked_out:  # the daemon may have other tools and logins
        publish_checks.check_again(context)
    if run.checked_out:
        _reuse_workspace(context)
    else:
        _check_out(context)
    local_files.copy_in(
        workspace.git, context.local_files, context.repository.root, run.created.base
    )
    commands = [] if _is_postponed(context) else list(map(argv, context.config.setup))
    intent = context.intent().replace(slot=context.slot)
    if not commands:
        files.sync_filesystem(workspace.path)
        return Launch(intent)
    return Launch(intent, context.job(commands, fills_cache=_has_only_the_users_code(context)))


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
    # An integration's setup may fail on what the coder is to repair. The clean check judges that.
    is_tolerated = run.pipeline.is_integration and not exit.interrupted
    if exit.succeeded or is_tolerated or _is_postponed(context) or not context.config.setup:
        # Also what is ignored now, since a coder may rewrite .gitignore.
        not_setups = _ignored_before(context)
        left = [*untracked, *(path for path in status.ignored if path not in not_setups)]
        leftovers.save(context, left)
        workspace.settings.save()
        slot = run.step.slot if run.step else None
        result = Prepared(leftovers=printable(left), rewritten=printable(rewritten), slot=slot)
        if run.progress.draft and run.progress.conflict and not run.checked_out:
            _add_draft(context, run.progress.draft)  # setup would have failed on its marks
            files.sync_filesystem(workspace.path)
        return PhaseCompleted(result=result.replace(postponed=_is_postponed(context)))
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
    return StepFailed(stop=Stop(reason="setup_failed", detail=cause_first(detail.strip())))


def _check_out(context: Context) -> None:
    """Make the workspace. One that is there already has not passed setup, so it is not reused."""
    workspace, progress = context.workspace, context.run.progress
    changes.retire_workspace(context)
    context.branch.create(progress.head)
    workspace.create(progress.head, context.branch.name, context.config.remote)
    if progress.draft and not progress.conflict:
        _add_draft(context, progress.draft)
    if not context.branch.is_at(progress.head):
        changes.take(context)


def _add_draft(context: Context, draft: str) -> None:
    # It stays in the index, which tells it from what setup leaves.
    context.workspace.git("read-tree", "--reset", "-u", draft)
    context.workspace.set_merge_head(context.run.progress.merge_head)


def _has_only_the_users_code(context: Context) -> bool:
    """Return whether nothing in the workspace is an agent's, so that setup may fill the cache."""
    run = context.run
    if not context.sandbox.is_on or run.checked_out or run.progress.newest != run.created.base:
        return False
    base_branch = run.created.base_branch.removeprefix(f"{context.config.remote}/")
    has_parents = bool(run.queue_entry and run.queue_entry.parents)
    return not (has_parents or base_branch in run_queries.branches(context.home, run.created.repo))


def _is_postponed(context: Context) -> bool:
    """Return whether setup waits until it is needed, which in an integration it may never be."""
    run = context.run
    return run.pipeline.is_integration and not (run.checked_out or run.progress.draft)


def _reuse_workspace(context: Context) -> None:
    """Get ready to run setup again, in a way that tells what it makes from what is there."""
    workspace = context.workspace
    workspace.settings.restore()
    workspace.git("add", "--all")
    if _has_changed_sandbox(context):  # what setup has made may point into the other home folder
        made = (path for path in leftovers.of_last_setup(context) if not _is_copied(context, path))
        workspace.set_aside(made, context.aside)
    others = set(workspace.status().ignored) - set(leftovers.of_setup(context))
    (context.step_folder / _IGNORED_BEFORE_FILE).write_text(json.dumps(sorted(others)))


def _has_changed_sandbox(context: Context) -> bool:
    last = context.run.last_setup
    kind = steps.sandbox_kind(context.home.step(context.run.id, last.step)) if last else None
    return kind not in (None, context.config.sandbox.kind)


def _is_copied(context: Context, path: str) -> bool:
    return any(Path(path).is_relative_to(each) for each in context.local_files)


def _ignored_before(context: Context) -> set[str]:
    path = context.step_folder / _IGNORED_BEFORE_FILE
    return set(json.loads(path.read_bytes())) if path.exists() else set()
