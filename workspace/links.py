"""Keeps loopd from following a link out of a folder that an agent has written to.

A name may come from the agent too, since it can write git's index. `status` loads this module, so
it imports little.
"""

import os
import stat
from collections.abc import Container
from pathlib import Path


def inside(root: Path, name: str | Path) -> Path | None:
    """Return the path of a name under the root, unless the way to it leads out of the root.

    It may not exist, and may itself be a link.
    """
    path = root / name
    top, parent = (os.path.realpath(each).rstrip("/") + "/" for each in (root, path.parent))
    is_inside = parent.startswith(top)
    return path if is_inside and path.name != ".." else None


def regular_file(root: Path, name: str | Path) -> Path | None:
    """Return the path if it is inside, and is a regular file. A pipe could block its reader."""
    path = inside(root, name)
    return path if path and os.path.isfile(path) and not path.is_symlink() else None


def folder(root: Path, name: str | Path) -> Path | None:
    """Return the path if all that may be put in it is inside."""
    return root / name if inside(root, Path(name, "entry")) else None


def new_path(root: Path, name: str) -> Path:
    """Return a free path for a name, and make its folders. A part that is taken gets a `~`."""
    *folders, last = (part for part in Path(name).parts if part not in ("/", ".."))
    root.mkdir(parents=True, exist_ok=True)
    for part in folders:
        root /= part
        while root.is_symlink() or (root.exists() and not root.is_dir()):
            root = root.with_name(f"{root.name}~")
        root.mkdir(exist_ok=True)
    while os.path.lexists(root / last):
        last += "~"
    return root / last


def remove_all(top: Path, *, but: Container[str] = ()) -> None:
    """Leave only regular files and folders under `top`, except under the names in `but`.

    Nothing else may be writing there.
    """
    folders = [str(top)]
    while folders:
        path = folders.pop()
        mode = os.lstat(path).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:  # it could hide a link from us
            Path(path).chmod(mode | stat.S_IRWXU)
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False) or (path == str(top) and entry.name in but):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    Path(entry.path).unlink()
