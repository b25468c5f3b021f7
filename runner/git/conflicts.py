"""What `--onto`, `--update` and an integration share: merging, and leaving conflicts to a coder."""

from functools import partial
from typing import NamedTuple

from loopd.common.text import shorten
from loopd.config.schema import matching
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.progress import Conflict
from loopd.workspace import merging
from loopd.workspace.merging import Merge

_LOCK_FILES = """
    *.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl npm-shrinkwrap.json
    go.sum go.work.sum Package.resolved pylock*.toml
""".split()


class Uncommitted(NamedTuple):
    """What a coder finds in the workspace after a merge or a rebase."""

    draft: str | None = None
    conflict: Conflict | None = None


def union(context: Context) -> merging.UnionPaths:
    return partial(matching, context.config.union_paths)


def lock_files(conflict: Conflict) -> list[str]:
    return matching(_LOCK_FILES, list(conflict.paths))


def uncommitted(
    context: Context, parents: list[str], unfinished: Merge | None, draft: str | None, note: str
) -> Uncommitted:
    """Return the draft with a merge's conflicts and a coder's earlier draft, on new parents.

    `note` says where the sides are, since a binary or deleted file shows only one of them.
    """
    git = context.git
    if draft:
        start = unfinished.tree if unfinished else parents[0]
        carried = merging.merge(git, start, draft, f"{draft}^", union=union(context))
        unfinished = _both(unfinished, carried) if unfinished else carried
    if unfinished is None:
        return Uncommitted()
    options = [word for parent in parents for word in ("-p", parent)]
    message = commit_messages.with_trailers(context, "Unfinished work")
    draft = git("commit-tree", "--no-gpg-sign", *options, unfinished.tree, stdin=message)
    if not unfinished.conflicts:
        return Uncommitted(draft)
    paths = tuple(sorted(set(printable(unfinished.conflicts))))
    message = f"{shorten(unfinished.messages, 8000)}\n{note}"
    return Uncommitted(draft, Conflict(paths=paths, message=message))


def _both(first: Merge, second: Merge) -> Merge:
    messages = f"{first.messages}\n{second.messages}".strip()
    return Merge(second.tree, [*first.conflicts, *second.conflicts], messages)
