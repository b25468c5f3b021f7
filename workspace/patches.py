"""Computes patch ids, which identify a change after a rebase or a squash merge."""

import os
import re
import tempfile
from collections.abc import Sequence

from loopd.workspace.git import Git

# There is no context, since the lines next to a change may differ where it is merged.
OPTIONS = (
    "--patch",
    "--unified=0",
    "--no-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--full-index",
)
MAX_PATHS = 50
_CHANGED_LINE = re.compile(rb"^(?!--- |\+\+\+ )([-+])(.*)", re.MULTILINE)


def of_ranges(git: Git, ranges: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return the patch id of each whole change from a base to a head, keyed by the head."""
    return _ids(git, "".join(f"{head} {base}\n" for base, head in ranges))


def of_commits(git: Git, revisions: Sequence[str], touching: Sequence[str]) -> dict[str, str]:
    """Return the patch id of each of these commits that changes one of the paths."""
    git, paths = git.with_env(GIT_LITERAL_PATHSPECS="1"), touching[:MAX_PATHS]
    commits = git("rev-list", "--no-merges", "--full-history", *revisions, "--", *paths)
    return _ids(git, f"{commits}\n") if commits else {}


def _ids(git: Git, commits: str) -> dict[str, str]:
    """Compute the ids with plumbing commands, which ignore the user's `log.*` and `diff.*`."""
    with tempfile.TemporaryFile() as patches:
        git("diff-tree", "--stdin", "-r", *OPTIONS, stdin=commits, into=patches)
        patches.seek(0)
        # Git would ignore white space, but indentation can change what a program does.
        exact = _CHANGED_LINE.sub(lambda line: line[1] + line[2].hex().encode(), patches.read())
    listed = git("patch-id", "--stable", stdin=os.fsdecode(exact))
    return {commit: id for id, commit in map(str.split, listed.splitlines())}
