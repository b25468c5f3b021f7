"""Patch ids, by which a change is known again after a rebase or a squash merge."""

import os
import tempfile
from collections.abc import Sequence

from loopd.workspace.git import Git

# With no context, since lines next to the change may differ where it lands.
_PATCH = (
    "--patch",
    "--unified=0",
    "--no-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--full-index",
)
_MOST_PATHS = 50


def of_ranges(git: Git, ranges: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The id of each whole change from a base to a head, by that head."""
    pairs = "".join(f"{head} {base}\n" for base, head in ranges)
    return _ids(git, "diff-tree", "--stdin", "-r", *_PATCH, stdin=pairs)


def of_commits(git: Git, revisions: Sequence[str], touching: Sequence[str]) -> dict[str, str]:
    """The id of each commit among these that changes one of the paths."""
    options = ("--no-merges", "--full-history", "--full-diff", "--no-color", "--format=commit %H")
    git, paths = git.but(GIT_LITERAL_PATHSPECS="1"), touching[:_MOST_PATHS]
    prefixes = ("--src-prefix=a/", "--dst-prefix=b/", "--diff-algorithm=myers")
    return _ids(git, "log", *options, *_PATCH, *prefixes, *revisions, "--", *paths)


def _ids(git: Git, *command: str, stdin: str = "") -> dict[str, str]:
    with tempfile.TemporaryFile() as patches:
        git(*command, stdin=stdin, into=patches)
        patches.seek(0)
        listed = git("patch-id", "--stable", stdin=os.fsdecode(patches.read()))
    return {commit: id for id, commit in map(str.split, listed.splitlines())}
