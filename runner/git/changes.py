"""Records, commits or undoes what a coder, a gate or the user has changed in the workspace."""

import math
import shutil
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

from loopd.common.redaction import MASK
from loopd.config.schema import matching
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import (
    base,
    change_summary,
    large_files,
    merge_commits,
    recovery,
    screening,
    signing,
)
from loopd.runner.git.paths import named_in_journal, printable
from loopd.statemachine import limits
from loopd.statemachine.events import ChangesAdopted
from loopd.statemachine.results import Withheld, Work
from loopd.workspace import committing
from loopd.workspace.git import GitError
from loopd.workspace.sandbox import SandboxUnavailable
from loopd.workspace.steps import Exit
from loopd.workspace.workspace import Status


def take(context: Context) -> Status:
    """Put the workspace on the run's branch, with all that anyone has committed there."""
    known, status = context.run.progress.head, recovery.sound_status(context)
    was_swapped = context.settings_swap.undo()
    if was_swapped:
        status = context.workspace.status()
    return context.branch.take(known, status, partial(screening.refuse_if_unsafe, context))


def save_work(
    context: Context, status: Status, *, by_coder: bool, at_a_limit: bool = False
) -> Work:
    """Import the workspace's commits and any uncommitted work, and describe them.

    If they are unsafe or too large, nothing is imported, and the description says why.
    """
    workspace, before = context.workspace, context.run.progress
    too_large = large_files.reason_to_withhold(context, status, at_a_limit=at_a_limit)
    if too_large:
        return _unchanged(context, too_large)
    head, draft = status.head, None
    if status.dirty:
        message = commit_messages.with_trailers(context, "Unfinished work")
        draft = workspace.commit_snapshot(head, message, before.merge_head)
    found = screening.inspect(context, draft or head)
    withheld = screening.reason_to_withhold(context, found, head)
    if withheld:
        return _unchanged(context, withheld)
    left_out = printable(sorted({version.path for version in found.unsafe}))
    unsigned = signing.unsigned(context, found.commits, head, by_coder=by_coder)
    if unsigned or not found.is_safe:
        with signing.naming_failures() if unsigned else nullcontext():
            replacements = screening.rewrite(context, found, found.unsafe, unsigned)
        newest = replacements.get(found.commits.tip, found.commits.tip)
        head = replacements.get(head, head)
        draft = None if newest == head else newest
        found = screening.inspect(context, newest)
    # After a power cut, files that are older than their commit would look like edits by hand.
    workspace.sync_files(version.path for version in found.versions)
    ref = workspace.ref(f"{'work' if by_coder else 'user'}-{context.run.seq + 1}")
    with screening.importing(context, found):
        context.branch.advance(before.head, head, f"update {ref} {draft or head}")
    return _describe(context, head, draft, by_coder).replace(left_out=left_out)


def _describe(context: Context, head: str, draft: str | None, by_coder: bool) -> Work:
    git, before, config = context.workspace.repository_git, context.run.progress, context.config
    tree = before.tree if head == before.head else git.tree_of(head)
    protected = list(before.protected)
    if by_coder and config.protect:
        touched = git.changed_paths(before.draft or before.tree, draft or tree)
        protected += printable(matching(config.protect, touched))
    docs_only = False
    if by_coder and before.judged:
        changed = git.changed_paths(before.tree, tree)
        docs_only = matching(config.docs_paths, changed) == changed
    return Work(
        head=head,
        tree=tree,
        draft=draft,
        docs_only=docs_only,
        protected=_still_changed(context, protected, draft or tree),
        change=change_summary.to_record(git, context.run, tree),
    )


def _unchanged(context: Context, withheld: Withheld) -> Work:
    """Return the work as it was last journaled, with the reason why nothing is added to it."""
    before = context.run.progress
    if before.withheld:
        withheld = withheld.replace(phase=before.withheld.phase)
    return Work(
        head=before.head,
        tree=before.tree,
        draft=before.draft,
        protected=before.protected,
        withheld=withheld,
    )


