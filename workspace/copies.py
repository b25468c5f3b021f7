"""Copies files and objects out of the user's repository, apart from the worktree itself."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.git import Git


def copy_in(patterns: Iterable[str], root: Path, folder: Path) -> None:
    """Copy the files under `root` that match the patterns into `folder`."""
    for source in (path for pattern in patterns for path in root.glob(pattern)):
        target = folder / source.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        files.remove(target)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        elif source.exists():
            shutil.copy2(source, target)


def throwaway_repository(git: Git, common_dir: Path, folder: Path) -> None:
    """Create an empty repository that borrows the user's objects, and leaves no trace in theirs."""
    hashes = git("rev-parse", "--show-object-format")
    Git(files.empty_folder(folder), git.env)("init", "-q", f"--object-format={hashes}")
    files.write(folder / ".git/objects/info/alternates", f"{common_dir / 'objects'}\n")
    if (common_dir / "shallow").exists():
        shutil.copy(common_dir / "shallow", folder / ".git")
