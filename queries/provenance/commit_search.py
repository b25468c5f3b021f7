"""Finds the run that made a commit, even after a rebase, a squash or a cherry-pick."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from loopd.queries.provenance.model import MatchKind
from loopd.statemachine import states
from loopd.statemachine.events import Entry
from loopd.statemachine.merges import Addition
from loopd.statemachine.run import Run
from loopd.storage import chain, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import patches
from loopd.workspace.git import Git

_TRAILER = re.compile(r"^\W*Loopd-Run: (\w+)\s*$", re.MULTILINE)


class ReplayedRun(NamedTuple):
    entries: list[Entry]
    runs: list[Run]
    """The run's state after each entry."""

    @property
    def ranges(self) -> set[tuple[str, str]]:
        """Return the base and the head for each time that the run was done, and for now."""
        done = [run for run in self.runs if run.state == states.DONE]
        return {(run.created.base, run.progress.head) for run in (*done, self.runs[-1])}


class CommitMatch(NamedTuple):
    kind: MatchKind
    replay: ReplayedRun
    done_at: int | None
    """The first entry at which the run was done with this commit, if it ever was."""
    original: str
    """The run's own commit that matches."""

    @property
    def member_merge(self) -> Addition | None:
        """The merge of an integration's member, if the commit is one."""
        if self.kind != "id":  # a squash of the whole branch matches its last merge
            return None
        additions = (each for run in self.replay.runs for each in run.progress.additions)
        merges = (each for each in additions if each.merged and each.member)
        return next((each for each in merges if each.commit == self.original), None)


class _RunCommit(NamedTuple):
    run_id: str
    original: str
    """The run's own commit that matches."""


_Replayer = Callable[[str], ReplayedRun | None]


def find_run(database: Database, git: Git, commit: str) -> CommitMatch | None:
    """Return the run that most certainly made the commit.

    A run and its forks share commits, so one that was done with the commit is preferred.
    """
    replay_of = cache(partial(_replay, database))
    for kind, candidates in _candidates(database.home, git, replay_of, commit):
        unfinished = None
        for run_id, original in dict.fromkeys(candidates):
            replay = replay_of(run_id)
            if not replay or (
                kind != "trailer" and not _was_made_by(git, replay, original, commit)
            ):
                continue
            match = CommitMatch(kind, replay, _first_done_entry(git, replay, original), original)
            if match.done_at:
                return match
            unfinished = unfinished or match
        if unfinished:
            return unfinished
    return None


def find_member(database: Database, git: Git, run_id: str, head: str) -> CommitMatch | None:
    """Return an integration's member as it was done with the commit that was merged."""
    replay = _replay(database, run_id)
    return replay and CommitMatch("id", replay, _first_done_entry(git, replay, head), head)


def _candidates(
    home: Home, git: Git, replay_of: _Replayer, commit: str
) -> Iterator[tuple[MatchKind, list[_RunCommit]]]:
    """Yield groups of candidates, with the most certain kind of match first."""
    named = _TRAILER.findall(git("log", "-1", "--format=%B", commit))
    yield "id", [_RunCommit(run_id, commit) for run_id in (*named, *_runs_containing(git, commit))]
    same_patch = list(_with_same_patch(home, git, replay_of, commit))
    # Several runs may make the same change. Then the trailer decides between them.
    named_originals = {original for run_id, original in same_patch if run_id in named}
    same_patch.sort(key=lambda candidate: candidate.run_id not in named)
    yield "patch", [candidate for candidate in same_patch if candidate.original in named_originals]
    yield "patch", same_patch
    # A squashed integration's message also has the trailers of its members.
    integrations = {id for id in named if _is_integration(replay_of(id))}
    named.sort(key=lambda run_id: run_id not in integrations)
    yield "trailer", [_RunCommit(run_id, commit) for run_id in named]


def _is_integration(replay: ReplayedRun | None) -> bool:
    return replay is not None and replay.runs[0].pipeline.is_integration


