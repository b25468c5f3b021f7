"""Replays a branch's commits on another base."""

from loopd.workspace.git import Git
from loopd.workspace.merging import Merge, UnionPaths, copy_commit, merge
from loopd.workspace.merging.landing import Landing


def replay(
    git: Git, base: str, head: str, onto: str, *, union: UnionPaths | None = None
) -> tuple[str, Merge | None]:
    """Rebase the commits from `base` to `head` onto `onto`, and return the new head.

    If a commit conflicts, also return the merge of everything from that commit on.
    """
    # After a reverted merge, `onto` has the commits but not their change.
    is_reverted = git.is_ancestor(head, onto) and not Landing(git, base, head, onto).is_merged()
    start = base if is_reverted else _upstream_base(git, base, head, onto, union)
    whole = merge(git, onto, head, start, union=union)
    if not whole.conflicts and whole.tree == git.tree_of(onto):  # as after a squash merge
        return onto, None
    tip, own_commits = onto, (head, f"^{base}", "--first-parent" if is_reverted else f"^{onto}")
    # A merge commit may contain a resolution or a fix that only the whole change has too.
    last_merge = git("rev-list", "--merges", "-1", *own_commits)
    for commit in git("rev-list", "--reverse", "--topo-order", "--no-merges", *own_commits).split():
        merged = merge(git, tip, commit, f"{commit}^", union=union)
        if merged.conflicts:
            # A commit that rewords the branch's own entry conflicts, though the whole only adds.
            takes_whole = last_merge or (whole.united and not whole.conflicts)
            rest = whole if takes_whole else merge(git, tip, head, f"{commit}^", union=union)
            return _apply_rest(git, tip, rest, commit)
        if merged.tree != git.tree_of(tip):
            tip = copy_commit(git, commit, merged.tree, [tip])
    return _apply_rest(git, tip, whole, last_merge) if last_merge else (tip, None)


def _upstream_base(git: Git, base: str, head: str, onto: str, union: UnionPaths | None) -> str:
    """Return the part of the branch that is not its own work.

    That is its base, together with whatever it has merged from `onto`.
    """
    shared = git.ask("merge-base", head, onto)
    if not shared or git.is_ancestor(shared, base):
        return base
    both = merge(git, base, shared, union=union)
    return shared if both.conflicts else both.tree


def _apply_rest(git: Git, tip: str, rest: Merge, first: str) -> tuple[str, Merge | None]:
    """Commit the remaining changes as one, unless they conflict.

    They may apply cleanly, because a later commit may have undone what was in conflict.
    """
    if rest.conflicts:
        return tip, rest
    if rest.tree == git.tree_of(tip):
        return tip, None
    return copy_commit(git, first, rest.tree, [tip]), None
