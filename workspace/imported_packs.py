"""Combines the packs that imports leave, since every git command opens each pack of a repository.

`git gc` would do that too, but it also rewrites and prunes what is the user's.
"""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.checkout.source import Source

# Well under the 50 packs at which git starts a `git gc` by itself.
COMBINE_AT = 12
# A larger pack is left as it is, so that combining stays quick.
_SMALL_BYTES = 1 << 20
# On a full disk, git would leave its temporary file there.
_ROOM_BYTES = 100 * _SMALL_BYTES
# A gc, maintenance or repack is at work, or an index names the packs. Each also combines them.
_IN_GITS_USE = (
    "gc.pid",
    "objects/maintenance.lock",
    "objects/pack/.tmp-*",
    "objects/pack/multi-pack-index*",
)
_SPECIAL_SUFFIXES = (".keep", ".bitmap", ".mtimes", ".promisor")


class ImportedPacks:
    """The small packs that loopd has added to a repository, each noted by an empty file."""

    def __init__(self, source: Source, notes: Path) -> None:
        self._source, self._folder = source, source.common_dir / "objects/pack"
        self.key = hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:16]
        self._notes = notes / self.key

    def note(self, pack: Path) -> None:
        with suppress(OSError):  # the pack then only stays as it is
            if pack.stat().st_size < _SMALL_BYTES:
                files.write(self._notes / pack.name, "")

    def are_many(self) -> bool:
        return len(self._noted()) >= COMBINE_AT

    def combine(self) -> None:
        """Replace them with one pack, which is on disk before any goes. Do it under a lock."""
        noted = self._noted()
        for pack in noted:  # first, so that a failure is not repeated at each import
            (self._notes / pack.name).unlink(missing_ok=True)
        old = list(filter(_is_removable, noted))
        has_room = shutil.disk_usage(self._folder).free > _ROOM_BYTES
        if not old or not has_room or self._must_keep_packs():
            return
        new = self._pack_again(old)
        if self._must_keep_packs():
            return
        for pack in filter(_is_removable, set(old) - set(new)):
            for suffix in (".pack", ".idx", ".rev"):
                pack.with_suffix(suffix).unlink(missing_ok=True)
        for pack in new:
            self.note(pack)

    def _must_keep_packs(self) -> bool:
        """Return whether the user forbids deleting packs, or git relies on those that it lists."""
        is_precious = "extensions.preciousobjects" in dict(self._source.settings)
        return is_precious or any(any(self._source.common_dir.glob(sign)) for sign in _IN_GITS_USE)

    def _noted(self) -> list[Path]:
        return [self._folder / note.name for note in self._notes.glob("*.pack")]

    def _pack_again(self, packs: list[Path]) -> list[Path]:
        """Write all their objects anew. That gives one pack, unless the user limits the size."""
        for pack in packs:  # a multi-pack index that is begun now prefers the newest copy
            older = min(pack.stat().st_mtime, time.time() - 2)
            os.utime(pack, (older, older))
        objects = "".join(f"{name}\n" for pack in packs for name in self._objects_in(pack))
        names = self._source.git("pack-objects", "-q", str(self._folder / "pack"), stdin=objects)
        new = [self._folder / f"pack-{name}.pack" for name in names.split()]
        files.sync(*new, *(pack.with_suffix(".idx") for pack in new))
        return new

    def _objects_in(self, pack: Path) -> list[str]:
        hashing = f"--object-format={self._source.object_format}"
        with pack.with_suffix(".idx").open("rb") as index:
            listed = self._source.git("show-index", hashing, stdin=index)
        return [line.split()[1] for line in listed.splitlines()]


def _is_removable(pack: Path) -> bool:
    """Return whether it is still whole, and no file beside it gives it a further meaning."""
    is_whole = pack.exists() and pack.with_suffix(".idx").exists()
    return is_whole and not any(pack.with_suffix(each).exists() for each in _SPECIAL_SUFFIXES)
