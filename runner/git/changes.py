"""Records, commits or undoes what a coder, a gate or the user has changed in the worktree."""

import os
from collections.abc import Sequence
from contextlib import suppress

from loopd.common.redaction import MASK
from loopd.common.text import listing
from loopd.config.schema import matching
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.statemachine.events import ChangesAdopted
from loopd.statemachine.masked_paths import stands_for
from loopd.statemachine.results import Work
from loopd.workspace import committing
from loopd.workspace.git import GitError
from loopd.workspace.steps import Exit
from loopd.workspace.worktree import Status


def save_work(context: Context, status: Status | None = None, *, by_coder: bool) -> Work:
    """Save the current commit and any uncommitted work under the run's refs, and describe them.

    Pass the worktree's status if you have just read it, which saves a git command.
    """
    worktree = context.worktree
    git = worktree.repository_git
    before = context.run.progress
    config = context.config
    if status is None and worktree.exists:
        status = worktree.status()
    head = status.head if status else context.branch.tip() or before.head
    tree = before.tree if head == before.head else git.tree_of(head)

    ref_name = f"{'work' if by_coder else 'user'}-{context.run.seq + 1}"
    draft = None
    if status and status.dirty:
        draft = worktree.save_tree(
            ref_name,
            worktree.snapshot(),
            head,
            commit_messages.with_trailers(context, "Unfinished work"),
        )
    else:
        worktree.save_ref(ref_name, head)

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
    changed = context.worktree.repository_git.changed_paths(context.run.created.base, tree)
    return tuple(sorted(_named_in_journal(changed, journaled)))


def _named_in_journal(paths: list[str], journaled: Sequence[str]) -> list[str]:
    """Return those of git's paths that the journal names, perhaps with a secret masked."""
    plain = set(journaled)
    masked = [name for name in journaled if MASK in name]
    return [
        path
        for path in printable(paths)
        if path in plain or any(stands_for(name, path) for name in masked)
    ]


def commit(context: Context, message: str) -> committing.Attempt:
    """Commit the worktree's changes, unless a rebase has left conflict marks in them."""
    worktree = context.worktree
    conflict = context.run.progress.conflict
    if conflict:
        changed = worktree.git.changed_paths(context.run.created.base, worktree.snapshot())
        unresolved = _named_in_journal(
            committing.with_conflict_marks(worktree, changed), conflict.paths
        )
        if unresolved:
            refusal = (
                f"There are still conflict marks in {listing(unresolved)}. Resolve those conflicts."
            )
            return committing.Attempt(worktree.status(), refusal)
    return committing.commit(worktree, message, context.commit_timeout)


def adopt(context: Context) -> ChangesAdopted | None:
    """Return an event for what the user has committed or edited since the last journal entry.

    Their uncommitted edits are committed first, unless a coder is about to continue its draft.
    """
    worktree = context.worktree
    progress = context.run.progress
    status = context.branch.take(progress.head)
    coder_will_continue = progress.draft and (progress.unfinished_phase or progress.refusal)
    if status.dirty and not coder_will_continue:
        subject = "Unfinished work, taken as it is" if progress.draft else "Edits made by hand"
        attempt = commit(context, commit_messages.for_branch(context, subject))
        if attempt.refusal:
            raise GitError(
                f"the edits in {worktree.path} cannot be committed. Fix them or commit them there "
                f"yourself, then resume. {attempt.refusal}"
            )
        status = attempt.status
    elif status.head == progress.head and _draft_is_untouched(context):
        return None
    work = save_work(context, status, by_coder=False)
    if work.head != progress.head or work.draft or progress.draft:
        return ChangesAdopted(work=work)
    return None


def _draft_is_untouched(context: Context) -> bool:
    worktree = context.worktree
    draft = context.run.progress.draft
    return draft is None or worktree.snapshot() == worktree.git.tree_of(draft)


def is_untouched(context: Context) -> bool:
    """Return whether the worktree is clean, on the run's branch, and at the journaled commit."""
    status = context.worktree.status()
    return (
        status.head == context.run.progress.head
        and status.branch == context.branch.name
        and not status.dirty
    )


def undo_changes(context: Context, exit: Exit, before_ns: float) -> tuple[str, ...]:
    """Set aside what a gate or a reviewer has changed, and return the tracked paths among it.

    Changes that are newer than `before_ns` are the user's, so they stay and are adopted later.
    """
    journaled_head = context.run.progress.head
    had_commits = context.branch.undo_commits(journaled_head, exit.ended_ns, context.aside_ref)
    if had_commits:
        context.aside.mkdir(exist_ok=True)
    context.branch.take(journaled_head)
    return printable(context.worktree.restore(context.aside, before_ns))


def places_set_aside(context: Context) -> tuple[str, ...]:
    """Return the folder and the ref in which `undo_changes` has saved anything for this step."""
    if not context.aside.exists():
        return ()
    ref = f"refs/loopd/{context.run.id}/{context.aside_ref}"
    places = []
    if any(context.aside.iterdir()):
        places.append(str(context.aside))
    if context.worktree.repository_git.commit_of(ref):
        places.append(ref)
    return tuple(places)


def save_open_step(context: Context) -> Work | None:
    """Save and return a coder's work in a step that could not be concluded, so it is not lost."""
    step = context.run.step
    if step and step.phase == context.run.progress.unfinished_phase:
        with suppress(GitError):
            return save_work(context, by_coder=True)
    return None


def printable(paths: list[str]) -> tuple[str, ...]:
    """Return the paths as valid text: file names need not be UTF-8, but the journal must be."""
    return tuple(os.fsencode(path).decode(errors="replace") for path in paths)
