"""Checks new commits before they leave the run's repository, and imports those that pass.

A later commit cannot take back what an earlier one has added, since history is pushed too. So
every commit is checked, and not only the last.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopd.common.markdown import bullets
from loopd.runner.base.context import Context
from loopd.runner.git import unsafe_files
from loopd.runner.git.paths import printable
from loopd.runner.git.unsafe_files import FileProblem
from loopd.statemachine.results import Withheld
from loopd.storage import locks
from loopd.workspace import imports, new_commits
from loopd.workspace.checkout import lfs
from loopd.workspace.git import GitError, on_failure
from loopd.workspace.imported_packs import ImportedPacks
from loopd.workspace.new_commits import NewCommits, Version


class UnsafeCommit(GitError):
    """A commit breaks one of the rules in `unsafe_files`, and no coder is there to fix it."""


@dataclass
class Inspection:
    """New commits, and what they have in them."""

    commits: NewCommits
    versions: list[Version]
    unsafe: dict[Version, FileProblem] = field(default_factory=dict)
    """What is wrong with each version that may not be imported."""
    masked_messages: dict[str, str] = field(default_factory=dict)
    lfs_files: list[str] = field(default_factory=list)

    @property
    def is_safe(self) -> bool:
        return not (self.unsafe or self.masked_messages)


def inspect(context: Context, tip: str, since: str | None = None) -> Inspection:
    """Find what is unsafe in the commits up to `tip`. `since` defaults to the journaled head."""
    run = context.run
    known = [since or run.progress.head, run.created.base, run.progress.merge_head]
    commits = NewCommits(context.workspace.inspector, tip, list(filter(None, known)))
    found = Inspection(commits, commits.versions())
    rules, by_blob = unsafe_files.Rules(context, found.versions), defaultdict(list)
    for version in found.versions:
        by_blob[version.blob].append(version)
    readable = {each.blob for each in found.versions if each.size <= context.config.max_file_size}
    unread = ((blob, None) for blob in by_blob.keys() - readable)
    for id, content in itertools.chain(commits.read([*commits.parents, *readable]), unread):
        found.lfs_files += filter(None, [lfs.pointer_in(content or b"")])
        problems = {version: rules.problem(version, content) for version in by_blob.get(id, ())}
        found.unsafe |= {version: problem for version, problem in problems.items() if problem}
        if content and id in commits.parents:
            _header, _, message = content.partition(b"\n\n")
            if rules.secret_line(message):
                found.masked_messages[id] = context.secrets.mask(os.fsdecode(message))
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
    last = new_commits.among(git, tip, found.unsafe)
    staying = {each: found.unsafe[each] for each in last if found.unsafe[each].kind != "copied"}
    if not staying:
        return None
    listed = sorted({_described(version, why) for version, why in staying.items()})
    problem = (
        f"These cannot be committed:\n{bullets(listed)}\n"
        "Once the files are safe, loopd takes the unsafe versions out of the earlier commits."
    )
    return Withheld(
        phase=run.state,
        problem=problem,
        paths=printable(sorted(version.path for version in staying)),
        secret_blobs=tuple(
            sorted(v.blob for v, why in found.unsafe.items() if why.kind == "secret")
        ),
    )


def refuse_if_unsafe(context: Context, tip: str, since: str | None = None) -> None:
    """Raise if commits on the user's copy of the branch are unsafe. Those are never rewritten."""
    found = inspect(context, tip, since)
    if found.is_safe:
        return
    problems = [
        *(
            f"{version.commit[:10]}: {_described(version, why)}"
            for version, why in found.unsafe.items()
        ),
        *(f"{id[:10]}: its message {unsafe_files.HAS_A_SECRET}" for id in found.masked_messages),
    ]
    allow = ", or accept a file with --allow PATH" if found.unsafe else ""
    raise UnsafeCommit(
        f"{context.branch.name} has unsafe commits:\n{bullets(sorted(problems))}\nTake that out "
        f"of the branch's history{allow}."
    )


def rewrite(
    context: Context,
    found: Inspection,
    unwanted: Collection[Version],
    unsigned: Collection[str] = (),
) -> dict[str, str]:
    """Take these versions and any secrets in messages out of the commits, also in the workspace.

    The files themselves stay. The commits in `unsigned` are made again too, and so are signed.
    Return each rewritten commit's replacement.
    """
    workspace = context.workspace
    git = replace(found.commits.git, timeout=context.commit_timeout)  # signing may wait
    replacements = found.commits.rewrite(git, unwanted, found.masked_messages, unsigned)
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
    with imports.importing(workspace.source, context.run.id, found.commits) as packs:
        yield
    _combine_packs(context, packs)


def _combine_packs(context: Context, new: list[Path]) -> None:
    """Note an import's packs, and combine the small ones once there are many."""
    packs = ImportedPacks(context.workspace.source, context.home.imported_packs)
    for pack in new:
        packs.note(pack)
    # The run needs none of this, so a failure is no outage.
    with on_failure(None), suppress(GitError, OSError):
        lock = packs.are_many() and locks.acquire(context.home.lock(f"{packs.key}.packs"), 0)
        if lock:
            with lock:
                packs.combine()


def keep_if_safe(context: Context, name: str, commit: str) -> bool:
    """Import a commit that is on no branch under one of the run's refs. Return whether it was."""
    found = inspect(context, commit)
    if found.is_safe:
        with importing(context, found):
            context.workspace.save_ref(name, commit)
    return found.is_safe


def _without_upstream(context: Context, found: Inspection) -> Inspection:
    """Excuse the commits that were merged from the base branch or from a remote."""
    commits = found.commits
    listing: tuple[str, ...] = (
        "rev-list",
        "--ignore-missing",
        *commits.range,
        "--not",
        "--remotes",
    )
    listing += tuple(context.run.remote_tips.values())
    # The workspace may have fetched more. Its branches do not count: a coder may commit there.
    own = set(commits.git(*listing, f"refs/heads/{context.run.created.base_branch}").split())
    if context.workspace.exists:
        own &= set(context.workspace.git(*listing).split())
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


def _described(version: Version, problem: FileProblem) -> str:
    return f"{printable([version.path])[0]} {problem.text}."
