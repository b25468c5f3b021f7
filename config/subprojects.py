"""Handles a `loopd.toml` that belongs to one folder of the repository, such as `apps/api`."""

import glob
import os
import re
from collections.abc import Iterator
from os.path import isfile, lexists, realpath
from pathlib import Path
from typing import Any

from loopd.config import presets

FILE_NAME = "loopd.toml"
_SETTINGS_FOLDERS = ("ci", "conf", "config", "configs")


def folder_of(file: Path, repo: Path) -> Path | None:
    """Return the folder, relative to the top, whose project a config file describes.

    Return None for a file that describes the whole repository, wherever it is kept.
    """
    folder = Path(realpath(file.parent))
    if file.name != FILE_NAME or folder not in _folders_below_top(folder, repo):
        return None
    relative = folder.relative_to(realpath(repo))
    is_hidden = any(part.startswith(".") for part in relative.parts)
    if is_hidden or folder.name in _SETTINGS_FOLDERS or not _has_code(folder):
        return None
    return relative


def nearest_file(start: Path, repo: Path) -> Path | None:
    """Return the `loopd.toml` in `start` or above it, other than the one at the top."""
    files = (folder / FILE_NAME for folder in _folders_below_top(Path(realpath(start)), repo))
    return next(filter(isfile, files), None)


def moved_into(folder: Path, values: dict[str, Any], repo: Path) -> dict[str, Any]:
    """Return a folder's settings with their paths relative to the top, and with `workdir` set.

    A path that names nothing in the folder stays, so it can name what the top has.
    """

    def path(name: str) -> str:
        return str(folder / name) if name and lexists(repo / folder / name) else name

    def copied(pattern: str) -> str:
        inside = f"{glob.escape(str(folder))}/{pattern}"
        return inside if any(repo.glob(inside)) else pattern

    moved = values | {"workdir": str(folder)}
    if "copy" in values:
        moved["copy"] = list(map(copied, _as_list(values["copy"])))
    if values.get("preset") not in (None, presets.WORK_ITEM, presets.NONE):
        moved["preset"] = path(values["preset"])
    for key in values.keys() & {"protect", "docs_paths", "test_paths", "union_paths"}:
        patterns = _as_list(values[key])
        moved[key] = [each for pattern in patterns for each in _also_in(folder, pattern)]
    if "phase" in values:
        moved["phase"] = {
            name: phase | {"prompt": path(phase["prompt"])} if "prompt" in phase else phase
            for name, phase in values["phase"].items()
        }
    return moved


def _folders_below_top(folder: Path, repo: Path) -> list[Path]:
    """Return the folder and its parents up to the top, if they belong to this repository."""
    top = Path(realpath(repo))
    folders = [each for each in (folder, *folder.parents) if top in each.parents]
    return [] if any(lexists(each / ".git") for each in folders) else folders


def _has_code(folder: Path) -> bool:
    """Return whether a folder has more than settings, tasks and prompts."""
    for _, _, names in os.walk(folder):
        for name in names:
            if name in ("pyproject.toml", "Cargo.toml") or not name.endswith((".toml", ".md")):
                return True
    return False


def _also_in(folder: Path, pattern: str) -> Iterator[str]:
    """Yield a pattern, and its form for the folder if it matches only from the top."""
    yield pattern
    negation = "!" if pattern.startswith("!") else ""
    body = pattern.removeprefix(negation)
    if "/" in body.rstrip("/") and not body.startswith(("**/", "#")):
        escaped = re.sub(r"[\\*?\[]", r"\\\g<0>", str(folder))
        yield f"{negation}/{escaped}/{body.removeprefix('./').removeprefix('/')}"


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
