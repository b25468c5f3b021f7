"""Keeps track of the files that setup has left in the worktree, which are never committed.

The journal names them. A name that it cannot store as it is, because it has a secret in it or is
not UTF-8, is also kept in a file of the run, since git needs the real name to ignore it.
"""

import json
from collections.abc import Iterable

from loopd.common.redaction import MASK
from loopd.runner.base.context import Context
from loopd.runner.git.changes import printable
from loopd.workspace import files

_FILE = "leftovers.json"


def save(context: Context, paths: list[str]) -> None:
    """Save the real names of those paths that the journal will not have."""
    journaled = map(context.secrets.mask, printable(paths))
    altered = {
        path
        for path, stored in zip(paths, journaled, strict=True)
        if path != stored or MASK in path
    }
    if altered:
        path = context.run_folder / _FILE
        names = sorted({*_saved(context), *altered})
        files.replace(path, json.dumps(names).encode(), like=path)


def paths(context: Context) -> list[str]:
    """Return the real names of all the leftovers."""
    return [*(path for path in context.run.leftovers if MASK not in path), *_saved(context)]


def _saved(context: Context) -> Iterable[str]:
    path = context.run_folder / _FILE
    return json.loads(path.read_bytes()) if path.exists() else ()
