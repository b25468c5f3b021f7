"""What the viewer is asked to show, and the names by which a page refers to files and lines."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

from loopd.queries.changes import Changes
from loopd.statemachine.kinds import DiffSide


@dataclass(frozen=True)
class DiffRange:
    """The ids of two commits or trees. They never come from a URL."""

    old: str
    new: str
    key: str = ""
    """The value of the query parameter `range`. It is empty for the whole change."""


@dataclass(frozen=True)
class Annotation:
    path: str
    side: DiffSide
    line: int | None
    """None for the file as a whole."""
    note: object
    """What the macro `annotation` renders. An open page shows it anew when its repr changes."""


@dataclass(frozen=True)
class Subject:
    changes: Changes
    range: DiffRange
    annotations: Sequence[Annotation] = ()
    context: Mapping[str, object] = field(default_factory=dict)
    """More variables for the page's templates."""


def anchor(path: str, side: DiffSide = "new", line: int | None = None) -> str:
    """Return the fragment of a URL that leads to a file, or to one of its lines."""
    file = f"file-{sha256(os.fsencode(path)).hexdigest()[:12]}"
    return f"{file}-{side}-{line}" if line else file


def data_path(path: str) -> str:
    """Return a path in a form that survives HTML and JSON, even if it is not UTF-8."""
    return quote(os.fsencode(path))


def path_of(encoded: str) -> str:
    return os.fsdecode(unquote_to_bytes(encoded.encode(errors="replace")))
