"""Finds the files that git does not carry, and copies them from the user's checkout."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from loopd.workspace import files, links
from loopd.workspace.git import Git

INCLUDE_FILE = ".worktreeinclude"
# The settings that the engines read from a project, and that people keep out of git.
_ENGINE_FILES = (
    "CLAUDE.local.md",
    ".claude/settings.local.json",
    "AGENTS.override.md",
    ".codex/config.toml",
    ".gemini/settings.json",
)


def to_copy(root: Path, patterns: Iterable[str]) -> list[str]:
    """Return the paths that `copy` names, and the ignored ones that `.worktreeinclude` does."""
    named = [str(path.relative_to(root)) for pattern in patterns for path in root.glob(pattern)]
    return sorted({*named, *_included(root)})


def for_engines(root: Path) -> list[str]:
    return [name for name in _ENGINE_FILES if (root / name).is_file()]


def copy_in(git: Git, paths: Iterable[str], root: Path, base: str, but: Iterable[str] = ()) -> None:
    """Copy these paths from under `root` into a checkout, but no file that it or `base` tracks."""
    paths = set(paths)
    if not paths:
        return
    tracked = {*git.paths("ls-files"), *git.paths("ls-tree", "-r", "--name-only", base), *but}
    for name in _files_in(paths, root):
        if name not in tracked and links.inside(git.cwd, name):
            files.copy(root / name, git.cwd / name, follow=name in paths)
    for name in paths:
        if (root / name).is_dir() and links.folder(git.cwd, name):  # it may be empty
            (git.cwd / name).mkdir(parents=True, exist_ok=True)


def digest(paths: Iterable[str], root: Path) -> str:
    """Return a hash of the names and contents of the files at these paths."""
    total = hashlib.sha256()
    for name in _files_in(paths, root):
        path = root / name
        content = files.sha256(path) if path.is_file() else os.path.realpath(path)
        total.update(os.fsencode(f"{name}\0{content}\0"))
    return total.hexdigest()


def _files_in(paths: Iterable[str], root: Path) -> list[str]:
    """Return the files and links at these paths. A link that is named itself is followed."""
    found = []
    for name in paths:
        if (root / name).is_file():
            found.append(name)
        for folder, folders, names in os.walk(root / name):
            inside = (Path(folder, entry) for entry in (*folders, *names))
            found += [
                str(path.relative_to(root))
                for path in inside
                if path.is_symlink() or path.is_file()
            ]
    return sorted(set(found))


def _included(root: Path) -> list[str]:
    if not (root / INCLUDE_FILE).is_file():
        return []
    git = Git(root)
    options = ("--others", "--ignored", "--directory", f"--exclude-from={INCLUDE_FILE}")
    matched = "".join(f"{path}\0" for path in git.paths("ls-files", *options))
    ignored = git.attempt("check-ignore", "-z", "--stdin", stdin=matched).out
    return [path.rstrip("/") for path in ignored.split("\0") if path]
