"""The user's repository, which loopd only reads."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from loopd.common.errors import InputError
from loopd.common.text import count
from loopd.common.urls import is_url
from loopd.workspace.git import Git


@dataclass(frozen=True)
class Base:
    commit: str
    tree: str
    branch: str


def any_commit(git: Git) -> str | None:
    """Return a commit of the repository, if it has one.

    `--all` would also read each worktree's HEAD, which is invalid while a worktree is being made.
    """
    refs = ("HEAD", "--branches", "--remotes", "--tags")
    return git("rev-list", "-1", "--ignore-missing", *refs, "--") or None


class Repository:
    def __init__(self, root: Path, git_dir: str | None = None, url: str | None = None) -> None:
        """Open the repository at `root`. With a `url`, it is loopd's clone of that URL."""
        self.root, self.url, self.address = root, url, url or str(root)
        self.git = Git(Path(git_dir) if git_dir and not root.is_dir() else root)

    @classmethod
    def find(cls, place: str) -> Self:
        path = Path(os.path.expanduser(place))
        if not path.is_dir():
            if is_url(place):
                raise InputError("here --repo takes a local path. Clone the repository first.")
            raise InputError(f"there is no folder {place}. Give a git repository with --repo.")
        found = Git(path).attempt("rev-parse", "--show-toplevel")
        if found.code == 0:
            return cls(Path(found.out))
        if Git(path).ask("rev-parse", "--is-bare-repository") == "true":
            return cls(path.resolve())
        if "safe.directory" in found.err:
            raise InputError(found.err.removeprefix("fatal: "))
        raise InputError(
            f"{path.resolve()} is not in a git repository. "
            "Go to one, name one with --repo, or start one with `git init`."
        )

    def without_hooks(self) -> Self:
        """Return the repository with git's hooks off, here and in the checkouts made from it."""
        other = copy.copy(self)
        other.git = self.git.with_settings(f"core.hooksPath={os.devnull}")
        return other

    def base(self, branch: str | None, remote: str) -> Base:
        names = [f"refs/heads/{branch}", branch, f"{remote}/{branch}"] if branch else ["HEAD"]
        commit = next(filter(None, map(self.git.commit_of, names)), None)
        if commit is None:
            if not branch or not any_commit(self.git):
                raise InputError(f"{self.root} has no commits yet. Make a first commit.")
            raise InputError(
                f"the base branch {branch!r} is not in {self.address}. "
                "`git branch --all` lists the branches."
            )
        name = branch or self.git.ask("symbolic-ref", "-q", "--short", "HEAD") or commit
        return Base(commit, self.git.tree_of(commit), name)

    def since(self, revision: str) -> tuple[Base, Base]:
        """Return the base and the head of the commits that HEAD has and `revision` does not.

        The base is their merge base, since `revision` may have advanced.
        """
        head = self.base(None, "")
        commit = self.git.commit_of(revision)
        if not commit:
            raise InputError(
                f"there is no commit {revision!r} in {self.root}. See `git log --all`."
            )
        fork = self.git.ask("merge-base", commit, head.commit)
        if not fork:
            raise InputError(
                f"{revision} and HEAD have no commit in common. In a shallow clone, run "
                "`git fetch --unshallow` first."
            )
        if fork == head.commit:
            raise InputError(f"HEAD has no commits that {revision} lacks. Name an earlier one.")
        return Base(fork, self.git.tree_of(fork), revision), head

    def last(self, number: int) -> tuple[Base, Base]:
        """Return the base and the head of the last commits, following first parents.

        A repository's first commit is compared with the empty tree.
        """
        head = self.base(None, "")
        commits = self.git("rev-list", "--first-parent", f"-{number + 1}", head.commit).split()
        if len(commits) > number:
            return Base(commits[-1], self.git.tree_of(commits[-1]), f"HEAD~{number}"), head
        if self.git("rev-parse", "--is-shallow-repository") == "true":
            raise InputError("this clone is too shallow for that. Run `git fetch --unshallow`.")
        if len(commits) < number:
            raise InputError(
                f"HEAD has only {count(len(commits), 'commit')}. Use --last {len(commits)}."
            )
        empty = self.git("hash-object", "-t", "tree", "--stdin")
        return Base(empty, empty, "the start"), head

    def messages(self, base: Base, head: Base) -> list[str]:
        """Return the messages from `base` to `head`, oldest first, each after its short id."""
        is_empty_tree = base.commit == base.tree
        exclude = [] if is_empty_tree else [f"^{base.commit}"]
        return self.git.paths("log", "--reverse", "--format=%h %B", head.commit, *exclude, "--")

    def is_dirty(self, *, but: tuple[str, ...] = ()) -> bool:
        others = [f":(exclude){path}" for path in but]
        return bool(self.git.ask("status", "--porcelain", "--", ".", *others))

    def is_branch_name(self, name: str) -> bool:
        valid = self.git.ask("check-ref-format", f"refs/heads/{name}") is not None
        return (
            valid and not name.startswith("-") and name != "HEAD" and len(os.fsencode(name)) < 240
        )

    def clashing_branch(self, name: str) -> str | None:
        """Return a branch that has this name, or that rules it out as `a` does `a/b`."""
        return _clash(name, self._refs_near(name))

    def is_free(self, branch: str) -> bool:
        """Return whether a branch name is unused, both here and on the remotes as last fetched.

        A push would collide with a remote branch of the same name.
        """
        refs = self._refs_near(branch, f"refs/remotes/*/{branch}")
        return not (any(ref.startswith("refs/remotes/") for ref in refs) or _clash(branch, refs))

    def _refs_near(self, branch: str, *patterns: str) -> list[str]:
        """Return the refs that match a pattern, and the branches with the same first part."""
        top = f"refs/heads/{branch.partition('/')[0]}"
        return self.git("for-each-ref", "--format=%(refname)", top, *patterns).splitlines()

    def checkouts_of(self, branch: str) -> list[Path]:
        blocks = self.git("worktree", "list", "--porcelain").split("\n\n")
        return [
            Path(lines[0].removeprefix("worktree "))
            for lines in map(str.splitlines, blocks)
            if f"branch refs/heads/{branch}" in lines
        ]

    def require_present(self) -> None:
        if not self.git.cwd.is_dir():
            raise InputError(
                f"the run's repository is no longer at {self.root}. "
                "Move it back, or put a symbolic link there."
            )

    def common_dir(self) -> Path:
        return Path(self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))


def _clash(name: str, refs: list[str]) -> str | None:
    for branch in (ref.removeprefix("refs/heads/") for ref in refs):
        if f"{name}/".startswith(f"{branch}/") or branch.startswith(f"{name}/"):
            return branch
    return None
