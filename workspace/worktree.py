"""A run's worktree: making it, looking at it, and restoring it.

Every method looks before it acts, so it can be called again after a crash at any point in it.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from loopd.workspace import files, processes
from loopd.workspace.git import Git
from loopd.workspace.repository import Repository

# An agent that runs the tests leaves these, also in a project that has no .gitignore.
CACHES = ("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".DS_Store")
_FEW_FILES = 200


@dataclass(frozen=True)
class Status:
    head: str
    branch: str | None
    changed: list[str]
    untracked: list[str]
    ignored: list[str]
    """The ignored paths, without the caches."""

    @property
    def dirty(self) -> bool:
        return bool(self.changed or self.untracked)


class Worktree:
    def __init__(
        self, repository: Repository, path: Path, run_id: str, excludes: Path, mark: str
    ) -> None:
        self.repository, self.path, self.run_id, self.mark = repository, path, run_id, mark
        self._excludes = excludes
        self.give_up: Callable[[], bool] = lambda: False
        """Returns whether to interrupt a slow hook or checkout."""
        self.repository_git = repository.git.with_env(**processes.marker(mark, "git"))
        self._settings = {"core.excludesFile": str(excludes), "core.sparseCheckout": "false"}

    @cached_property
    def _anonymous(self) -> Git:
        """Git without an identity, which would take one more command to find. It can read."""
        # Should the worktree lose its .git, git must not find a repository further up.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        return Git(
            self.path, {**self.repository_git.env, **_as_variables(self._settings), **ceiling}
        )

    @cached_property
    def git(self) -> Git:
        return self._anonymous.with_env(**self.coder_env)

    @cached_property
    def coder_env(self) -> dict[str, str]:
        """Settings for loopd's and the coder's git commands, which change no config file."""
        spare = {"user.name": "loopd", "user.email": os.environ.get("EMAIL") or "loopd@localhost"}
        missing = {key: value for key, value in spare.items() if key not in self._configured}
        return _as_variables(self._settings | missing)

    @cached_property
    def _configured(self) -> list[str]:
        """The names of those relevant settings that the user has made."""
        keys = r"^(user\.(name|email)|core\.excludesfile)$"
        return (
            self.repository_git.ask("config", "--name-only", "--get-regexp", keys) or ""
        ).split()

    @cached_property
    def common_dir(self) -> Path:
        return self.repository.common_dir()

    @property
    def git_dir(self) -> Path:
        return self.common_dir / "worktrees" / self.path.name

    @property
    def exists(self) -> bool:
        """Whether the worktree is complete. Git writes the index last."""
        return (self.path / ".git").is_file() and (self.git_dir / "index").exists()

    def remove(self) -> None:
        """Delete the worktree and its entry in git.

        Git's own command refuses a half-made one, whose entry can break `git fetch`.
        """
        files.remove(self.git_dir)
        files.remove(self.path)

    def add(self, commit: str) -> None:
        self.path.parent.mkdir(exist_ok=True)
        git = replace(self.repository_git, give_up=self.give_up)
        git("worktree", "add", "--quiet", "--detach", str(self.path), commit)

    def ignore(self, leftovers: Iterable[str]) -> None:
        """Make caches and these paths count as ignored, on top of the user's own excludes."""
        escaped = ("".join(f"\\{c}" if c in "\\*?[ " else c for c in path) for path in leftovers)
        own = "\n".join(["", *CACHES, *(f"/{path}" for path in escaped), ""])
        wanted = self._users_excludes + os.fsencode(own)
        if files.read_left_by_agent(self._excludes, len(wanted) + 1) == wanted:
            return
        # A living agent's git reads this file, and must never find it empty.
        draft = self._excludes.with_suffix(".tmp")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(wanted)
        draft.replace(self._excludes)

    @cached_property
    def _users_excludes(self) -> bytes:
        configured = None
        if "core.excludesfile" in self._configured:
            configured = self.repository_git.ask("config", "--type=path", "core.excludesFile")
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        path = self.repository.root / (configured or settings / "git" / "ignore")
        return path.read_bytes() if path.is_file() else b""

    def status(self) -> Status:
        options = ("--porcelain=v2", "--branch", "--no-renames", "--no-ahead-behind", "-unormal")
        scope = ("--ignored=matching", "--ignore-submodules=dirty")
        headers, changed, untracked, ignored = {}, [], [], []
        for entry in self._anonymous.paths("status", *options, *scope):
            if entry[0] == "#":
                headers[entry.split(" ")[1]] = entry.split(" ", 2)[2]
            elif entry[0] == "?":
                untracked.append(entry[2:])
            elif entry[0] == "!":
                ignored += [] if entry.endswith(CACHES) else [entry[2:]]
            else:
                changed.append(entry.split(" ", 10 if entry[0] == "u" else 8)[-1])
        branch = None if headers["branch.head"] == "(detached)" else headers["branch.head"]
        return Status(headers["branch.oid"], branch, changed, untracked, ignored)

    def untracked(self, status: Status) -> list[str]:
        """List untracked files singly, so that a coder can add to a new folder.

        A folder with many files is named as a whole.
        """
        folders, found = status.untracked, []
        inside = self.git.paths("ls-files", "--others", "--exclude-standard") if folders else []
        for folder in folders:
            paths = (
                [path for path in inside if path.startswith(folder)]
                if folder.endswith("/")
                else [folder]
            )
            found += paths if len(paths) <= _FEW_FILES else [f"{os.path.commonpath(paths)}/"]
        return found

    @contextmanager
    def scratch_index(self) -> Iterator[Git]:
        """Yield git with a copy of the index. It keeps the times, so no file is hashed again."""
        with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
            shutil.copy2(self.git_dir / "index", f"{folder}/index")
            yield self.git.with_env(GIT_INDEX_FILE=f"{folder}/index")

    def snapshot(self) -> str:
        """Return the tree of the files as they are now."""
        with self.scratch_index() as git:
            # It continues past what it cannot add, such as a nested repository with no commit.
            if git.attempt("add", "--all", "--ignore-errors").code not in (0, 1):
                git("add", "--all")
            return git("write-tree")

    def save_ref(self, name: str, commit: str) -> None:
        """Point one of the run's own refs at a commit, so that git keeps it."""
        self.repository_git("update-ref", f"refs/loopd/{self.run_id}/{name}", commit)

    def save_tree(self, name: str, tree: str, parent: str, message: str) -> str:
        """Save a tree in a commit that is on no branch, and so passes no hook."""
        commit = self.git("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message)
        self.save_ref(name, commit)
        return commit

    def set_aside(self, paths: Iterable[str], folder: Path) -> None:
        """Move files out of the worktree. They may be the user's, so none is overwritten."""
        for path in paths:
            source, target = self.path / path, folder / path
            if os.path.lexists(source) and not (source / ".git").is_file():  # a submodule stays
                while os.path.lexists(target):
                    target = target.with_name(f"{target.name}~")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)

    def restore(self, aside: Path, before_ns: float = math.inf) -> list[str]:
        """Undo the changes made before a time, and return the tracked paths among them."""

        def set_aside_older(paths: list[str]) -> list[str]:
            found = [path for path in paths if _changed_ns(self.path / path) <= before_ns]
            if found:
                aside.mkdir(parents=True, exist_ok=True)
                self.set_aside(found, aside)
            return found

        if aside.exists():  # a crash came in the middle, so newer files may be our own doing
            before_ns = math.inf
        status = self.status()
        changed = set_aside_older(status.changed)
        if changed:
            options = ("--source=HEAD", "--staged", "--worktree", "--pathspec-file-nul")
            git = self.git.with_env(GIT_LITERAL_PATHSPECS="1")
            git("restore", *options, "--pathspec-from-file=-", stdin="\0".join(changed))
            status = self.status()  # a .gitignore may have come back
        set_aside_older(status.untracked)
        return changed

    def drop_bytecode(self) -> None:
        """Delete bytecode. Python trusts it if a quick fix keeps the source's size and second."""
        sources = self.git.paths("ls-files", "*.py")
        for folder in {source.rpartition("/")[0] for source in sources}:
            # Few folders have one, and pathlib is slow to find that out for thousands.
            cache = f"{self.path}/{folder}/__pycache__"
            if os.access(cache, os.F_OK):
                for compiled in Path(cache).glob("*.pyc"):
                    compiled.unlink()

    def clear_locks(self, branch: str) -> None:
        """Remove the locks of the run's own git processes. Call it only once those are dead."""
        for lock in (
            *self.git_dir.glob("*.lock"),
            *self.common_dir.glob(f"refs/loopd/{self.run_id}/*.lock"),
            self.common_dir / f"refs/heads/{branch}.lock",
        ):
            lock.unlink(missing_ok=True)


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Return git settings as variables, numbered after those that the user has set."""
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), start=first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def _changed_ns(path: Path) -> int:
    """Return when a path last changed, or its folder if it was deleted.

    Unlike mtime, ctime cannot be set, and moves with a rename.
    """
    return (
        next(place for place in (path, *path.parents) if os.path.lexists(place)).lstat().st_ctime_ns
    )
