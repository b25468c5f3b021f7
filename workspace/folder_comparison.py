"""Finds what one checkout has and another lacks, to explain why they behave differently."""

import filecmp
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from loopd.workspace import links
from loopd.workspace.workspace import CACHES

_SKIPPED = {".git", *(name.rstrip("/") for name in CACHES)}
_MOST = 1000


def only_in_first(first: Path, second: Path, *, edited_after_ns: int) -> list[str]:
    """Return the paths that the second folder lacks, or has with other content.

    A missing folder is named as a whole. Content counts only in a file that was written after that
    time, since setup writes the checkout's own path into many.
    """
    found: list[str] = []
    folders = deque([""])
    while folders and len(found) < _MOST:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(first / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                if entry.name in _SKIPPED:
                    continue
                if not os.path.lexists(second / path):
                    found.append(f"{path}/" if is_folder else path)
                elif is_folder:
                    folders.append(f"{path}/")
                elif _is_edited(entry, second, path, edited_after_ns):
                    found.append(path)
    return found


def _is_edited(entry: os.DirEntry[str], second: Path, path: str, after_ns: int) -> bool:
    is_new = entry.is_file(follow_symlinks=False) and entry.stat().st_mtime_ns > after_ns
    other = links.regular_file(second, path) if is_new else None
    return is_new and not (other and filecmp.cmp(entry.path, other))
