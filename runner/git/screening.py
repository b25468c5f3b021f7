"""Checks new commits before they leave the run's repository, and imports those that pass.

A later commit cannot take back what an earlier one has added, since history is pushed too. So
every commit is checked, and not only the last.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath

from loopd.common.markdown import bullets
from loopd.common.text import file_size
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.masked_paths import stands_for
from loopd.statemachine.results import Withheld
from loopd.workspace import imports, new_commits
from loopd.workspace.checkout import lfs
from loopd.workspace.git import GitError
from loopd.workspace.new_commits import NewCommits, Version

_COPIED = "is one of the files that are copied from the user's checkout"
_GIT_CRYPT_HEADER = b"\0GITCRYPT\0"


class UnsafeCommit(GitError):
    """A person's commit has a secret, a copied file or an oversized file in it."""


@dataclass(frozen=True)
class _Content:
    secret_line: int | None
    is_encrypted: bool


@dataclass
class Inspection:
    """New commits, and what they have in them."""

    commits: NewCommits
    versions: list[Version]
    unsafe: dict[Version, str] = field(default_factory=dict)
    """What is wrong with each version that may not be imported."""
    masked_messages: dict[str, str] = field(default_factory=dict)
    lfs_files: list[str] = field(default_factory=list)

    @property
    def is_safe(self) -> bool:
        return not (self.unsafe or self.masked_messages)


def inspect(context: Context, tip: str, since: str | None = None) -> Inspection:
    """Find what is unsafe in the commits up to `tip`. `since` defaults to the journaled head."""
    run = context.run
    commits = NewCommits(
        context.workspace.inspector, tip, [since or run.progress.head, run.created.base]
    )
    found = Inspection(commits, commits.versions())
    is_new = cache(lambda secret: not _is_in_base(context, secret))

    def secret_line(content: bytes) -> int | None:
        lines = context.secrets.find(content)
        return min((line for secret, line in lines.items() if is_new(secret)), default=None)

    blobs = {each.blob for each in found.versions if each.size <= context.config.max_file_size}
    contents = {}
    for id, content in commits.read([*commits.parents, *blobs]):
        found.lfs_files += filter(None, [lfs.pointer_in(content)])
        contents[id] = _Content(secret_line(content), content.startswith(_GIT_CRYPT_HEADER))
    to_encrypt = _paths_of_git_crypt(context, found.versions)
    for version in found.versions:
        problem = _file_problem(context, version) or _content_problem(
            contents[version.blob], to_encrypt=version.path in to_encrypt and version.size > 0
        )
        if secret_line(os.fsencode(version.path)):
            problem = problem or "has the value of one of the user's secrets in its name"
        if problem and not _is_allowed(context, version.path):
            found.unsafe[version] = problem
    for commit in commits.parents:
        if contents[commit].secret_line:
            message = commits.git("log", "-1", "--format=%B", commit)
            found.masked_messages[commit] = context.secrets.mask(message)
    return found if found.is_safe else _without_upstream(context, found)


def reason_to_withhold(context: Context, found: Inspection, head: str) -> Withheld | None:
    """Return why the work cannot be imported, if rewriting its commits would not be enough."""
    run, git, tip = context.run, found.commits.git, found.commits.tip
    if not _continues_the_run(context, found.commits, head):
        problem = (
            f"The commit {head[:10]} does not descend from the base {run.created.base[:10]}. Put "
            f"the change on top of {run.progress.head[:10]}, for example with `git reset --soft "
            f"{run.progress.head[:10]}`, and check that it undoes nothing of the base."
        )
        return Withheld(phase=run.state, problem=problem)
    if not found.unsafe:
        return None
    _refuse_users_commits(context, found)
    last = new_commits.entries(git, tip, {version.path for version in found.unsafe})
    staying = {
        version: problem
        for version, problem in found.unsafe.items()
        if problem != _COPIED and last.get(version.path, ("", ""))[1] == version.blob
    }
    if not staying:
        return None
    problem = (
        f"These cannot be committed:\n{_described(staying)}\nA secret belongs in the environment. "
        "A large file is deleted, ignored or stored in Git LFS. loopd then takes them out of the "
        "earlier commits."
    )
    return Withheld(phase=run.state, problem=problem, paths=printable([v.path for v in staying]))


def rewrite(context: Context, found: Inspection, unwanted: Collection[Version]) -> dict[str, str]:
    """Take these versions and any secrets in messages out of the commits, also in the workspace.

    The files themselves stay. Return each rewritten commit's replacement.
    """
    workspace = context.workspace
    git = replace(found.commits.git, timeout=context.commit_timeout)  # signing may wait
    replacements = found.commits.rewrite(git, unwanted, found.masked_messages)
    head = workspace.git("rev-parse", "HEAD")
    if head in replacements:
        workspace.git(
            "update-ref", "-m", "loopd: leave files out", "HEAD", replacements[head], head
        )
    if unwanted:
        paths = "\0".join({version.path for version in unwanted})
        literal = workspace.git.with_env(GIT_LITERAL_PATHSPECS="1")
        literal("reset", "-q", "--pathspec-file-nul", "--pathspec-from-file=-", stdin=paths)
    return replacements


