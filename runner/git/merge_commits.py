"""Keeps a merge on the branch, whatever a coder does in git while it resolves or repairs that."""

import re

from loopd.common.text import listing
from loopd.runner.base.context import Context
from loopd.runner.git.paths import named_in_journal
from loopd.statemachine.merges import Addition
from loopd.statemachine.progress import Progress
from loopd.workspace import committing

# The name that git gives a file where the other side has a folder or a link.
_MOVED_ASIDE = re.compile(r"~[0-9a-f]{40,64}$")


def why_refused(context: Context) -> str | None:
    """Return why the workspace's files may not be committed as a resolution or a repair."""
    run, workspace = context.run, context.workspace
    conflict, merge = run.progress.conflict, _merge_at_issue(run.progress)
    if not (conflict or merge):
        return None
    snapshot = workspace.snapshot()
    if conflict:
        changed = workspace.git.changed_paths(run.created.base, snapshot)
        marked = committing.with_conflict_marks(workspace, changed)
        unresolved = listing(named_in_journal(marked, conflict.paths))
        if unresolved:
            return f"There are still conflict marks in {unresolved}. Resolve those conflicts."
        moved = listing(
            list(filter(_MOVED_ASIDE.search, named_in_journal(changed, conflict.paths)))
        )
        if moved:
            return f"Git has moved a file out of the way, to {moved}. Rename it or delete it."
    if run.step and merge and merge.merged and _is_undone(context, merge, snapshot):
        return (
            f"The merge of {merge.merged.branch} was undone, and its changes have to stay. "
            f"`git read-tree --reset -u {merge.tree}` replaces all files with the merged ones."
        )
    return None


def prepare(context: Context) -> None:
    """Put the workspace's HEAD where the next commit belongs. The files stay as they are."""
    progress = context.run.progress
    has_others_commits = progress.integration or context.run.created.adoption
    if progress.merging and progress.conflict:
        _for_one_merge_commit(context, progress.merging)
    elif has_others_commits and progress.settled and context.run.step:
        _on_top_of(context, progress.settled)


def _merge_at_issue(progress: Progress) -> Addition | None:
    """Return the merge that the coder is resolving or repairing."""
    repair = progress.integration.repair if progress.integration else None
    if progress.merging or not (repair and repair.member):
        return progress.merging
    own = (each for each in reversed(progress.additions) if each.member == repair.member)
    return next((each for each in own if each.merged), None)


def _is_undone(context: Context, merge: Addition, snapshot: str) -> bool:
    """Return whether nothing is left of what the merge has changed outside its conflicts."""
    git = context.workspace.git
    if git.ask("cat-file", "-e", merge.tree) is None:  # an open merge from another host
        return False
    changed = git.changed_paths(merge.parent, merge.tree)
    cleanly = set(changed).difference(named_in_journal(changed, merge.conflicts))
    return bool(cleanly) and cleanly.isdisjoint(git.changed_paths(merge.parent, snapshot))


def _for_one_merge_commit(context: Context, opened: Addition) -> None:
    """Have an open merge become one merge commit, whatever the coder has committed or reset."""
    workspace, head, source = context.workspace, context.run.progress.head, opened.source
    assert source is not None
    start = head if opened.permanent else opened.parent
    if context.branch.has_other_commit(head, head):
        start = context.branch.tip() or start  # the user's, or this step's from before a crash
    if context.run.step:
        workspace.git("add", "--all")
        workspace.git("update-ref", "-m", "loopd: merge", "HEAD", start)
    workspace.set_merge_head(None if workspace.git.is_ancestor(source, "HEAD") else source)


def _on_top_of(context: Context, settled: str) -> None:
    """Bring back the members' merges or adopted commits, if the coder has amended or reset them."""
    git, head = context.workspace.git, context.run.progress.head
    if not (git.is_ancestor(settled, "HEAD") or context.branch.has_other_commit(head, head)):
        git("update-ref", "-m", "loopd: keep the merges", "HEAD", settled)
