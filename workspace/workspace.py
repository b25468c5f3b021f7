"""A run's workspace: making it, looking at it, and restoring it.

Every method looks before it acts, so it can be called again after a crash at any point in it.
"""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from loopd.workspace import checkout, files, forge_logins, imports, links, processes
from loopd.workspace.checkout import borrowed, conversion, git_config
from loopd.workspace.checkout.git_dir import GitDir
from loopd.workspace.checkout.saved_settings import SavedSettings
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from loopd.workspace.repository import Repository
from loopd.workspace.sandbox import Sandbox
from loopd.workspace.sandbox.git_calls import GitSandbox

NO_COMMIT = "(initial)"
"""What `git status` names as HEAD on a branch that has no commit."""
# An agent that runs the tests leaves these, also in a project that has no .gitignore.
CACHES = ("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".DS_Store")
_FEW_FILES = 200
# These are in a run's folder.
EXCLUDES_FILE, FRESH_CHECKOUT, EXPORTS_GIT = "excludes", "checkout", "review/git"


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

    def without_changes(self) -> "Status":
        return replace(self, changed=[], untracked=[])


class Workspace:
    def __init__(
        self,
        repository: Repository,
        path: Path,
        run_id: str,
        run_folder: Path,
        mark: str,
        sandbox: GitSandbox | None,
        withheld: tuple[str, ...] = forge_logins.VARIABLES,
    ) -> None:
        self.repository, self.path, self.run_id, self.mark = repository, path, run_id, mark
        self.give_up: Callable[[], bool] = lambda: False
        """Returns whether to interrupt a slow hook or checkout."""
        self.repository_git = repository.git.with_env(**processes.marker(mark, "git"))
        self._run_folder, self._excludes = run_folder, run_folder / EXCLUDES_FILE
        # The workspace and its .git are made in these folders, and then moved into place.
        self._new, self._rebuilt = path.with_suffix(".new"), path.with_suffix(".rebuilt")
        self.source = Source(
            self.repository_git, repository.root, sandbox and self._bind(sandbox), withheld
        )
        self._own_settings = [("core.excludesFile", str(self._excludes))]
        self._leftovers: set[str] = set()
        self.last_status: Status | None = None
        """What `status` has returned last. It says nothing of any change since."""
        self.git_dir = GitDir(self.source, path / ".git", self._own_settings)
        self.settings = SavedSettings(self.git_dir, run_folder / "git-settings")
        self.git = checkout.git_in(self.source, path).with_settings(
            f"core.excludesFile={self._excludes}"
        )
        """Git in the run's own repository."""
        if sandbox and not sandbox.for_hooks:  # LFS writes even for `git status`
            self.git = self.git.with_settings("lfs.storage=/tmp/lfs")

    def _bind(self, sandbox: GitSandbox) -> GitSandbox:
        """Return the sandbox with this run's checkouts, and with what they borrow."""

        @cache
        def common() -> Sandbox:
            return borrowed.lend(sandbox.common(), self.source).allowing(read=[self._excludes])

        def after_command() -> None:
            if sandbox.for_hooks:
                self.git_dir.secure()

        others = (self._run_folder / name for name in (FRESH_CHECKOUT, EXPORTS_GIT))
        checkouts = (self.path, self._new, *others)
        return replace(sandbox, common=common, checkouts=checkouts, after_command=after_command)

    @cached_property
    def committer(self) -> Git:
        """Git in the user's repository, with an identity even if they have none."""
        identity = git_config.missing_identity(self.source)
        return self.repository_git.with_settings(*map("=".join, identity))

    @property
    def inspector(self) -> Git:
        """Git with the user's settings and the run's objects. New objects go to the run's."""
        if not self.exists:
            return self.committer
        objects = str(self.git_dir.path / "objects")
        return self.committer.with_env(GIT_OBJECT_DIRECTORY=objects, GIT_NO_REPLACE_OBJECTS="1")

    @property
    def interruptible_source(self) -> Source:
        """The source for a checkout, which may be slow and so gives up if the run is to stop."""
        return self.source.with_git(replace(self.repository_git, give_up=self.give_up))

    @property
    def exists(self) -> bool:
        return self.git_dir.path.exists() or (self.path.exists() and self._rebuilt.exists())

    def create(self, commit: str, branch: str, remote: str) -> None:
        """Make the workspace. It appears at its path only once it is complete."""
        self.remove()
        files.remove(self._run_folder / "git-settings")
        source, settings = self.interruptible_source, self._own_settings
        checkout.make(source, self._new, commit, branch=branch, remote=remote, settings=settings)
        self._new.rename(self.path)
        self.git_dir.secure()
        self.settings.restore()  # some of them name the folder
        # Git takes some files for changed as they come, such as those committed with CRLF against
        # their attributes. That must not count as anyone's work.
        changed = self.status().changed
        if changed:
            self.settings.store_as_they_are(changed)
            self.set_aside(changed, self._new)
            self.git("checkout-index", "--all", "--index", "--quiet")
            self.remove_unfinished()

    def rebuild(self, commit: str, branch: str) -> None:
        """Make the run's repository again at a commit, and leave all the files as they are.

        The old one is moved into the run's folder.
        """
        new = GitDir(self.source, files.empty_folder(self._rebuilt) / ".git", self._own_settings)
        new.create(commit, branch)
        git = self.git.with_env(GIT_DIR=str(new.path), GIT_WORK_TREE=str(self.path))
        git = git.writing(self._rebuilt)
        git("read-tree", "HEAD")
        git("update-index", "-q", "--refresh")
        files.sync_filesystem(self._rebuilt)
        if os.path.lexists(self.git_dir.path):
            shutil.move(
                self.git_dir.path, tempfile.mkdtemp(prefix="old-git-", dir=self._run_folder)
            )
        new.path.rename(self.git_dir.path)
        files.remove(self._rebuilt)
        self.git_dir.secure()
        self.settings.restore()

    def remove(self) -> None:
        self.remove_unfinished()
        files.remove(self._rebuilt)
        files.remove(self.path)
        self.remove_link()

    def remove_unfinished(self) -> None:
        files.remove(self._new)

    def remove_link(self) -> None:
        """Remove the entry that the user's repository has for a worktree of release 0.1.0."""
        files.remove(conversion.entry_of(self.source.common_dir, self.path))

    def ignore(self, leftovers: Iterable[str]) -> None:
        """Make caches and these paths count as ignored, on top of the user's own excludes."""
        self._leftovers = set(leftovers)
        own = "\n".join(["", *CACHES, *map(ignore_pattern, sorted(self._leftovers)), ""])
        files.update(self._excludes, self._users_excludes + os.fsencode(own))

    @cached_property
    def _users_excludes(self) -> bytes:
        paths = (self.source.excludes_file, self.source.common_dir / "info/exclude")
        return b"\n".join(path.read_bytes() for path in paths if path.is_file())

    def status(self) -> Status:
        options = ("--porcelain=v2", "--branch", "--no-renames", "--no-ahead-behind", "-unormal")
        scope = ("--ignored=matching", "--ignore-submodules=dirty")
        headers, changed, untracked, ignored = {}, [], [], []
        for entry in self.git.paths("status", *options, *scope):
            if entry[0] == "#":
                headers[entry.split(" ")[1]] = entry.split(" ", 2)[2]
            elif entry[0] == "?" and entry[2:] not in self._leftovers:  # `!` in a .gitignore
                untracked.append(entry[2:])
            elif entry[0] in "?!":
                ignored += [] if entry.endswith(CACHES) else [entry[2:]]
            else:
                changed.append(entry.split(" ", 10 if entry[0] == "u" else 8)[-1])
        branch = None if headers["branch.head"] == "(detached)" else headers["branch.head"]
        self.last_status = Status(headers["branch.oid"], branch, changed, untracked, ignored)
        return self.last_status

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
        folder = Path(tempfile.mkdtemp(prefix="loopd-"))
        try:
            shutil.copy2(self.git_dir.path / "index", folder / "index")
            yield self.git.writing(folder).with_env(GIT_INDEX_FILE=str(folder / "index"))
        finally:
            files.remove(folder)  # `TemporaryDirectory` may follow a link that a filter has left

    def snapshot(self) -> str:
        """Return the tree of the files as they are now."""
        with self.scratch_index() as git:
            # It continues past what it cannot add, such as a nested repository with no commit.
            if git.attempt("add", "--all", "--ignore-errors").code not in (0, 1):
                git("add", "--all")
            return git("write-tree")

    def commit_snapshot(self, parent: str, message: str, merging: str | None = None) -> str:
        """Return a commit of the files as they are now. It is on no branch, and passes no hook."""
        parents = ["-p", parent, *(("-p", merging) if merging else ())]
        return self.git("commit-tree", "--no-gpg-sign", *parents, self.snapshot(), stdin=message)

    @property
    def is_merging(self) -> bool:
        return (self.git_dir.path / "MERGE_HEAD").exists()

    def set_merge_head(self, commit: str | None) -> None:
        """Have the next commit be a merge of this one, whoever makes it."""
        path = self.git_dir.path / "MERGE_HEAD"
        files.remove(path)
        if commit:
            files.sync(files.write(path, f"{commit}\n"))

    def hook(self, name: str) -> Path | None:
        """Return the hook of this name that git would run in the workspace, if there is one."""
        # The question fails if hooks are switched off with core.hooksPath=/dev/null.
        path = self.git.ask("rev-parse", "--path-format=absolute", "--git-path", f"hooks/{name}")
        return Path(path) if path and os.access(path, os.X_OK) else None

    def ref(self, name: str) -> str:
        """Return the full name of one of the run's own refs."""
        return f"refs/loopd/{self.run_id}/{name}"

    def save_ref(self, name: str, commit: str) -> None:
        """Point one of the run's refs in the user's repository at a commit, to keep it."""
        imports.update_refs(self.source, [f"update {self.ref(name)} {commit}"])

    def sync_files(self, paths: Iterable[str]) -> None:
        """Flush these files to disk, and the refs that say which commit they belong to."""
        named = set(paths)
        if len(named) > _FEW_FILES:
            files.sync_filesystem(self.path)
            return
        refs = [*self.git_dir.path.glob("refs/heads/**/"), self.git_dir.path / "index"]
        regular = (links.regular_file(self.path, name) for name in named)
        files.sync(*filter(None, regular), *filter(Path.exists, refs))

    def set_aside(self, paths: Iterable[str], folder: Path) -> None:
        """Move files out of the workspace. They may be the user's, so none is overwritten."""
        for path in paths:
            source = links.inside(self.path, path)
            is_submodule = not path.endswith("/") and os.path.lexists(self.path / path / ".git")
            if source and os.path.lexists(source) and not is_submodule:
                shutil.move(source, links.new_path(folder, path))

    def changed_before(self, paths: Iterable[str], time_ns: float) -> list[str]:
        return [path for path in paths if _changed_ns(self.path / path) <= time_ns]

    def restore(self, aside: Path, before_ns: float = math.inf) -> list[str]:
        """Undo the changes made before a time, and return the tracked paths among them."""

        def set_aside_older(paths: list[str]) -> list[str]:
            found = self.changed_before(paths, before_ns)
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
            files.sync_filesystem(self.path)
            status = self.status()  # a .gitignore may have come back
        set_aside_older(status.untracked)
        return changed

    def drop_bytecode(self) -> None:
        """Delete bytecode. Python trusts it if a quick fix keeps the source's size and second."""
        sources = self.git.paths("ls-files", "*.py")
        for folder in {source.rpartition("/")[0] for source in sources}:
            # Few folders have one, and pathlib is slow to find that out for thousands.
            cached = f"{self.path}/{folder}/__pycache__"
            if os.access(cached, os.F_OK) and links.folder(self.path, cached):
                for compiled in Path(cached).glob("*.pyc"):
                    files.remove(compiled)

    def clear_locks(self, branch: str) -> None:
        """Remove the locks of the run's own git processes. Call it only once those are dead."""
        self.git_dir.secure()
        ours, common_dir = self.git_dir.path, self.source.common_dir
        for lock in (
            *ours.glob("*.lock"),
            *common_dir.glob(self.ref("*.lock")),
            common_dir / f"refs/heads/{branch}.lock",
            ours / f"refs/heads/{branch}.lock",
        ):
            # In a reftable repository and in a linked worktree, a part of the path is a file.
            with suppress(FileNotFoundError, NotADirectoryError):
                lock.unlink()


def ignore_pattern(path: str) -> str:
    """Return the line that makes git ignore this path. No line can hold a line break as it is."""
    escaped = re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)
    return "/" + re.sub(r"[\r\n]", "[[:cntrl:]]", escaped)


def _changed_ns(path: Path) -> int:
    """Return when a path last changed, or its folder if it was deleted.

    Unlike mtime, ctime cannot be set, and moves with a rename.
    """
    return (
        next(place for place in (path, *path.parents) if os.path.lexists(place)).lstat().st_ctime_ns
    )
