"""Takes stock of the code after a coder, a check or the user has been at it."""

import os
from collections.abc import Sequence
from contextlib import suppress

from loopd.common.redaction import MASK
from loopd.common.text import listing
from loopd.config.schema import matching
from loopd.runner.base.context import Context
from loopd.statemachine.events import ChangesAdopted
from loopd.statemachine.masked_paths import stands_for
from loopd.statemachine.results import Work
from loopd.workspace import committing
from loopd.workspace.git import GitError
from loopd.workspace.steps import Exit
from loopd.workspace.worktree import Status


def current_work(context: Context, status: Status | None = None, *, by_coder: bool) -> Work:
    """Where the code stands. Refs keep its commit, and whatever is not committed yet.

    Give it the worktree's status if you have just read it.
    """
    worktree, before, config = context.worktree, context.run.progress, context.config
    git, status = worktree.outside, status or (worktree.status() if worktree.exists else None)
    head = status.head if status else context.branch.tip() or before.head
    tree, draft = before.tree if head == before.head else git.tree_of(head), None
    name = f"{'work' if by_coder else 'user'}-{context.run.seq + 1}"
    if status and status.dirty:
        draft = worktree.keep_tree(
            name, worktree.snapshot(), head, context.message("Unfinished work")
        )
    else:
        worktree.keep(name, head)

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
    """Return the real names of the protected paths that the coder must put back."""
    progress = context.run.progress
    if not any(MASK in path for path in progress.violations):
        return progress.violations
    return _still_changed(context, progress.violations, progress.newest)


def _still_changed(context: Context, journaled: Sequence[str], tree: str) -> tuple[str, ...]:
    """Return those of the paths that differ between the base and the tree, as git names them."""
    if not journaled:
        return ()
    changed = context.worktree.outside.changed_paths(context.run.created.base, tree)
    return tuple(sorted(_among(changed, journaled)))


def _among(paths: list[str], journaled: Sequence[str]) -> list[str]:
    """Return those of git's paths that the journal names, perhaps with a secret masked."""
    plain, masked = set(journaled), [name for name in journaled if MASK in name]
    return [
        path
        for path in printable(paths)
        if path in plain or any(stands_for(name, path) for name in masked)
    ]


def commit(context: Context, message: str) -> committing.Attempt:
    worktree, conflict = context.worktree, context.run.progress.conflict
    if conflict:
        changed = worktree.git.changed_paths(context.run.created.base, worktree.snapshot())
        left = _among(committing.with_conflict_marks(worktree, changed), conflict.paths)
        if left:
            refusal = f"There are still conflict marks in {listing(left)}. Resolve those conflicts."
            return committing.Attempt(worktree.status(), refusal)
    return committing.commit(worktree, message, context.commit_timeout)


def adopt(context: Context) -> ChangesAdopted | None:
    """Take in what the user has committed or edited since the last entry in the journal."""
    worktree, progress = context.worktree, context.run.progress
    status = context.branch.take(progress.head)
    coder_goes_on = progress.draft and (progress.unfinished_phase or progress.refusal)
    if status.dirty and not coder_goes_on:
        subject = "Unfinished work, taken as it is" if progress.draft else "Edits made by hand"
        attempt = commit(context, context.message(subject))
        if attempt.refusal:
            raise GitError(
                f"the edits in {worktree.path} cannot be committed. Mend them or commit them there "
                f"yourself, then resume. {attempt.refusal}"
            )
        status = attempt.status
    elif status.head == progress.head and _draft_is_untouched(context):
        return None
    work = current_work(context, status, by_coder=False)
    return (
        ChangesAdopted(work=work)
        if work.head != progress.head or work.draft or progress.draft
        else None
    )


def _draft_is_untouched(context: Context) -> bool:
    worktree, draft = context.worktree, context.run.progress.draft
    return draft is None or worktree.snapshot() == worktree.git.tree_of(draft)


def is_untouched(context: Context) -> bool:
    """Whether the worktree is clean and on the branch, and both are where the journal says."""
    status = context.worktree.status()
    known = context.run.progress.head
    return (status.head, status.branch, status.dirty) == (known, context.branch.name, False)


def undo_changes(context: Context, exit: Exit, before_ns: float) -> tuple[str, ...]:
    """Set aside what a gate or a reviewer changed. Returns the tracked paths among that.

    What is newer than `before_ns` is the user's, and stays to be adopted.
    """
    known = context.run.progress.head
    if context.branch.undo_commits(known, exit.ended_ns, context.aside_ref):
        context.aside.mkdir(exist_ok=True)
    context.branch.take(known)
    return printable(context.worktree.restore(context.aside, before_ns))


def places_set_aside(context: Context) -> tuple[str, ...]:
    if not context.aside.exists():
        return ()
    ref = f"refs/loopd/{context.run.id}/{context.aside_ref}"
    kept = {
        str(context.aside): any(context.aside.iterdir()),
        ref: context.worktree.outside.commit_of(ref),
    }
    return tuple(place for place, used in kept.items() if used)


def of_open_step(context: Context) -> Work | None:
    """What a coder has done in a step that could not be concluded, so that it shows and is kept."""
    step = context.run.step
    if step and step.phase == context.run.progress.unfinished_phase:
        with suppress(GitError):
            return current_work(context, by_coder=True)
    return None


def printable(paths: list[str]) -> tuple[str, ...]:
    """File names need not be UTF-8, but what the journal stores must be."""
    return tuple(os.fsencode(path).decode(errors="replace") for path in paths)