def violations(context: Context) -> Sequence[str]:
    """Return the real names of the protected paths that the coder must restore."""
    progress = context.run.progress
    if not any(MASK in path for path in progress.violations):
        return progress.violations
    return _still_changed(context, progress.violations, progress.newest)


def _still_changed(context: Context, journaled: Sequence[str], tree: str) -> tuple[str, ...]:
    """Return those of the paths that differ between the base and the tree, as git names them."""
    if not journaled:
        return ()
    git, created = context.workspace.repository_git, context.run.created
    changed = git.changed_paths(created.base, tree)
    if created.adoption:  # what its author has done there is not the coder's
        changed = sorted(set(changed).intersection(git.changed_paths(created.adoption.head, tree)))
    return tuple(sorted(named_in_journal(changed, journaled)))


def commit(context: Context, message: str) -> committing.Attempt:
    """Commit the workspace's changes, unless they leave a conflict or undo a merge."""
    workspace = context.workspace
    refusal = merge_commits.why_refused(context)
    if refusal:
        return committing.Attempt(workspace.status(), refusal)
    merge_commits.prepare(context)
    return committing.commit(workspace, message, context.commit_timeout)


def adopt(context: Context) -> ChangesAdopted | None:
    """Return an event for what the user has committed or edited since the last journal entry.

    Their uncommitted edits are committed first, unless a coder is about to continue its draft.
    Work that was withheld is checked again, since they may have fixed or allowed it.
    """
    if not context.run.checked_out:
        return _adopt_branch(context) if context.run.kind == "merge" else None
    progress, status = context.run.progress, take(context)
    coder_is_next = bool(progress.unfinished_phase or progress.refusal)
    unfinished = progress.draft or (progress.withheld and progress.unfinished_phase)
    if status.dirty and not (unfinished and coder_is_next):
        if not large_files.reason_to_withhold(context, status):
            status = _commit_edits(context, may_fail=bool(progress.withheld) and coder_is_next)
    elif not progress.withheld and status.head == progress.head and draft_is_untouched(context):
        return None
    work = save_work(context, status, by_coder=progress.withheld is not None)
    if work.withheld and progress.withheld and coder_is_next:
        return None
    if work.withheld:
        stop = limits.withheld_work(work.withheld, context.workspace.path)
        raise screening.UnsafeCommit(stop.detail) if work.withheld.paths else GitError(stop.detail)
    if work.head != progress.head or work.draft or progress.draft or progress.withheld:
        return _adopted(context, work)
    return None


def _adopt_branch(context: Context) -> ChangesAdopted | None:
    """Return an event for the user's commits, for a run that merges before it has a workspace."""
    progress = context.run.progress
    retire_workspace(context)
    tip = context.branch.create(progress.head)
    if not context.branch.has_other_commit(progress.head, progress.head):
        return None
    screening.refuse_if_unsafe(context, tip)
    context.workspace.save_ref(f"user-{context.run.seq + 1}", tip)
    return _adopted(context, _describe(context, tip, progress.draft, by_coder=False))


def retire_workspace(context: Context) -> None:
    """Move away a workspace that has not passed setup. Its commits go to the user's branch."""
    workspace = context.workspace
    if not (context.run.steps and workspace.path.exists()):
        return
    with suppress(GitError):
        if workspace.exists and context.branch.tip():
            status = take(context)
            if status.head != context.branch.tip():
                save_work(context, status.without_changes(), by_coder=False)
    context.run_folder.mkdir(exist_ok=True)
    shutil.move(workspace.path, context.run_folder / f"workspace-{context.run.seq}")


def _adopted(context: Context, work: Work) -> ChangesAdopted:
    progress = context.run.progress
    is_ours = work.head == progress.head or progress.merging  # a merge step moves the base
    new_base = None if is_ours else base.merged_by_hand(context, progress.head, work.head)
    return ChangesAdopted(work=work, new_base=new_base)


