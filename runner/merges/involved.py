"""Finds the runs that have to do with a conflict or a failure, whose tasks an agent is told."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from loopd.common.errors import LoopdError
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.git import conflicts
from loopd.runner.git.paths import named_in_journal
from loopd.statemachine.merges import Addition
from loopd.statemachine.run import Run

MAX_TASKS = 5
_MAX_COMMITS = 20
_MAX_PATHS = 100
_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_LOG = "--format=%h %s%x00%(trailers:key=Loopd-Run,valueonly,separator=%x00)"


class Sides(NamedTuple):
    commits: list[str]
    """The id and subject of the commits that have changed the files in conflict."""
    runs: list[Run]


class _Change(NamedTuple):
    paths: set[str]
    added: set[str]
    removed: set[str]
    """The words of its added lines, and those that only its removed lines have."""


def in_conflict(context: Context) -> Sides:
    """Return what has changed the files of the open conflict, on either side."""
    run, git = context.run, context.workspace.repository_git.with_env(GIT_LITERAL_PATHSPECS="1")
    opened, conflict = run.progress.merging, run.progress.conflict
    assert conflict is not None
    if not (opened and opened.merged):
        return Sides([], [])
    both = f"{opened.parent}...{opened.merged.commit}"
    log = git(
        "log", f"-{_MAX_COMMITS}", "--no-merges", _LOG, both, "--", *conflict.paths[:_MAX_PATHS]
    )
    rows = [line.split("\0") for line in log.split("\n") if line]
    ids = [
        opened.merged.run,
        *_members_that_changed(context, run.progress.additions, conflict.paths),
        *(run.queue_entry.parents if run.queue_entry and opened.merged.kind == "parent" else ()),
        *(id for _subject, *named in rows for id in named),
    ]
    return Sides([subject for subject, *_ in rows], _load(context, ids)[: MAX_TASKS + 1])


def in_failure(context: Context) -> list[Run]:
    """Return the culprit, and the earlier members that it most likely clashes with.

    If nothing points to any, the newest ones take their place.
    """
    merged = [each.member for each in reversed(context.run.progress.additions) if each.merged]
    return _load(context, [_culprit(context), *(clashing(context) or merged)])[: MAX_TASKS + 1]


def clashing(context: Context) -> list[str]:
    """Return the members that the culprit and the checks' output point to, the likeliest first."""
    progress = context.run.progress
    output = "\n".join(gate.tail for gate in progress.gates.values() if not gate.passed)
    return _likely(context, progress.additions, _culprit(context), output)


def _culprit(context: Context) -> str | None:
    integration = context.run.progress.integration
    return integration.repair.member if integration and integration.repair else None


def with_additions(context: Context, additions: Sequence[Addition]) -> list[Run]:
    """Return the members that these resolutions and repairs are for, and their counterparts."""
    git, all_additions = context.workspace.repository_git, context.run.progress.additions
    ids: list[str | None] = []
    for addition in additions:
        earlier = all_additions[: all_additions.index(addition)]
        paths = addition.conflicts or git.changed_paths(addition.automatic, addition.tree)
        ids += [addition.member, *_members_that_changed(context, earlier, paths)[:MAX_TASKS]]
        if addition.member and not addition.merged:
            ids += _likely(context, earlier, addition.member, "")
    return _load(context, ids)


def _members_that_changed(
    context: Context, additions: Sequence[Addition], paths: Sequence[str]
) -> list[str]:
    """Return the members whose merges have changed one of the paths, newest first."""
    git = context.workspace.repository_git
    return [
        each.member
        for each in reversed(additions)
        if each.member and named_in_journal(git.changed_paths(each.parent, each.commit), paths)
    ]


def _likely(
    context: Context, additions: Sequence[Addition], culprit: str | None, output: str
) -> list[str]:
    """Rank the other members by what they share with the culprit and with the output."""
    merges = [each for each in reversed(additions) if each.merged and each.member]
    changes = {each.member or "": _change(context, each) for each in merges}
    own = changes.pop(culprit or "", _Change(set(), set(), set()))
    printed = set(_WORD.findall(output))

    def score(id: str) -> int:
        other = changes[id]
        # One has removed a name that the other uses, as when a function is renamed.
        names = (other.removed & own.added) | (own.removed & other.added)
        in_output = (names | other.removed) & printed
        files = {path for path in other.paths if path in own.paths or path in output}
        return 4 * len(in_output) + 2 * len(names) + 2 * len(files)

    scores = {id: score(id) for id in changes}
    ranked = sorted(filter(scores.get, scores), key=lambda id: -scores[id])
    return ranked[:MAX_TASKS]


def _change(context: Context, addition: Addition) -> _Change:
    git = context.workspace.repository_git
    paths = git.changed_paths(addition.parent, addition.commit)
    # Every member changes the changelog, which may also name what was removed.
    changelogs = conflicts.union(context)(paths)
    others = [".", *(f":(exclude,literal){path}" for path in changelogs)]
    ends = (addition.parent, addition.commit)
    patch = git("diff-tree", "-r", "--patch", "--unified=0", *ends, "--", *others)
    words: dict[str, set[str]] = {"+": set(), "-": set()}
    for line in patch.split("\n"):
        if line[:1] in words and not line.startswith(("+++ ", "--- ")):
            words[line[0]].update(_WORD.findall(line))
    return _Change(set(paths) - set(changelogs), words["+"], words["-"] - words["+"])


def _load(context: Context, ids: Iterable[str | None]) -> list[Run]:
    """Return the runs with tasks among these, without this run itself."""
    runs = []
    for id in dict.fromkeys(ids):
        with suppress(LoopdError):
            run = other_runs.load(context.home, id) if id and id != context.run.id else None
            if run and not run.pipeline.is_integration:
                runs.append(run)
    return runs
