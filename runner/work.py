"""Takes stock of the code after a coder, a check or the user has been at it."""

import math
import os

from loopd.runner.config import matching
from loopd.runner.context import Context
from loopd.statemachine.events import ChangesAdopted
from loopd.statemachine.results import Work
from loopd.workspace.git import GitError
from loopd.workspace.steps import Exit


def survey(context: Context, *, by_coder: bool) -> Work:
    """Where the code stands. Refs keep its commit, and whatever is not committed yet."""
    worktree, before, config = context.worktree, context.run.progress, context.config
    status = worktree.status()
    tree, draft = worktree.git.tree_of(status.head), None
    name = f"step-{context.number}" if by_coder else f"user-{context.run.seq + 1}"
    if status.dirty and (snapshot := worktree.snapshot()) != tree:
        draft = worktree.keep_tree(name, snapshot, status.head, context.message("Unfinished work"))
    else:
        worktree.keep(name, status.head)

    protected = set(before.protected)
    if by_coder and config.protect:
        touched = worktree.git.changed_paths(before.draft or before.tree, draft or tree)
        protected |= set(printable(matching(config.protect, touched)))
    if protected:
        protected &= set(
            printable(worktree.git.changed_paths(context.run.created.base, draft or tree))
        )
    docs_only = False
    if by_coder and before.judged:
        changed = worktree.git.changed_paths(before.tree, tree)
        docs_only = matching(config.docs_paths, changed) == changed
    return Work(
        head=status.head,
        tree=tree,
        draft=draft,
        docs_only=docs_only,
        protected=tuple(sorted(protected)),
    )


def adopt(context: Context) -> ChangesAdopted | None:
    """Take in what the user has committed or edited since the last entry in the journal."""
    worktree, progress = context.worktree, context.run.progress
    status = context.branch.take(progress.head)
    coder_goes_on = progress.draft and (progress.pinned or progress.refusal)
    if status.dirty and not coder_goes_on:
        message = context.message("Edits made by hand in the worktree")
        if refusal := worktree.commit(message, context.commit_timeout):
            raise GitError(
                f"a git hook refuses your edits in {worktree.path}. Mend them there, then resume. "
                f"The hook said:\n{refusal}"
            )
    elif status.head == progress.head and _draft_is_untouched(context):
        return None
    work = survey(context, by_coder=False)
    return (
        ChangesAdopted(work=work)
        if work.head != progress.head or work.draft or progress.draft
        else None
    )


def _draft_is_untouched(context: Context) -> bool:
    worktree, draft = context.worktree, context.run.progress.draft
    return draft is None or worktree.snapshot() == worktree.git.tree_of(draft)


def undo_changes(context: Context, exit: Exit, *, everything: bool = False) -> tuple[str, ...]:
    """Set aside what a gate or a reviewer changed. Returns the tracked paths among that.

    What is newer than the step's exit record is the user's, and stays to be adopted.
    """
    known = context.run.progress.head
    context.branch.undo_commits(known, exit.recorded_ns, f"aside-{context.number}")
    context.branch.take(known)
    before_ns = math.inf if everything else exit.recorded_ns
    return printable(context.worktree.restore(context.aside, before_ns))


def printable(paths: list[str]) -> tuple[str, ...]:
    """File names need not be UTF-8, but what the journal stores must be."""
    return tuple(os.fsencode(path).decode(errors="replace") for path in paths)