def _commit_edits(context: Context, *, may_fail: bool) -> Status:
    workspace = context.workspace
    workspace.settings.restore()
    drafted = context.run.progress.draft
    subject = "Unfinished work, taken as it is" if drafted else "Edits made by hand"
    attempt = commit(context, commit_messages.for_branch(context, subject))
    if attempt.refusal and not may_fail:
        raise GitError(
            f"the edits in {workspace.path} cannot be committed. Fix them or commit them there "
            f"yourself, then resume. {attempt.refusal}"
        )
    return attempt.status


def draft_is_untouched(context: Context) -> bool:
    workspace = context.workspace
    draft = context.run.progress.draft
    return draft is None or workspace.snapshot() == workspace.git.tree_of(draft)


def is_untouched(context: Context, status: Status) -> bool:
    """Return whether the workspace is clean, on the run's branch, and at the journaled commit."""
    return (
        status.head == context.run.progress.head
        and status.branch == context.branch.name
        and not status.dirty
    )


def undo_commits(context: Context, exit: Exit) -> Status:
    """Set aside the commits of a gate or a reviewer. Their changes stay, uncommitted."""
    known, branch = context.run.progress.head, context.branch
    context.workspace.settings.restore()
    branch.attach(known, context.workspace.status())
    had_commits = branch.undo_commits(known, exit.ended_ns, context.aside_ref)
    if had_commits:
        context.aside.mkdir(exist_ok=True)
    return context.workspace.status()


def undo_changes(context: Context, exit: Exit, before_ns: float) -> tuple[str, ...]:
    """Set aside what a gate or a reviewer has changed, and return the tracked paths among it.

    Changes that are newer than `before_ns` are the user's, so they stay and are adopted later.
    """
    undo_commits(context, exit)
    return printable(context.workspace.restore(context.aside, before_ns))


def restore_draft(context: Context, exit: Exit) -> None:
    """Do as `undo_changes` does, but go back to the coder's uncommitted work."""
    workspace, draft = context.workspace, context.run.progress.newest
    # After a crash in the middle, newer files may be our own doing.
    before_ns = math.inf if context.aside.exists() else exit.ended_ns
    undo_commits(context, exit)
    git = workspace.git.with_env(GIT_LITERAL_PATHSPECS="1")
    changed = workspace.changed_before(git.changed_paths(draft, workspace.snapshot()), before_ns)
    if not changed:
        return
    context.aside.mkdir(exist_ok=True)
    workspace.set_aside(changed, context.aside)
    drafted = set(git.paths("ls-tree", "-r", "--name-only", draft)).intersection(changed)
    if drafted:
        options = (f"--source={draft}", "--pathspec-file-nul", "--pathspec-from-file=-")
        git("restore", *options, stdin="\0".join(drafted))
        workspace.sync_files(drafted)


def keep_set_aside(context: Context) -> tuple[str, ...]:
    """Import the commit that this step has set aside, and return where it and any files are."""
    if not context.aside.exists():
        return ()
    workspace = context.workspace
    places = [str(context.aside)] if any(context.aside.iterdir()) else []
    ref = workspace.ref(context.aside_ref)
    commit = workspace.git.commit_of(ref)
    if commit:
        is_imported = screening.keep_if_safe(context, context.aside_ref, commit)
        places.append(ref if is_imported else f"{ref} of {workspace.path}")
    return tuple(places)


def save_open_step(context: Context) -> Work | None:
    """Save and return a coder's work in a step that could not be concluded, so it is not lost."""
    run, workspace = context.run, context.workspace
    if run.step and run.step.phase == run.progress.unfinished_phase and workspace.exists:
        with suppress(GitError, SandboxUnavailable):
            return save_work(context, workspace.status(), by_coder=True)
    return None
