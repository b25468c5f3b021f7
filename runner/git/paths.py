"""Converts between git's paths and those in the journal, which may have a secret masked."""

import os
from collections.abc import Iterable, Sequence

from loopd.common.redaction import MASK
from loopd.statemachine.masked_paths import stands_for


def printable(paths: Iterable[str]) -> tuple[str, ...]:
    """Return the paths as valid text: file names need not be UTF-8, but the journal must be."""
    return tuple(os.fsencode(path).decode(errors="replace") for path in paths)


def named_in_journal(paths: Iterable[str], journaled: Sequence[str]) -> list[str]:
    """Return those of git's paths that the journal names."""
    plain = set(journaled)
    masked = [name for name in journaled if MASK in name]
    return [
        path
        for path in printable(paths)
        if path in plain or any(stands_for(name, path) for name in masked)
    ]
