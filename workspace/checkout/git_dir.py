"""A checkout's `.git`, which borrows the objects of the user's repository and shares no more."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files, links
from loopd.workspace.checkout import git_config, lfs
from loopd.workspace.checkout.source import Setting, Source

# An included file is out of reach of `git config`, so no command can remove a remote's `pushurl`
# and keep its `url`.
_INHERITED_CONFIG = "inherited-config"
_INHERITED_REFS = "inherited-refs"
_SORTED = b"# pack-refs with: sorted \n"


class GitDir:
    def __init__(self, source: Source, path: Path, settings: Sequence[Setting] = ()) -> None:
        """Name the git directory at `path`. Its config has `settings` on top of the user's."""
        self.source, self.path, self._settings = source, path, settings

    @property
    def is_ours(self) -> bool:
        """Whether loopd has made it, and not `git init`, `git worktree` or `git refs migrate`."""
        return (self.path / _INHERITED_CONFIG).exists() and not (self.path / "reftable").exists()

    def create(self, commit: str, branch: str | None) -> None:
        """Make the directory, with HEAD at the commit and no index."""
        git = replace(self.source.git, cwd=self.path.parent)
        git = git.with_env(GIT_DEFAULT_REF_FORMAT="files")  # loopd writes refs as files
        git = git.with_env(GIT_CEILING_DIRECTORIES=str(git.cwd.parent))
        git("init", "-q", "--template=", f"--object-format={self.source.object_format}")
        with (self.path / "config").open("ab") as config:
            config.write(git_config.render([("include.path", _INHERITED_CONFIG)]))
        files.write(self.path / "HEAD", f"ref: refs/heads/{branch}\n" if branch else f"{commit}\n")
        if branch:
            files.write(self.path / "refs/heads" / branch, f"{commit}\n")
        self.inherit_settings()
        self.inherit_refs(but=branch)
        self.inherit_hooks()
        self.inherit_attributes()
        keys = self.source.git_crypt_keys
        if keys:
            shutil.copytree(keys, self.path / "git-crypt")

    def secure(self) -> None:
        """Remove all that could lead loopd out of it. Call it whenever a sandbox has ended.

        Then loopd may use its files as any others, and have git on the host read its objects.
        """
        if not self.source.sandbox:
            return
        if self.path.is_symlink() or self.path.is_fifo():
            files.empty_folder(self.path)
        if not self.path.is_dir():
            return
        # loopd never enters `modules`, and makes the other two anew.
        links.remove_all(self.path, but=("modules", "hooks", lfs.FURTHER_STORE))
        if (self.path / "objects").is_dir():
            if not (self.path / "objects/info/alternates").is_file():
                files.remove(self.path / "objects/info")
            self._borrow_objects()

    def _borrow_objects(self) -> None:
        stores = [self.source.common_dir / "objects", *lfs.further_stores(self.source, self.path)]
        files.update(self.path / "objects/info/alternates", b"".join(b"%s\n" % s for s in stores))

    def inherit_settings(self) -> None:
        """Write the config, and where the objects are, as the user's repository has them now."""
        common = self.source.common_dir
        self._borrow_objects()
        settings = [*git_config.inherited(self.source), *self._settings]
        files.update(self.path / _INHERITED_CONFIG, git_config.render(settings))
        if (common / "shallow").exists():
            files.update(self.path / "shallow", (common / "shallow").read_bytes())
        else:
            files.remove(self.path / "shallow")

    def inherit_refs(self, *, but: str | None) -> None:
        """Copy the user's branches and tags, except for one branch.

        They are written as packed refs, so a ref that was set in the checkout wins over its copy.
        """
        fields = "--format=%(objectname) %(refname)"
        listed = self.source.git("for-each-ref", fields, "refs/heads", "refs/remotes", "refs/tags")
        own = f" refs/heads/{but}"
        lines = [f"{line}\n" for line in listed.split("\n") if line and not line.endswith(own)]
        packed = _SORTED + os.fsencode("".join(lines))
        self._unpack_own_refs()
        files.update(self.path / "packed-refs", packed)
        files.update(self.path / _INHERITED_REFS, packed)
        for head in self.source.common_dir.glob("refs/remotes/*/HEAD"):
            files.update(self.path / head.relative_to(self.source.common_dir), head.read_bytes())

    def inherit_hooks(self) -> None:
        """Replace the hooks with copies of the user's. A link still leads to the same file."""
        hooks = files.empty_folder(self.path / "hooks")
        for hook in self.source.common_dir.glob("hooks/*"):
            if hook.is_symlink():
                (hooks / hook.name).symlink_to(os.path.realpath(hook))
            elif hook.suffix != ".sample":
                files.copy(hook, hooks / hook.name)

    def inherit_attributes(self, more: bytes = b"") -> None:
        """Write the user's own attributes, and then `more`."""
        own = files.read_left_by_agent(self.source.common_dir / "info/attributes", 1 << 24) or b""
        files.update(self.path / "info/attributes", own + b"\n" + more)

    def has_empty_files(self) -> bool:
        """Return whether a power cut has left an empty file where git never writes one."""
        patterns = ("HEAD", "config", "index", "refs/**/*", "objects/??/*", "objects/pack/pack-*")
        return any(
            path.is_file() and path.stat().st_size == 0 and not _is_temporary(path)
            for pattern in patterns
            for path in self.path.glob(pattern)
        )

    def _unpack_own_refs(self) -> None:
        """Give a file to each of the checkout's own refs that a `git gc` there has packed."""
        packed = files.read_left_by_agent(self.path / "packed-refs", 1 << 30) or _SORTED
        if packed.startswith(_SORTED):
            return
        copied = files.read_left_by_agent(self.path / _INHERITED_REFS, 1 << 30) or b""
        for line in set(packed.splitlines()) - set(copied.splitlines()):
            commit, _, name = os.fsdecode(line).partition(" ")
            if name.startswith("refs/") and ".." not in name and not (self.path / name).exists():
                files.update(self.path / name, f"{commit}\n".encode())


def _is_temporary(path: Path) -> bool:
    return path.name.startswith("tmp_") or path.suffix in (".lock", ".keep", ".promisor")
