"""Git LFS, whose files lie outside git's objects and so are fetched, copied and pushed apart."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from loopd.workspace import files, links, remotes
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git, GitError

FURTHER_STORE = "lfs-storage"
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n"
)


def is_used(source: Source, commit: str) -> bool:
    """Return whether the commit has files in LFS."""
    is_installed = source.get("filter.lfs.clean") or source.common_dir.joinpath("lfs").is_dir()
    search = ("grep", "-q", "-F", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    return bool(is_installed) and source.git.ask(*search) is not None


def pointer_in(blob: bytes) -> str | None:
    """Return the id of the LFS file that a blob stands for, if it is a pointer."""
    match = _POINTER.match(blob)
    return match[1].decode() if match else None


def further_stores(source: Source, git_dir: Path) -> list[Path]:
    """Return what a checkout's alternates need for LFS to find the files in `lfs.storage`.

    LFS looks only in a folder named `lfs` beside each alternate.
    """
    if source.get("lfs.storage") is None:
        return []
    folder = git_dir / FURTHER_STORE
    link, objects = folder / "lfs", folder / "objects"
    is_intact = not folder.is_symlink() and link.is_symlink() and link.readlink() == storage(source)
    if not is_intact or objects.is_symlink() or not objects.is_dir() or any(objects.iterdir()):
        files.empty_folder(folder)
        objects.mkdir()
        link.symlink_to(storage(source))
    return [objects]


def fetch(source: Source, remote: str, commit: str) -> None:
    """Download the commit's files that the repository lacks. The checkout reports any failure."""
    if is_used(source, commit) and remotes.exists(source.git, remote):
        source.git.attempt("lfs", "fetch", remote, commit)


def carry_back(source: Source, git_dir: Path, ids: Iterable[str]) -> None:
    """Copy files from a checkout's storage into the repository's, checked and synced."""
    for id in ids:
        name = Path("objects", id[:2], id[2:4], id)
        new, target = links.regular_file(git_dir, "lfs" / name), storage(source) / name
        if target.exists() or not new:
            continue
        draft = storage(source) / "tmp" / f"loopd-{git_dir.parent.name}"
        for folder in (draft.parent, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(new, draft)
        if files.sha256(draft) != id:
            draft.unlink()
            raise GitError(f"the LFS file {new} is damaged. Delete it, and add the file again.")
        files.sync(draft)
        draft.replace(target)
        files.sync(target, target.parent.parent)


def push(source: Source, git: Git, remote: str, commit: str) -> None:
    """Upload the commit's files. Git alone leaves that to a hook, which may not be there."""
    if is_used(source, commit):
        remotes.run_redacted(git, "lfs", "push", remote, commit)


def storage(source: Source) -> Path:
    return source.common_dir / (source.get("lfs.storage") or "lfs")
