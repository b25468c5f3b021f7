"""Makes a scratch repository: one that has a commit with its history, and nothing that came later.

It has no remote and no hooks, and does not name the repository that it was made from.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.checkout import git_config, lfs, local_files, submodules
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git

BRANCH = "main"
_NOT_COPIED = re.compile(r"(remote|url)\..*|core\.hookspath|.*\.gpgsign")
_UNSIGNED = [("commit.gpgsign", "false"), ("tag.gpgsign", "false")]


def make(source: Source, folder: Path, commit: str, *, borrow: bool = False) -> Source:
    """Make the repository with the commit checked out, and its submodules likewise.

    With `borrow` it copies no objects. That is quicker, but then it can read all of the source's.
    """
    source.fetch_missing_blobs(commit)
    folder.mkdir(parents=True, exist_ok=True)
    git, git_dir = replace(source.git, cwd=folder), folder / ".git"
    options = (f"--initial-branch={BRANCH}", f"--object-format={source.object_format}")
    git.with_env(GIT_DEFAULT_REF_FORMAT="files")("init", "-q", "--template=", *options)
    _copy_settings(source, git_dir)
    if source.promisor_remotes:  # a partial clone lacks the files of older commits
        files.write(git_dir / "shallow", f"{commit}\n")
    tags = _tags_of(source, commit)
    if borrow:
        add_objects(source, git_dir, commit)
    else:
        _copy_objects(source, git, [commit, *tags.values()])
        _copy_lfs_files(source, git_dir, commit)
    refs = tags | {f"refs/heads/{BRANCH}": commit}
    files.write(git_dir / "packed-refs", "".join(f"{id} {name}\n" for name, id in refs.items()))
    git("read-tree", "--reset", "-u", "HEAD")
    for submodule in submodules.of(git, folder, commit):
        copy = submodules.users_copy(source, submodule)
        if copy and copy.git.commit_of(submodule.commit):
            make(copy, folder / submodule.path, submodule.commit, borrow=borrow)
    return Source(git, folder)


def add_objects(source: Source, git_dir: Path, commit: str) -> None:
    """Let a scratch repository check out a commit of the source, by borrowing its objects."""
    source.fetch_missing_blobs(commit)
    with (git_dir / "objects/info/alternates").open("ab") as alternates:
        alternates.write(b"%s\n" % (source.common_dir / "objects"))
    _copy_lfs_files(source, git_dir, commit)


def copy_local_files(source: Source, repository: Source, paths: Iterable[str]) -> None:
    """Copy files from the source's checkout, but none that it tracks, since those came later."""
    tracked = source.git.paths("ls-files", "--recurse-submodules")
    local_files.copy_in(repository.git, paths, source.root, "HEAD", but=tracked)


def duplicate(original: Path, folder: Path) -> None:
    """Copy a scratch repository. Git never changes a pack, so the two share theirs on disk."""

    def copy(path: str, target: str) -> None:
        is_pack = Path(path).parent.parts[-3:] == (".git", "objects", "pack")
        (os.link if is_pack else shutil.copy2)(path, target)

    shutil.copytree(original, folder, symlinks=True, copy_function=copy)


def _copy_settings(source: Source, git_dir: Path) -> None:
    settings = [each for each in git_config.inherited(source) if not _NOT_COPIED.fullmatch(each[0])]
    with (git_dir / "config").open("ab") as config:
        config.write(git_config.render([*settings, *_UNSIGNED]))
    for name in ("shallow", "info/attributes", "info/exclude"):
        if (source.common_dir / name).is_file():
            files.copy(source.common_dir / name, git_dir / name, follow=True)
    if source.git_crypt_keys:
        shutil.copytree(source.git_crypt_keys, git_dir / "git-crypt")


def _tags_of(source: Source, commit: str) -> dict[str, str]:
    """Return the tags in the commit's history, from which many builds take their version."""
    which = "--points-at" if source.promisor_remotes else "--merged"
    fields = "--format=%(refname) %(objectname)"
    listed = source.git("for-each-ref", fields, f"{which}={commit}", "refs/tags")
    return dict(line.split(" ") for line in listed.splitlines())


def _copy_objects(source: Source, git: Git, tips: list[str]) -> None:
    limit = [f"--shallow {tips[0]}"] if source.promisor_remotes else []
    wanted = "".join(f"{line}\n" for line in (*limit, *tips))
    with tempfile.TemporaryFile(dir=git.cwd) as pack:
        options = ("--revs", "--stdout", "--delta-base-offset", "-q")
        source.git("pack-objects", *options, stdin=wanted, into=pack)
        git("index-pack", "--stdin", stdin=pack)


def _copy_lfs_files(source: Source, git_dir: Path, commit: str) -> None:
    """Copy the commit's files in LFS. The checkout reports any that the source lacks."""
    if not lfs.is_used(source, commit):
        return
    lfs.fetch(source, "origin", commit)
    for line in source.git("lfs", "ls-files", "--long", commit).splitlines():
        id = line.partition(" ")[0]
        name = Path("objects", id[:2], id[2:4], id)
        with suppress(FileNotFoundError):
            files.copy(lfs.storage(source) / name, git_dir / "lfs" / name)
