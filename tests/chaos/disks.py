"""Small ext4 filesystems that only this process and its children can see."""

import ctypes
import errno
import os
import subprocess
from contextlib import contextmanager

from support.disk import CLONE_NEWNS


def _run(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def enter_private_namespace():
    """Call this before any thread starts. The mounts then end with the last of our processes."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    _run("mount", "--make-rprivate", "/")


@contextmanager
def mounted(path, megabytes):
    """Mount a new filesystem at `path`. Afterwards its files are in a plain folder there."""
    memory = path.with_name(f"{path.name}.image")
    for folder in (path, memory):
        folder.mkdir()
    # In memory, a sync of the image does not wait for the machine's own disk.
    _run("mount", "-t", "tmpfs", "tmpfs", memory)
    image = memory / "ext4"
    _run("mkfs.ext4", "-q", "-T", "default", "-b", "4096", "-i", "8192", image, f"{megabytes}M")
    _run("mount", "-o", "loop", image, path)
    try:
        yield path
    finally:
        copy = path.with_name(f"{path.name}.copy")
        _run("cp", "--archive", path, copy)
        _run("umount", "--lazy", path, memory)
        memory.rmdir()
        copy.replace(path)


def fill(file):
    """Grow an open file until its filesystem has no block left."""
    size = 2**26
    while size >= 4096:
        try:
            os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            size //= 4
