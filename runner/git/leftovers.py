"""Keeps track of the files that setup and the gates have left, which loopd does not commit.

The journal names them. A name that it cannot store as it is, because it has a secret in it or is
not UTF-8, is also kept in a file of the run, since git needs the real name to ignore it.
"""

import json
from collections.abc import Iterable

from loopd.common.redaction import MASK
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.workspace import files

_FILE = "leftovers.json"


def save(context: Context, paths: list[str]) -> None:
    """Save the real names of those paths that the journal will not have."""
    altered = {path for path in paths if not _is_stored_whole(_as_journaled(context, path))}
    if altered:
        path = context.run_folder / _FILE
        names = sorted({*_saved(context), *altered})
        files.replace(path, json.dumps(names).encode(), like=path)


def paths(context: Context) -> list[str]:
    """Return the real names of all the leftovers."""
    made_by_gates = context.run.progress.check_notes.made
    return [*of_setup(context), *filter(_is_stored_whole, made_by_gates)]


def of_setup(context: Context) -> list[str]:
    return [*filter(_is_stored_whole, context.run.leftovers), *_saved(context)]


def of_last_setup(context: Context) -> list[str]:
    made = set(context.run.last_setup.made if context.run.last_setup else ())
    return [path for path in of_setup(context) if _as_journaled(context, path) in made]


def _as_journaled(context: Context, path: str) -> str:
    return context.secrets.mask(printable([path])[0])


def _is_stored_whole(journaled: str) -> bool:
    return MASK not in journaled and "\N{REPLACEMENT CHARACTER}" not in journaled


def _saved(context: Context) -> Iterable[str]:
    path = context.run_folder / _FILE
    return json.loads(path.read_bytes()) if path.exists() else ()
