"""The repository that a checkout borrows its objects and settings from."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import Self

from loopd.workspace.git import Git
from loopd.workspace.sandbox.git_calls import GitSandbox

Setting = tuple[str, str | None]
"""A key of git's config with its value. None stands for a key that is written without one."""

# On the host, a checkout sees the system's config anyway, and the command line's is loopd's own.
_USERS_SCOPES = ("global", "local", "worktree")


class Source:
    """What a checkout needs to know of a repository. Git is asked only once."""

    def __init__(
        self,
        git: Git,
        root: Path,
        sandbox: GitSandbox | None = None,
        withheld: tuple[str, ...] = (),
    ) -> None:
        self.git, self.root, self.sandbox, self.withheld = git, root, sandbox, withheld
        """In the checkouts that are made from it, git runs in `sandbox` and lacks `withheld`."""

    def with_git(self, git: Git) -> Self:
        """Return the same source, with what is known of it, for another way to run git."""
        other = copy.copy(self)
        other.git = git
        return other

    @cached_property
    def _layout(self) -> list[str]:
        options = ("--path-format=absolute", "--show-object-format", "--git-common-dir")
        return self.git("rev-parse", *options, "--git-dir").split("\n")

    @property
    def object_format(self) -> str:
        return self._layout[0]

    @property
    def common_dir(self) -> Path:
        return Path(self._layout[1])

    @property
    def own_dir(self) -> Path:
        """The git directory of the user's checkout. A linked worktree has its own."""
        return Path(self._layout[2])

    @property
    def excludes_file(self) -> Path:
        return self._personal_file("core.excludesfile", "ignore")

    @property
    def attributes_file(self) -> Path:
        return self._personal_file("core.attributesfile", "attributes")

    def _personal_file(self, key: str, name: str) -> Path:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return self.root / os.path.expanduser(self.get(key) or settings / "git" / name)

    @property
    def git_crypt_keys(self) -> Path | None:
        """The folder with git-crypt's keys, if the user's checkout is unlocked."""
        folders = (folder / "git-crypt" for folder in (self.own_dir, self.common_dir))
        return next(filter(Path.is_dir, folders), None)

    @cached_property
    def _scoped_settings(self) -> list[tuple[str, Setting]]:
        words = self.git("config", "--list", "--show-scope", "-z").split("\0")
        return list(zip(words[::2], map(parse_setting, words[1::2]), strict=False))

    @property
    def settings(self) -> list[Setting]:
        """The user's settings as git resolves them there, with every `includeIf` applied."""
        # A container has a system config of its own.
        scopes = ("system", *_USERS_SCOPES) if self.sandbox else _USERS_SCOPES
        return [setting for scope, setting in self._scoped_settings if scope in scopes]

    def get(self, key: str) -> str | None:
        """Return the value of a setting from any scope. Section and name are in lower case."""
        return dict(setting for _scope, setting in self._scoped_settings).get(key)

    @property
    def promisor_remotes(self) -> list[str]:
        """The remotes from which a partial clone gets the objects that it lacks."""
        marked = [
            key.removeprefix("remote.").removesuffix(".promisor")
            for key, value in self.settings
            if key.startswith("remote.") and key.endswith(".promisor") and value != "false"
        ]
        return marked or list(filter(None, [self.get("extensions.partialclone")]))

    def is_being_rebased(self, branch: str) -> bool:
        """Return whether a rebase needs the branch. Git lists such a checkout as detached."""
        head_names = (
            *self.common_dir.glob("rebase-*/head-name"),
            *self.common_dir.glob("worktrees/*/rebase-*/head-name"),
        )
        return any(
            os.fsdecode(file.read_bytes()).strip() == f"refs/heads/{branch}" for file in head_names
        )

    def fetch_missing_blobs(self, commit: str) -> None:
        """In a partial clone, fetch the commit's files. Only this repository has the login."""
        for remote in self.promisor_remotes[:1]:
            listed = self.git("rev-list", "--objects", "--missing=print", "--no-walk", commit)
            missing = [line[1:] for line in listed.splitlines() if line.startswith("?")]
            if missing:
                options = ("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
                git = self.git.with_settings("fetch.negotiationAlgorithm=noop")
                wanted = "\n".join(missing) + "\n"
                git("fetch", "-q", *options, "--filter=blob:none", "--stdin", remote, stdin=wanted)


def parse_setting(entry: str) -> Setting:
    """Return the key and value of one entry of `git config --list -z`."""
    key, has_value, value = entry.partition("\n")
    return key, value if has_value else None
