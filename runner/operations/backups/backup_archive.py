"""A backup's file: a gzipped tar archive that begins with a manifest."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError

from loopd.common.errors import InputError
from loopd.storage.revision import REVISION
from loopd.workspace import files

FORMAT = 1
_MANIFEST = "loopd-backup.json"
_CHUNK_BYTES = 1 << 20


class BackupVersions(BaseModel):
    """The part of the manifest that every release can read."""

    format: int
    revision: str


class BackupManifest(BackupVersions):
    created_at: str
    home: str
    server: str | None
    """The shared database that has the runs, if the home uses one."""
    entries: dict[str, int]
    """The number of each run's last entry, when its files were copied."""


class ArchiveWriter:
    """Adds files that may grow, shrink or vanish meanwhile."""

    def __init__(self, archive: tarfile.TarFile, scratch: Path) -> None:
        self._archive, self._scratch = archive, scratch
        self.unreadable: list[Path] = []

    def add_data(self, name: str, data: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(data), 0o600
        self._archive.addfile(member, io.BytesIO(data))

    def add(self, path: Path, name: str, skip: Callable[[Path], bool] = lambda _: False) -> bool:
        """Add a file, a link or a whole folder, and return False if it is not there."""
        if skip(path):
            return True
        try:
            self._add(path, name, skip)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:
            self.unreadable.append(path)
        return True

    def _add(self, path: Path, name: str, skip: Callable[[Path], bool]) -> None:
        status = path.lstat()
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
        if stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
            self._archive.addfile(member)
        elif stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
            self._archive.addfile(member)
            self._add_contents(path, name, skip)
        elif stat.S_ISREG(status.st_mode):
            self._add_file(path, member, status.st_size)

    def _add_contents(self, folder: Path, name: str, skip: Callable[[Path], bool]) -> None:
        """Add what is in a folder. If a file has gone, look again: git may have repacked it."""
        tried: set[Path] = set()
        is_complete = False
        while not is_complete:
            # Git's objects come last, so that they have all that the refs name.
            new = sorted(set(folder.iterdir()) - tried, key=lambda p: (p.name == "objects", p))
            tried.update(new)
            added = [self.add(path, f"{name}/{path.name}", skip) for path in new]
            is_complete = all(added)

    def _add_file(self, path: Path, member: tarfile.TarInfo, size: int) -> None:
        """Add at most `size` bytes. They are copied first, since tar must know how many come."""
        with (
            files.open_regular(path) as file,
            tempfile.SpooledTemporaryFile(8 * _CHUNK_BYTES, dir=str(self._scratch)) as copy,
        ):
            while chunk := file.read(min(_CHUNK_BYTES, size - copy.tell())):
                copy.write(chunk)
            member.size = copy.tell()
            copy.seek(0)
            self._archive.addfile(member, copy)


@contextmanager
def writing(path: Path, manifest: BackupManifest) -> Iterator[ArchiveWriter]:
    """Write a new archive that only this user can read."""
    path.touch(0o600, exist_ok=False)
    with tarfile.open(path, "w:gz", compresslevel=3) as archive:
        writer = ArchiveWriter(archive, path.parent)
        writer.add_data(_MANIFEST, manifest.model_dump_json().encode())
        yield writer


def unpack(path: Path, folder: Path) -> BackupManifest:
    """Check a backup while unpacking it into an empty folder, and return its manifest."""
    manifest = None
    try:
        with gzip.open(path) as data, tarfile.open(fileobj=data, mode="r|") as archive:
            for member in archive:
                if manifest is None:
                    manifest = _read_manifest(path, archive, member)
                else:
                    _extract(archive, member, folder)
            while data.read(_CHUNK_BYTES):  # gzip compares its checksum only at the very end
                pass
    except (EOFError, tarfile.TarError, gzip.BadGzipFile, zlib.error) as error:
        if manifest or isinstance(error, EOFError | zlib.error):
            raise InputError(
                f"the backup {path} is cut off or damaged ({error}). Copy it again, or use another."
            ) from None
    if manifest is None:
        raise _foreign(path)
    return manifest


def _read_manifest(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> BackupManifest:
    file = archive.extractfile(member) if member.name == _MANIFEST and member.isfile() else None
    text = file.read() if file else b""
    try:
        versions = BackupVersions.model_validate_json(text)
        if versions.format > FORMAT or versions.revision > REVISION:
            raise InputError(f"the backup {path} was made by a newer loopd. Upgrade loopd.")
        return BackupManifest.model_validate_json(text)
    except ValidationError:
        raise _foreign(path) from None


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Write one member. A link is restored whatever it names, but nothing is written through it."""
    name = PurePosixPath(member.name)
    target = folder / name
    if name.is_absolute() or ".." in name.parts or target.parent.resolve() != target.parent:
        raise tarfile.TarError(f"{member.name} leads out of the home")
    if os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if member.isdir():
        target.mkdir(mode=member.mode & 0o777 | 0o700)
    elif member.issym():
        target.symlink_to(member.linkname)
    elif member.isfile():
        content = archive.extractfile(member)
        assert content is not None
        with target.open("xb") as file:
            shutil.copyfileobj(content, file)
        target.chmod(member.mode & 0o777)
        os.utime(target, (member.mtime, member.mtime))


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not a backup of loopd. Name a file that `loopd backup` has made.")
