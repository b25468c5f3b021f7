"""Deals with the files that a gate writes: commits its fixes, and keeps its products out."""

import json
import os
from contextlib import suppress
from pathlib import Path

from loopd.config.schema import matching
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import changes, leftovers, screening
from loopd.runner.git.paths import named_in_journal, printable
from loopd.statemachine.events import GateChangedFiles
from loopd.workspace import files
from loopd.workspace.steps import Exit
from loopd.workspace.workspace import Status

# With this in the step's folder, a crash cannot make loopd's own commit look like the user's.
_DECISION_FILE = "gate-output.json"
# Older than any source, and still a time that a zip file can hold.
_LONG_AGO = 400_000_000


def backdate_new_binaries(context: Context) -> None:
    """Make the new binary files look old, so that a build tool makes those again that it can.

    A coder that has run the build may have left its products, and git may not ignore them.
    """
    for path in _new_binaries(context):
        with suppress(OSError):
            os.utime(path=context.workspace.path / path, times=(_LONG_AGO, _LONG_AGO))


def take_changes(context: Context, exit: Exit, status: Status) -> GateChangedFiles | None:
    """Commit what the gate has rewritten, and take what it has built out of the commits.

    Return None if there is no such thing, or if the changes are to be set aside.
    """
    decision = context.step_folder / _DECISION_FILE
    if not decision.exists():
        built, rewritten = _decide(context, exit, status)
        if not (built or rewritten):
            return None
        made = new_files(context, exit)
        files.replace(decision, json.dumps([built, rewritten, made]).encode(), like=decision)
    built, rewritten, made = json.loads(decision.read_bytes())
    workspace = context.workspace
    workspace.set_aside(made, context.aside)
    if built:
        _leave_out(context, built)
    if rewritten:
        changes.commit(context, commit_messages.for_branch(context, "Apply the gate's changes"))
    # A hook may refuse them, and changes that were not to be committed may be among them.
    workspace.restore(context.aside)
    work = changes.save_work(context, workspace.status(), by_coder=True)
    if work.withheld:
        context.branch.undo_commits(context.run.progress.head, 2**63, context.aside_ref)
        workspace.restore(context.aside)
        work = changes.save_work(context, workspace.status(), by_coder=True)
    return GateChangedFiles(
        work=work.replace(left_out=printable(built)),
        committed=printable(rewritten[:100]),
        made=printable([*built, *made]),
    )


def new_files(context: Context, exit: Exit) -> list[str]:
    """Return the untracked files that the gate has made, and count them as leftovers."""
    workspace = context.workspace
    status = workspace.status()
    if any(path.rpartition("/")[2] == ".gitignore" for path in status.changed):
        return []  # what is untracked now says nothing about the gate
    made = workspace.changed_before(workspace.untracked(status), exit.ended_ns)
    leftovers.save(context, made)
    return made


def _decide(context: Context, exit: Exit, status: Status) -> tuple[list[str], list[str]]:
    """Return the new binary files that the gate has built, and the files to commit."""
    run, workspace = context.run, context.workspace
    built = [path for path in _new_binaries(context) if _was_written(workspace.path / path)]
    if not built and changes.is_untouched(context, status):
        return [], []
    status = changes.undo_commits(context, exit)
    if exit.ended != "exited" or _has_users_changes(context, status, exit):
        return [], []
    notes, rewritten = run.progress.check_notes, sorted(set(status.changed) - set(built))
    is_known = len(named_in_journal(rewritten, notes.always_rewritten)) == len(rewritten)
    is_protected = matching(context.config.protect, rewritten)
    if is_known or is_protected or run.state in notes.have_committed:
        return built, []
    return built, rewritten


def _has_users_changes(context: Context, status: Status, exit: Exit) -> bool:
    paths = [*status.changed, *status.untracked]
    by_gate = context.workspace.changed_before(paths, exit.ended_ns)
    return status.head != context.run.progress.head or len(by_gate) < len(paths)


def _new_binaries(context: Context) -> list[str]:
    """Return the binary files that were added in commits which loopd may still rewrite.

    One that was left out before is there because the coder insists, so it stays.
    """
    progress = context.run.progress
    if progress.settled in (None, progress.head):
        return []
    options = ("-r", "--numstat", "--no-renames", "--diff-filter=A")
    added = context.workspace.repository_git.paths(
        "diff-tree", *options, f"{progress.settled}", progress.head
    )
    binaries = [entry.removeprefix("-\t-\t") for entry in added if entry.startswith("-\t-\t")]
    return [path for path in binaries if not named_in_journal([path], progress.check_notes.made)]


def _was_written(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime != _LONG_AGO


def _leave_out(context: Context, paths: list[str]) -> None:
    workspace, settled = context.workspace, context.run.progress.settled
    found = screening.inspect(context, workspace.git("rev-parse", "HEAD"), since=settled)
    screening.rewrite(
        context, found, [version for version in found.versions if version.path in paths]
    )
    leftovers.save(context, paths)
    workspace.set_aside(paths, context.aside)
