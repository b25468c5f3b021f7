"""Finds uncommitted work that is too large to save, before git has made a copy of it."""

import os
import stat
from contextlib import suppress

from loopd.common.markdown import bullets
from loopd.common.text import count, file_size
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.masked_paths import stands_for
from loopd.statemachine.results import Withheld
from loopd.workspace.workspace import Status

# Less than this is always worth a try. If it does not fit, the disk is at fault and not the work.
_LITTLE_BYTES = 1_000_000
_FEW_FILES = 100


def reason_to_withhold(
    context: Context, status: Status, *, at_a_limit: bool = False
) -> Withheld | None:
    """Return why the uncommitted files must stay out of git, if their sizes alone show it."""
    sizes = _sizes(context, status)
    oversized = _oversized(context, sizes)
    if oversized:
        limit = file_size(context.config.max_file_size)
        listed = [
            f"{name} has {file_size(sizes[path])}, and `max_file_size` is {limit}. "
            "Delete it, ignore it or store it in Git LFS."
            for path, name in zip(oversized, printable(oversized), strict=True)
        ]
        problem = f"These cannot be committed:\n{bullets(listed)}"
        return _withheld(context, problem, oversized)
    if (at_a_limit or context.run.progress.withheld) and not _has_room(context, sizes):
        problem = (
            f"There is no room to commit {count(len(sizes), 'changed file')} with "
            f"{file_size(sum(sizes.values()))}. Delete or ignore those that are not needed."
        )
        return _withheld(context, problem, [])
    return None


def _withheld(context: Context, problem: str, paths: list[str]) -> Withheld:
    earlier = context.run.progress.withheld
    return Withheld(
        phase=context.run.state,
        problem=problem,
        paths=printable(paths),
        secret_blobs=earlier.secret_blobs if earlier else (),
    )


def _sizes(context: Context, status: Status) -> dict[str, int]:
    workspace, untracked = context.workspace, status.untracked
    if any(path.endswith("/") for path in untracked):
        untracked = workspace.git.paths("ls-files", "--others", "--exclude-standard")
    sizes = {}
    for path in (*status.changed, *untracked):
        with suppress(OSError):
            info = os.lstat(f"{workspace.path}/{path}")
            if stat.S_ISREG(info.st_mode):
                sizes[path] = info.st_size
    return sizes


def _oversized(context: Context, sizes: dict[str, int]) -> list[str]:
    """Return the files that screening is sure to refuse for their size."""
    git, run = context.workspace.git, context.run
    paths = [
        path
        for path, size in sorted(sizes.items())
        if size > context.config.max_file_size
        and not any(stands_for(allowed, printable([path])[0]) for allowed in run.progress.allowed)
        and not any(f"{path}/".startswith(f"{copied}/") for copied in context.local_files)
    ]
    if not paths:
        return []
    # A filter such as LFS changes the size, and a file that has only moved brings nothing new.
    filters = git("check-attr", "-z", "--stdin", "filter", stdin="\0".join(paths)).split("\0")[2::3]
    base_sizes = {
        entry.split()[3]
        for commit in filter(None, (run.created.base, run.progress.merge_head))
        for entry in context.workspace.repository_git.paths("ls-tree", "-r", "-l", commit)
    }
    return [
        path
        for path, name in zip(paths, filters, strict=True)
        if name in ("unspecified", "unset") and str(sizes[path]) not in base_sizes
    ]


def _has_room(context: Context, sizes: dict[str, int]) -> bool:
    """Return whether there is room for two copies: the workspace's, and the user's repository's."""
    disk, total = os.statvfs(context.workspace.path), sum(sizes.values())
    room = disk.f_bavail * disk.f_frsize
    room = min(room, context.config.limits.disk or room)
    has_inodes = not disk.f_files or len(sizes) <= max(disk.f_favail // 2, _FEW_FILES)
    return has_inodes and total <= max(room // 2, _LITTLE_BYTES)