def _with_same_patch(
    home: Home, git: Git, replay_of: _Replayer, commit: str
) -> Iterator[_RunCommit]:
    """Yield the runs whose whole change, or one of whose commits, has the commit's patch id."""
    parent = git.commit_of(f"{commit}^")
    if not parent:
        return
    wanted = patches.of_ranges(git, [(parent, commit)]).get(commit)
    if not wanted:
        return
    run_ids = {*_runs_containing(git, None), *_fetched_url_runs(home, git)}
    replays = [replay for replay in map(replay_of, run_ids) if replay]
    replays.sort(key=lambda replay: replay.entries[0].at, reverse=True)
    ranges = [
        (replay.runs[0].id, ends)
        for replay in replays
        if replay.runs[0].pipeline.has_branch
        for ends in sorted(replay.ranges)
    ]
    present = _present_commits(git, [end for _, ends in ranges for end in ends])
    patch_ids = patches.of_ranges(git, [ends for _, ends in ranges if present.issuperset(ends)])
    for run_id, (_, head) in ranges:
        if patch_ids.get(head) == wanted:
            yield _RunCommit(run_id, head)

    paths = git.changed_paths(parent, commit)
    run_commits = ["--glob=refs/loopd/*", f"^{commit}"]
    for original, patch_id in patches.of_commits(git, run_commits, paths).items():
        if patch_id == wanted:
            for run_id in _runs_containing(git, original):
                yield _RunCommit(run_id, original)


def _fetched_url_runs(home: Home, git: Git) -> list[str]:
    """Return the runs on a git URL whose work is in this repository, where they have no refs."""
    heads = run_queries.heads_on_urls(home)
    present = _present_commits(git, heads.values())
    return [run_id for run_id, head in heads.items() if head in present]


def _present_commits(git: Git, commits: Iterable[str]) -> set[str]:
    output = git("cat-file", "--batch-check=%(objectname)", stdin="\n".join(commits))
    return set(output.splitlines())


def _runs_containing(git: Git, commit: str | None) -> list[str]:
    """Return the runs whose refs contain the commit, or with None all runs that have refs here.

    Runs that already started with the commit come last.
    """
    contains = ("--contains", commit) if commit else ()
    refs = set(
        git("for-each-ref", "--format=%(refname:lstrip=2)", *contains, "refs/loopd/").split()
    )
    ids = {ref.partition("/")[0] for ref in refs}
    return sorted(ids, key=lambda run_id: (f"{run_id}/start" in refs, run_id))


def _replay(database: Database, run_id: str) -> ReplayedRun | None:
    """Replay the valid part of a run's journal."""
    with database.reading() as connection:
        pairs = chain.valid_prefix(connection, run_id)
    if not pairs:
        return None
    return ReplayedRun([entry for entry, _ in pairs], [run for _, run in pairs])


def _was_made_by(git: Git, replay: ReplayedRun, original: str, commit: str) -> bool:
    """Return whether the run made the original, and the commit is not part of the run's base.

    A commit that existed before the run began cannot come from it, even with the same patch.
    """
    # Until a resolved merge is finished, the head has the commits of a base that has not moved yet.
    settled = (run for run in replay.runs if not run.progress.merging)
    ranges = {(run.created.base, run.progress.head) for run in settled}
    is_own = _is_first_parent if _is_integration(replay) else _is_between
    return replay.runs[0].pipeline.has_branch and any(
        is_own(git, original, base, head) and not git.is_ancestor(commit, base)
        for base, head in ranges
    )


def _is_first_parent(git: Git, commit: str, base: str, head: str) -> bool:
    """Return whether the commit is on the branch itself, and not one that was merged into it."""
    return commit in (git.ask("rev-list", "--first-parent", head, f"^{base}") or "").split()


def _is_between(git: Git, commit: str, base: str, head: str) -> bool:
    return not git.is_ancestor(commit, base) and git.is_ancestor(commit, head)


def _first_done_entry(git: Git, replay: ReplayedRun, commit: str) -> int | None:
    for seq, run in enumerate(replay.runs, start=1):
        if run.state == states.DONE:
            # A squash changes the head and keeps the tree, so earlier heads count too.
            earlier = [state.progress for state in replay.runs[:seq]]
            heads = {progress.head for progress in earlier if progress.tree == run.progress.tree}
            if any(_is_between(git, commit, run.created.base, head) for head in heads):
                return seq
    return None
