"""Paths that are journaled with a secret masked, and how to recognise them again.

A password such as `shopfront` may also be the name of a folder. The journal then has a label in
place of the path: the masked text and a short digest, as in `***/settings.py#5f1c09ab`. What has
changed is always read from git, and the digest only says which of git's paths a label stands for.
"""

import hashlib
import re
from typing import Annotated

from pydantic import PlainSerializer, SerializationInfo

from loopd.common.redaction import MASK, Secrets, could_be
from loopd.statemachine.records import storable

_LABEL = re.compile(rf"(?P<text>.*{re.escape(MASK)}.*)#(?P<digest>[0-9a-f]{{8}})", re.DOTALL)


def label(path: str, secrets: Secrets) -> str:
    """Return the path itself, or its label if it has a secret in it. A label keeps its digest."""
    text, digest = _parts(storable(path))
    masked = secrets.mask(text)
    return storable(path) if masked == text else f"{masked}#{digest}"


def stands_for(journaled: str, path: str) -> bool:
    """Return whether a path from the journal means this one, which may be a label too."""
    if MASK not in journaled and MASK not in path:
        return journaled == path
    text, digest = _parts(path)
    # Schema 0005 stored masked paths without a digest, and suggested them for `--allow` too.
    if _lacks_digest(journaled):
        return could_be(journaled, text)
    if _lacks_digest(path):
        return _parts(journaled)[0] == text
    return _parts(journaled)[1] == digest


def _lacks_digest(path: str) -> bool:
    return MASK in path and not _LABEL.fullmatch(path)


def _parts(path: str) -> tuple[str, str]:
    """Return the text and the digest of a label or of a plain path."""
    match = _LABEL.fullmatch(path)
    if match:
        return match["text"], match["digest"]
    return path, hashlib.sha256(storable(path).encode()).hexdigest()[:8]


def _serialize(path: str, info: SerializationInfo) -> str:
    return label(path, info.context) if isinstance(info.context, Secrets) else storable(path)


# A path that a decision depends on. Compare two only with `stands_for`.
MaskedPath = Annotated[str, PlainSerializer(_serialize)]
