"""Finds the old side of a range, so that what the base has brought in is not shown as the run's."""

from typing import NamedTuple

from loopd.cli.ui.notes.ranges import NamedRange
from loopd.common.text import listing
from loopd.workspace import merging
from loopd.workspace.git import Git, GitError

# Conflict marks name the commits that are merged, so those must be the same each time.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


class OldSide(NamedTuple):
    id: str
    """A commit or a tree."""
    remark: str = ""
    warning: str = ""


def old_side(git: Git, chosen: NamedRange, runs_base: str) -> OldSide | None:
    """Return the old side, or None if a commit is gone. It may write a tree with `git`."""
    start, end = chosen.start, chosen.end
    needed = [end.commit, end.base, *((start.commit, start.base) if start else ())]
    if None in git.commits_of(*filter(None, needed)):
        return None
    if chosen.automatic:
        # No ref keeps a tree with conflict marks.
        is_here = git.ask("cat-file", "-e", chosen.automatic) is not None
        return OldSide(chosen.automatic) if is_here else None
    new_base = end.base or git.ask("merge-base", end.commit, runs_base) or runs_base
    if start is None:
        return OldSide(new_base)
    old_base = start.base or git.ask("merge-base", start.commit, runs_base) or runs_base
    if old_base == new_base:
        return OldSide(start.commit)
    try:
        merged = merging.merge(git.with_env(**_FIXED_DATES), start.commit, new_base, old_base)
    except GitError as error:
        warning = f"The base has moved meanwhile, and its changes are in this diff too: {error}"
        return OldSide(start.commit, warning=warning)
    remark = "The base has moved meanwhile, and its changes are left out."
    if merged.conflicts:
        remark += (
            f" They conflict in {listing(merged.conflicts)}, so the diff goes from the conflict "
            "marks to the result there."
        )
    return OldSide(merged.tree, remark)
