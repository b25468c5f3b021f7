"""The folder from which a run's config, prompts and engine settings are read.

That is the user's checkout. But they may have a pull request from a fork checked out there, so a
run on such a one reads a copy of its base, with the user's own uncommitted files on top.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import listing
from loopd.config import loader
from loopd.config.loader import Flags, Values
from loopd.config.snapshot import Inputs
from loopd.statemachine.forge_parts import Adoption
from loopd.workspace import agent_settings, files, links
from loopd.workspace.repository import Repository


@dataclass(frozen=True)
class ConfigFolder:
    root: Path
    checkout: Path
    foreign: frozenset[str] = frozenset()
    """The paths at which the checkout does not have the base's files."""

    def read(self, explicit: Path | None, flags: Flags) -> Values:
        """Return the merged config files, with the flags applied."""
        if flags.preset and Path(flags.preset).is_absolute():
            flags = replace(flags, preset=str(self._locate(Path(flags.preset))))
        values = loader.from_files(self.root, explicit and self._locate(explicit), flags.preset)
        return loader.with_flags(values, flags)

    def for_checkout(self, inputs: Inputs) -> Inputs:
        """Return the inputs with their paths in the checkout, since a copy does not last."""
        if self.root == self.checkout:
            return inputs
        old, new = (json.dumps(str(path))[:-1] for path in (self.root, self.checkout))
        return replace(inputs, values=json.loads(json.dumps(inputs.values).replace(old, new)))

    def _locate(self, path: Path) -> Path:
        real = Path(os.path.realpath(path.parent), path.name)
        if self.root == self.checkout or not real.is_relative_to(self.checkout):
            return path
        return self.root / real.relative_to(self.checkout)


@contextmanager
def folder_for(repository: Repository, adoption: Adoption | None) -> Iterator[ConfigFolder]:
    if adoption and adoption.trusted_base:
        with temporary(repository, adoption.trusted_base, adoption.head) as folder:
            yield folder
    else:
        yield ConfigFolder(repository.root, repository.root)


@contextmanager
def temporary(repository: Repository, base: str, head: str) -> Iterator[ConfigFolder]:
    with tempfile.TemporaryDirectory(prefix="loopd-base-") as scratch:
        yield _make(repository, base, head, Path(scratch).resolve() / repository.root.name)


def lasting(repository: Repository, base: str, head: str, root: Path) -> Path:
    """Return the copy at `root`, which is made if it is not there."""
    if not root.exists():
        scratch = files.empty_folder(root.with_suffix(".new"))
        _make(repository, base, head, scratch / "files").root.rename(root)
        files.sync_filesystem(root)
        files.remove(scratch)
    return root


def check(
    repository: Repository, adoption: Adoption | None, inputs: Inputs, folder: ConfigFolder
) -> None:
    """Raise unless these inputs keep the code of a fork, if the run has any, in a sandbox."""
    if not (adoption and adoption.trusted_base):
        return
    config = inputs.config
    if config.sandbox.kind == "none":
        ignored = " The loopd.toml in your checkout is not the base's, and so does not count."
        raise InputError(
            f"{adoption.pr_url} comes from a fork, so its code runs only in a sandbox. Set "
            'kind = "bubblewrap" or "container" under [sandbox], and `loopd doctor` checks it.'
            + (ignored if loader.FILE_NAME in folder.foreign else "")
        )
    git = repository.git
    start = git("merge-base", adoption.trusted_base, adoption.head)
    theirs = folder.foreign.intersection(git.changed_paths(start, adoption.head))
    # These are found in the checkout as it is, each time that they are needed.
    adapters = [inputs.values.get("adapters"), config.notify]
    named = json.dumps([adapters, config.sandbox.read, config.sandbox.write], ensure_ascii=False)
    used = [path for path in theirs if re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", named)]
    if used:
        raise InputError(
            f"the config uses {listing(sorted(used))} in your checkout, where {adoption.pr_url} "
            "may have changed that. Switch to the base branch, and try again."
        )


def _make(repository: Repository, base: str, head: str, root: Path) -> ConfigFolder:
    git, checkout = repository.git, repository.root
    root.mkdir()
    writer = replace(git, cwd=root).with_env(
        GIT_DIR=git("rev-parse", "--absolute-git-dir"),
        GIT_WORK_TREE=str(root),
        GIT_INDEX_FILE=f"{root}.index",
        GIT_LFS_SKIP_SMUDGE="1",
    )
    writer("read-tree", "--reset", "-u", "--no-sparse-checkout", base)
    has_files = git.ask("rev-parse", "--is-inside-work-tree") == "true" and git.commit_of("HEAD")
    if not has_files:
        return ConfigFolder(root, checkout)
    uncommitted = {
        *git.paths("diff-index", "--name-only", "--no-renames", "--ignore-submodules", "HEAD"),
        *git.paths("ls-files", "--others", "--directory"),
    }
    foreign = frozenset({*git.changed_paths(base, "HEAD"), *_applied(repository, base, head)})
    with_foreign = {str(folder) for path in foreign for folder in Path(path).parents}
    for path in {path.rstrip("/") for path in uncommitted} - foreign - with_foreign:
        if links.inside(root, path):
            _add_own(checkout / path, root / path)
    return ConfigFolder(root, checkout, foreign)


def _applied(repository: Repository, base: str, head: str) -> list[str]:
    """Return the files that the checkout has as the change has them, as after `git apply`."""
    git = repository.git
    changed = set(git.changed_paths(base, head))
    entries = (entry.partition("\t") for entry in git.paths("ls-tree", "-r", head))
    blobs = {
        path: fields.split()[2]
        for fields, _, path in entries
        if path in changed and "\n" not in path and links.regular_file(repository.root, path)
    }
    names = "".join(f"./{path}\n" for path in blobs)
    found = git("hash-object", "--no-filters", "--stdin-paths", stdin=names).split()
    return [path for path, blob in zip(blobs, found, strict=True) if blobs[path] == blob]


def _add_own(own: Path, target: Path) -> None:
    """Add a file or folder of the user's. Settings are copied, as a checkout may replace them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    files.remove(target)
    if not (agent_settings.is_one(f"{own.parent.name}/{own.name}") or own.name == ".env"):
        target.symlink_to(own)
        return
    for path in filter(Path.is_file, own.iterdir() if own.is_dir() else [own]):
        files.copy(path, target / path.relative_to(own), follow=True)