@contextmanager
def importing(context: Context, found: Inspection) -> Iterator[None]:
    """Import safe commits with their LFS files. Point a ref at them inside the block."""
    assert found.is_safe
    workspace = context.workspace
    lfs.carry_back(workspace.source, workspace.git_dir.path, found.lfs_files)
    with imports.importing(workspace.source, context.run.id, found.commits):
        yield


def keep_if_safe(context: Context, name: str, commit: str) -> bool:
    """Import a commit that is on no branch under one of the run's refs. Return whether it was."""
    found = inspect(context, commit)
    if found.is_safe:
        with importing(context, found):
            context.workspace.save_ref(name, commit)
    return found.is_safe


def _file_problem(context: Context, version: Version) -> str | None:
    limit = context.config.max_file_size
    if _is_copied(context, version.path):
        return _COPIED
    if version.size > limit:
        return f"has {file_size(version.size)}, and `max_file_size` is {file_size(limit)}"
    return None


def _content_problem(content: _Content, *, to_encrypt: bool) -> str | None:
    if to_encrypt and not content.is_encrypted:
        return "was committed without git-crypt. Encrypt it with `git add --renormalize`"
    if content.secret_line:
        return f"has the value of one of the user's secrets in line {content.secret_line}"
    return None


def _paths_of_git_crypt(context: Context, versions: list[Version]) -> set[str]:
    """Return the files that git-crypt is to encrypt. A coder's own commit may have skipped that."""
    workspace = context.workspace
    if not (versions and (workspace.source.common_dir / "git-crypt").is_dir()):
        return set()
    paths = "".join(f"{version.path}\0" for version in versions)
    words = workspace.git("check-attr", "-z", "--stdin", "filter", stdin=paths).split("\0")
    filters = zip(words[::3], words[2::3], strict=False)
    return {path for path, name in filters if name.startswith("git-crypt")}


def _is_copied(context: Context, path: str) -> bool:
    """Return whether the file comes from the user's checkout, and the project does not have it."""
    names = {path, *map(str, PurePosixPath(path).parents)}
    if names.isdisjoint(context.local_files) or not os.path.lexists(context.repository.root / path):
        return False
    in_base = f"{context.run.created.base}:{path}"
    return context.workspace.repository_git.ask("cat-file", "-e", in_base) is None


def _is_allowed(context: Context, path: str) -> bool:
    [name] = printable([path])
    return any(stands_for(allowed, name) for allowed in context.run.progress.allowed)


def _is_in_base(context: Context, secret: str) -> bool:
    """Return whether the base has this value already, in a file or in a file's name."""
    git, base = context.workspace.repository_git, context.run.created.base
    # On stdin, since anyone can read a command line.
    if git.attempt("grep", "-q", "-F", "-f", "-", base, "--", stdin=secret).code == 0:
        return True
    return secret in git("ls-tree", "-r", "--name-only", base)


def _without_upstream(context: Context, found: Inspection) -> Inspection:
    """Excuse the commits that were merged from the base branch or from a remote."""
    commits = found.commits
    upstream = ("--remotes", f"refs/heads/{context.run.created.base_branch}")
    own = set(
        commits.git("rev-list", "--ignore-missing", *commits.range, "--not", *upstream).split()
    )
    return replace(
        found,
        unsafe={version: why for version, why in found.unsafe.items() if version.commit in own},
        masked_messages={id: text for id, text in found.masked_messages.items() if id in own},
    )


def _continues_the_run(context: Context, commits: NewCommits, head: str) -> bool:
    """Return whether `head` descends from the base, or from where the user has put the branch."""
    known = context.run.progress.head
    if head == known or (head in commits.parents and [known] in commits.parents.values()):
        return True
    starts = filter(None, (context.run.created.base, context.branch.tip()))
    return any(commits.git.is_ancestor(start, head) for start in starts)


def _refuse_users_commits(context: Context, found: Inspection) -> None:
    """Raise if something unsafe is on the user's copy of the branch, which is never rewritten."""
    git, tip = found.commits.git, context.branch.tip()
    theirs = {v: why for v, why in found.unsafe.items() if tip and git.is_ancestor(v.commit, tip)}
    if theirs:
        first = next(iter(theirs))
        raise UnsafeCommit(
            f"the commit {first.commit[:10]} on {context.branch.name} cannot be taken over:\n"
            f"{_described(theirs)}\nTake that out of the branch's history, or accept it "
            "with --allow PATH."
        )


def _described(unsafe: dict[Version, str]) -> str:
    lines = (f"{printable([version.path])[0]} {problem}" for version, problem in unsafe.items())
    return bullets(list(dict.fromkeys(lines)))
