"""The cheap probes of local resources. Each returns what is wrong, or None if nothing is."""

import errno
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from loopd.providers import api
from loopd.workspace import supervisor
from loopd.workspace.repository import Repository

# A command that has failed for lack of room deletes its files, so a full disk may have a little.
_ROOM_BYTES = 4 * 1024 * 1024
_ROOM_AS_SHARE_OF_DISK = 0.01
_FILES = 16
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_BROKEN_DISK = (errno.EROFS, errno.EIO, errno.ESTALE)
_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# The errors with which a command fails if one of these resources is unavailable.
ERROR_NUMBERS = (*NO_ROOM, *_EXHAUSTED)
# A step needs several processes, and they count towards the same limits as threads.
_THREADS = 8
# What a step starts by its path. A running loopd has the rest of its own code in memory.
_INSTALLED_FILES = (
    Path(sys.executable),
    Path(supervisor.__file__),
    Path(api.__file__).with_name("__main__.py"),
)


def disk(folder: Path, extra_bytes: int = 0) -> str | None:
    """Write to a disk, since its free space says nothing of quotas, inodes or a remount."""
    try:
        room = min(_ROOM_BYTES, int(shutil.disk_usage(folder).total * _ROOM_AS_SHARE_OF_DISK))
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(_FILES)]
            files[0].write(bytes(room + extra_bytes))
    except OSError as error:
        if error.errno in NO_ROOM:
            return f"the disk of {folder} is full"
        if error.errno in _BROKEN_DISK:
            return f"the disk of {folder} cannot be written ({error.strerror})"
    return None


def machine() -> str | None:
    """Start a few threads and a process."""
    release = threading.Event()
    threads: list[threading.Thread] = []
    try:
        for _ in range(_THREADS):
            thread = threading.Thread(target=release.wait, name="probe", daemon=True)
            thread.start()
            threads.append(thread)
        subprocess.run(["/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL)
    except RuntimeError:
        return "this machine cannot start a thread or a process"
    except OSError as error:
        if error.errno in _EXHAUSTED:
            return f"this machine cannot start a process ({error.strerror})"
    finally:
        release.set()
        for thread in threads:
            thread.join()
    return None


def installation() -> str | None:
    missing = next((path for path in _INSTALLED_FILES if not path.exists()), None)
    return f"loopd's installation lacks {missing}" if missing else None


def repository(found: Repository, git_dir: str | None) -> str | None:
    """Look for the user's repository. loopd's own clone of a URL is simply made again."""
    if found.url:
        return None
    if found.git.cwd.is_dir():
        if git_dir and Path(git_dir, "objects").is_dir():
            return None
        if found.git.ask("rev-parse", "--git-dir"):  # its git folder may have moved for good
            return None
    return f"the repository is no longer at {found.root}"
