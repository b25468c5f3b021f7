"""Reads the paths in a reviewer's findings, and finds out which of them do not exist.

A false mark would make a coder doubt a true finding, so any likely spelling of a path counts.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator

from loopd.statemachine.verdict import Finding, Verdict

_NO_FILE = ("n/a", "na", "none", "null", "unknown", "general", "global", "all", "various", "diff")
_PATTERN = re.compile(r"[*?{\u2026]|\.\.\.")


def marked(verdict: Verdict, listings: Iterable[Iterable[str]], roots: Iterable[str]) -> Verdict:
    """Mark each finding whose file is in none of the listings. Each is read only if needed.

    `roots` are the folders that have the code, and with which an absolute path may start.
    """
    tops = [_folded(root) for root in roots]
    named = {each.file for each in (*verdict.blocking, *verdict.nits) if each.file}
    missing = {name: set(_spellings(name, tops)) for name in named if _is_a_path(name)}
    remaining = iter(listings)
    while missing:
        listing = next(remaining, None)
        if listing is None:
            break
        paths = set(map(_folded, listing))
        text = "".join(f"/{path}/\0" for path in paths)
        missing = {
            name: spellings
            for name, spellings in missing.items()
            if not any(_is_among(each, paths, text) for each in spellings)
        }

    def with_marks(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(each.replace(no_such_file=each.file in missing) for each in findings)

    return verdict.replace(blocking=with_marks(verdict.blocking), nits=with_marks(verdict.nits))


def possible_paths(texts: Iterable[str]) -> list[str]:
    """Return each word of the texts as a path, with and without its leading folders."""
    words = {word.strip("./") for text in texts for word in re.findall(r"[\w./-]{1,300}", text)}
    return [word.split("/", n)[-1] for word in words if word for n in range(word.count("/") + 1)]


def _is_a_path(name: str) -> bool:
    """Return whether it names one place. A pattern, a masked path and "N/A" do not."""
    words = re.sub(r"^\W+|\W+$", "", name[:1000]).casefold()
    is_prose = " " in words and not re.search(r"[./\\]\w", words)
    return bool(words) and not (is_prose or words in _NO_FILE or _PATTERN.search(name))


def _spellings(name: str, roots: list[str]) -> Iterator[str]:
    """Yield the relative paths that a reviewer may have meant."""
    name = _folded(name[:1000]).strip()
    for root in roots:
        name = name.replace(root, "")
    for part in (name, *re.split(r"[\s,;]+", name)):
        bare = re.split(r"[:#(]", part.strip("`'\"<>[]()").removeprefix("file://"))[0]
        for spelling in filter(None, (part, bare)):
            path = posixpath.normpath(f"/{spelling}").lstrip("/")
            yield path
            yield re.sub("^[ab]/", "", path)  # as in a diff
    if not name:
        yield ""


def _is_among(path: str, paths: set[str], text: str) -> bool:
    """Return whether it is a path, a part of one, or inside a submodule or a linked folder."""
    parents = (path[: slash.start()] for slash in re.finditer("/", path))
    return not path or f"/{path}/" in text or not paths.isdisjoint(parents)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
