"""Filesystems that can lose power or be filled, mounted where only the test can see them."""

import ctypes
import errno
import itertools
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from functools import cache
from pathlib import Path

from support import forking
from support.project import wait_until

REQUIREMENT = "mkfs.ext4, and the right to mount a disk image"
SIZE = 64 * 2**20
# Without the timer's commits, the cut alone decides whether ext4's journal is up to date.
MOUNT_OPTIONS = "loop,commit=600"
CLONE_NEWNS = 0x20000
SYNC_FILE_RANGE_WRITE_AND_WAIT = 7


class Survivors(StrEnum):
    """What has reached the disk at a cut. Each has all that was synced."""

    SYNCED = "synced"
    """Nothing else, so the newest files are missing."""
    METADATA = "metadata"
    """Every name, rename and deletion, but no data, so new files are empty."""
    SOME_FILES = "some-files"
    """The metadata, and the data of half of the files."""
    SOME_PAGES = "some-pages"
    """The metadata, and half of the pages, so a file may end early or have zeros in it."""


def _libc(name, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]}: {done.stderr.strip()}")


def join_namespace(path, cwd):
    with Path(path).open() as namespace:
        _libc("setns", namespace.fileno(), CLONE_NEWNS)
    os.chdir(cwd)


@contextmanager
def _private_mounts():
    """Move this thread into a new mount namespace, and yield a path by which others can join.

    The kernel removes the namespace's mounts and frees their loop devices when its last process
    ends, so a killed test leaves nothing mounted.
    """
    forking.start_server()  # it outlives the test, so it must start outside
    cwd = Path.cwd()
    with Path("/proc/thread-self/ns/mnt").open() as outside:
        _libc("unshare", CLONE_NEWNS)
        try:
            _run("mount", "--make-rprivate", "/")
            with Path("/proc/thread-self/ns/mnt").open() as inside:
                yield Path(f"/proc/{os.getpid()}/fd/{inside.fileno()}")
        finally:
            join_namespace(f"/proc/self/fd/{outside.fileno()}", cwd)


def _read_extents(image):
    """Return the parts of a sparse file that have data, by their offsets."""
    extents = {}
    end = 0
    with image.open("rb", buffering=0) as file:
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return extents
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            extents[start] = os.pread(file.fileno(), end - start, start)


def _snapshot(image):
    """Return the image as it was at one instant, although the kernel may be writing to it.

    If two readings are equal, nothing changed between the end of one and the start of the other.
    """
    previous, current = None, _read_extents(image)
    while current != previous:
        previous, current = current, _read_extents(image)
    return current


def _write_image(image, extents):
    with image.open("xb") as file:
        file.truncate(SIZE)
        for offset, data in extents.items():
            file.seek(offset)
            file.write(data)


class Disk:
    """A filesystem at `path`. Only the thread that enters it, and its children, can see it."""

    def __init__(self, root):
        self.root = root
        self.path = root / "disk"
        self.cuts = 0
        self.namespace = None
        self._images = root / "images"

    @property
    def _image(self):
        return self._images / str(self.cuts)

    def __enter__(self):
        self.path.mkdir(parents=True)
        with ExitStack() as stack:
            self.namespace = stack.enter_context(_private_mounts())
            self._mount()
            self._leave = stack.pop_all()
        return self

    def _mount(self):
        self._images.mkdir()
        # In memory, a sync of the image does not wait for the machine's own disk.
        _run("mount", "-t", "tmpfs", "tmpfs", self._images)
        _write_image(self._image, {})
        # Left alone, mkfs gives so small a disk blocks of 1 KiB, unlike any real one.
        _run("mkfs.ext4", "-q", "-T", "default", "-b", "4096", "-N", "8192", self._image)
        _run("mount", "-o", MOUNT_OPTIONS, self._image, self.path)

    def __exit__(self, *error):
        self.namespace = None
        self._leave.close()

    def is_visible_to(self, pid):
        """Say whether a process is in the disk's namespace."""
        return self.namespace is not None and self.namespace.samefile(f"/proc/{pid}/ns/mnt")

    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leave=0):
        """Take all the room but `leave` bytes, as another program might."""
        with (self.path / "filler").open("ab", buffering=0) as file, suppress(OSError):
            while not leave or self.free_bytes() > leave:
                file.write(bytes(65536))

    def fill_inodes(self):
        with suppress(OSError):
            for number in itertools.count():
                (self.path / f"filler-{number}").touch()

    def make_room(self):
        for path in self.path.glob("filler*"):
            path.unlink()

    def sync(self):
        _run("sync", "--file-system", self.path)

    def cut(self, survivors, rng):
        """Lose the page cache, and mount what is left. No process may be using the disk.

        `cut-N.img` in the root keeps the disk as the Nth cut left it.
        """
        if survivors in (Survivors.SOME_FILES, Survivors.SOME_PAGES):
            self._write_back(survivors, rng)
        if survivors != Survivors.SYNCED:
            self._commit_metadata()
        extents = _snapshot(self._image)
        wait_until(self._unmount)  # a killed process takes a moment to let go of its files
        self._image.unlink()
        self.cuts += 1
        _write_image(self.root / f"cut-{self.cuts}.img", extents)
        _write_image(self._image, extents)
        _run("mount", "-o", MOUNT_OPTIONS, self._image, self.path)

    def _unmount(self):
        return subprocess.run(["umount", self.path], capture_output=True).returncode == 0

    def _commit_metadata(self):
        """Sync an unrelated file, as any program might. ext4 then commits its whole journal."""
        with (self.path / f"unrelated-{self.cuts}").open("x") as file:
            os.fsync(file.fileno())

    def _write_back(self, survivors, rng):
        piece = mmap.PAGESIZE if survivors == Survivors.SOME_PAGES else SIZE
        for path in sorted(self.path.rglob("*")):
            if path.is_symlink() or not path.is_file():
                continue
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size, piece):
                    if rng.random() < 0.5:
                        span = ctypes.c_int64(offset), ctypes.c_int64(piece)
                        _libc(
                            "sync_file_range", file.fileno(), *span, SYNC_FILE_RANGE_WRITE_AND_WAIT
                        )


class MemoryDisk(Disk):
    """A tmpfs, which is quicker to make and to fill. Its power cannot be cut."""

    def __init__(self, root, megabytes=32, inodes=4000):
        super().__init__(root)
        self._options = f"size={megabytes}m,nr_inodes={inodes}"

    def _mount(self):
        _run("mount", "-t", "tmpfs", "-o", self._options, "tmpfs", self.path)


@cache
def obstacle():
    """Return why this machine cannot mount a disk, or None if it can."""
    if sys.platform != "linux":
        return "this is not Linux"
    if not shutil.which("mkfs.ext4"):
        return "mkfs.ext4 is not on PATH"
    try:
        with tempfile.TemporaryDirectory() as folder, Disk(Path(folder)):
            return None
    except OSError as error:
        return str(error)
