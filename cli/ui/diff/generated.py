"""Recognises the files that a program has written, which the viewer folds."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from pathspec import PathSpec

from loopd.queries.changes import Changes, FileChange

_NAMES = re.compile(
    r"(\.lock|\.lockfile|[-.]lock\.(json|ya?ml|hcl)|(^|/)(go\.sum|npm-shrinkwrap\.json|pylock\.toml"
    r"|Package\.resolved)|[-.]min\.(js|css)|\.(js|css)\.map|\.pb\.(go|cc|h)|_pb2(_grpc)?\.pyi?)$"
)
_MINIFIED_LINE = 500
_ATTRIBUTE = re.compile(r"\s*([^\s#!]\S*)\s(?:.*\s)?([-!]?)linguist-generated(=\S*)?(?:\s|$)")


def among(changes: Changes, base: str, files: Sequence[FileChange]) -> set[str]:
    """Return the paths of the generated files.

    The attribute `linguist-generated` counts as it is in `base`, so that a coder cannot set it.
    """
    declared = _declared(changes, base, tuple(file.path for file in files))
    return {file.path for file in files if declared.get(file.path, _looks_generated(file))}


def _looks_generated(file: FileChange) -> bool:
    if file.path.endswith((".js", ".mjs", ".css", ".json", ".svg")) and file.new and not file.old:
        return file.new.size > _MINIFIED_LINE * file.added > 0 or bool(_NAMES.search(file.path))
    return bool(_NAMES.search(file.path))


@lru_cache(maxsize=32)
def _declared(changes: Changes, base: str, paths: tuple[str, ...]) -> dict[str, bool]:
    folders = {path.rpartition("/")[0] for path in paths if "\n" not in path}
    folders |= {str(parent) for each in folders for parent in PurePosixPath(each).parents}
    prefixes = sorted({"", *(f"{folder}/" for folder in folders - {"", "."})}, key=len)
    asked = "".join(f"{base}:{prefix}.gitattributes\n" for prefix in prefixes)
    kinds = changes.git("cat-file", "--batch-check=%(objecttype)", stdin=asked).split("\n")
    declared: dict[str, bool] = {}
    for prefix, kind in zip(prefixes, kinds, strict=True):
        if kind != "blob":
            continue
        inside = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        rules = changes.git("cat-file", "blob", f"{base}:{prefix}.gitattributes").splitlines()
        for rule in filter(None, map(_ATTRIBUTE.match, rules)):
            is_set = not rule[2] and rule[3] != "=false"
            declared |= {prefix + path: is_set for path in _matching(rule[1], inside)}
    return declared


def _matching(pattern: str, paths: list[str]) -> list[str]:
    try:
        spec = PathSpec.from_lines("gitignore", [pattern])
    except ValueError:  # git ignores such a pattern too
        return []
    return [path for path in paths if spec.match_file(path)]
