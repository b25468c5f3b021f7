"""Copies commits from a run's repository into the user's, and sets the run's refs there."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import GitError
from loopd.workspace.new_commits import NewCommits

_ATTEMPTS = 4
# A pack's header ends with the number of its objects.
_PACK_HEADER_BYTES = 12


@contextmanager
def importing(source: Source, run_id: str, commits: NewCommits) -> Iterator[list[Path]]:
    """Copy the commits' objects, checked and synced. Point a ref at them inside the block.

    It yields the new packs. Until the block ends, a `.keep` file protects them from a `git gc` of
    the user's.
    """
    kept: list[Path] = []
    try:
        for attempt in range(1, _ATTEMPTS + 1 if commits.parents else 0):
            try:
                kept += _copy_objects(source, run_id, commits)
                source.git("rev-list", "--objects", "--quiet", *commits.range)
                break
            except GitError:  # a `git gc` may have removed a file from under it
                if attempt == _ATTEMPTS:
                    raise
        yield [keep.with_suffix(".pack") for keep in kept]
    finally:
        for keep in kept:
            keep.unlink(missing_ok=True)


def update_refs(source: Source, commands: Sequence[str]) -> None:
    """Run commands of `git update-ref --stdin` as one transaction, and sync them.

    Git syncs the refs' files, but not the folders, without which a power cut can undo the change.
    """
    source.git("update-ref", "-m", "loopd", "--stdin", stdin="".join(f"{c}\n" for c in commands))
    names = [Path(command.split(" ")[1]) for command in commands]
    folders = {Path("reftable"), *(folder for name in names for folder in name.parents[:-2])}
    files.sync(*filter(Path.is_dir, (source.common_dir / folder for folder in folders)))


def remove_keep_files(source: Source, run_id: str) -> None:
    """Remove the `.keep` files that a crash during one of the run's imports has left."""
    for keep in source.common_dir.glob("objects/pack/*.keep"):
        if files.read_left_by_agent(keep, 100) == f"{_keep_text(run_id)}\n".encode():
            keep.unlink(missing_ok=True)


def _copy_objects(source: Source, run_id: str, commits: NewCommits) -> list[Path]:
    """Copy the objects as one pack, and return its `.keep` file if there is a new one."""
    with tempfile.TemporaryFile() as pack:
        revisions = "".join(f"{revision}\n" for revision in commits.range)
        commits.git(
            "pack-objects", "-q", "--revs", "--local", "--stdout", stdin=revisions, into=pack
        )
        pack.seek(0)
        if not any(pack.read(_PACK_HEADER_BYTES)[-4:]):
            return []
        printed = source.git(
            "index-pack", "--stdin", "--strict", f"--keep={_keep_text(run_id)}", stdin=pack
        )
    kind, name = printed.split()
    keep = source.common_dir / f"objects/pack/pack-{name}.keep"
    files.sync(keep.parent)
    return [keep] if kind == "keep" else []


def _keep_text(run_id: str) -> str:
    return f"loopd {run_id}"
