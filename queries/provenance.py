"""Finds the run behind a commit, and sums up who had a hand in it."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.queries import verify
from loopd.statemachine import events, results, states
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage import chain, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import patches
from loopd.workspace.git import Git
from loopd.workspace.repository import Repository

_TRAILER = re.compile(r"^\W*Loopd-Run: (\w+)\s*$", re.MULTILINE)


class Replay(NamedTuple):
    entries: list[Entry]
    runs: list[Run]
    """After each entry."""

    @property
    def ranges(self) -> set[tuple[str, str]]:
        """The base and the head each time that it was done, and as it stands."""
        done = [run for run in self.runs if run.state == states.DONE]
        return {(run.created.base, run.progress.head) for run in (*done, self.runs[-1])}


Histories = Callable[[str], Replay | None]


def trace(database: Database, repository: Repository, revision: str) -> dict[str, Any]:
    git = repository.git
    if not (commit := git.commit_of(revision)):
        raise InputError(f"there is no commit {revision!r} in {repository.root}. See `git log`.")
    named = _TRAILER.findall(git("log", "-1", "--format=%B", commit))
    history_of = cache(partial(_history, database))
    for match, candidates in _candidates(database.home, git, history_of, commit, named):
        found = (
            (history, original)
            for run_id, original in dict.fromkeys(candidates)
            if (history := history_of(run_id))
            and (match == "trailer" or _is_own(git, history, original, commit))
        )
        if best := _best(git, found):
            return {"commit": commit, "match": match} | _summary(database, git, *best)
    raise InputError(
        f"no run in {database.name} is behind {commit[:10]}, by its id, its patch or its "
        "message. It may be a person's own, or come from another machine."
    )


def _candidates(
    home: Home, git: Git, history_of: Histories, commit: str, named: list[str]
) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """How they match, and the runs, each with its own commit that does. The surest come first."""
    yield "id", [(run_id, commit) for run_id in (*named, *_holding(git, commit))]
    alike = list(_same_patch(home, git, history_of, commit))
    # Several runs may make the same change. Then the message tells whose it is.
    theirs = {original for run_id, original in alike if run_id in named}
    alike.sort(key=lambda pair: pair[0] not in named)
    yield "patch", [pair for pair in alike if pair[1] in theirs]
    yield "patch", alike
    yield "trailer", [(run_id, commit) for run_id in named]


def _best(git: Git, found: Iterator[tuple[Replay, str]]) -> tuple[Replay, str] | None:
    """A run and its forks share commits, and perhaps only one of them was done."""
    first = None
    for pair in found:
        if _delivery(git, *pair):
            return pair
        first = first or pair
    return first


def _same_patch(
    home: Home, git: Git, history_of: Histories, commit: str
) -> Iterator[tuple[str, str]]:
    parent = git.commit_of(f"{commit}^")
    if not (parent and (wanted := patches.of_ranges(git, [(parent, commit)]).get(commit))):
        return
    histories = filter(None, map(history_of, {*_holding(git, None), *_fetched(home, git)}))
    ranges = [
        (history.runs[0].id, span)
        for history in sorted(histories, key=lambda history: history.entries[0].at, reverse=True)
        if history.runs[0].pipeline.product == "branch"
        for span in sorted(history.ranges)
    ]
    present = _present(git, [commit for _, span in ranges for commit in span])
    wholes = patches.of_ranges(git, [span for _, span in ranges if present.issuperset(span)])
    yield from ((run_id, head) for run_id, (_, head) in ranges if wholes.get(head) == wanted)
    paths, others = git.changed_paths(parent, commit), ["--glob=refs/loopd/*", f"^{commit}"]
    for original, id in patches.of_commits(git, others, paths).items():
        if id == wanted:
            yield from ((run_id, original) for run_id in _holding(git, original))


def _fetched(home: Home, git: Git) -> list[str]:
    """The runs on a git URL whose work this repository has. They have left no refs in it."""
    heads = run_queries.heads_on_urls(home)
    present = _present(git, heads.values())
    return [run_id for run_id, head in heads.items() if head in present]


def _present(git: Git, commits: Iterable[str]) -> set[str]:
    found = git("cat-file", "--batch-check=%(objectname)", stdin="\n".join(commits))
    return set(found.splitlines())


def _holding(git: Git, commit: str | None) -> list[str]:
    """The runs that have it, last those that started with it. With None, all that worked here."""
    having = ("--contains", commit) if commit else ()
    names = set(git("for-each-ref", "--format=%(refname:lstrip=2)", *having, "refs/loopd/").split())
    ids = {name.partition("/")[0] for name in names}
    return sorted(ids, key=lambda run_id: (f"{run_id}/start" in names, run_id))


def _history(database: Database, run_id: str) -> Replay | None:
    """As far as it is sound."""
    with database.reading() as connection:
        pairs = chain.valid_prefix(connection, run_id)
    return Replay([entry for entry, _ in pairs], [run for _, run in pairs]) if pairs else None


def _is_own(git: Git, history: Replay, original: str, commit: str) -> bool:
    """What was there before the run began cannot come from it, even if it is the same change."""
    spans = {(run.created.base, run.progress.head) for run in history.runs}
    return history.runs[0].pipeline.product == "branch" and any(
        _is_between(git, original, base, head) and not git.is_ancestor(commit, base)
        for base, head in spans
    )


def _is_between(git: Git, commit: str, base: str, head: str) -> bool:
    return not git.is_ancestor(commit, base) and git.is_ancestor(commit, head)


def _delivery(git: Git, history: Replay, commit: str) -> int | None:
    """The first entry by which the run was done with this commit in it, if it ever was."""
    for seq, run in enumerate(history.runs, start=1):
        if run.state == states.DONE:
            # A squash changes the head, and keeps the tree.
            so_far = (earlier.progress for earlier in history.runs[:seq])
            heads = {then.head for then in so_far if then.tree == run.progress.tree}
            if any(_is_between(git, commit, run.created.base, head) for head in heads):
                return seq
    return None


def _summary(database: Database, git: Git, history: Replay, commit: str) -> dict[str, Any]:
    end = _delivery(git, history, commit)
    entries, run, latest = history.entries[:end], history.runs[:end][-1], history.runs[-1]
    progress, told = run.progress, run_queries.find(database.home, run.id)
    last_rounds = list(filter(None, map(progress.latest, run.pipeline.names("review"))))
    verdicts = {last.review.verdict.verdict for last in last_rounds}
    gates = {name: gate for name in run.pipeline.names("gate") if (gate := progress.gate(name))}
    return {
        "run": run.id,
        "name": run.created.name,
        "status": told.status,
        "done": end is not None,
        "approved": end is not None and verdicts == {"APPROVED"},
        "head": progress.head,
        "branch": run.created.branch,
        "pr_url": run.pr_url or latest.pr_url,
        "task": without_front_matter(run.frozen_inputs.task),
        "asked_by": entries[0].actor,
        "asked_at": entries[0].at,
        "schedule": told.batch and run_queries.find_batch(database.home, told.batch).schedule,
        "forked_from": run.created.origin and run.created.origin.run,
        "written_by": list(dict.fromkeys(e.actor for e in entries if _is_coding(e))),
        "reviews": [
            {
                "phase": r.phase,
                "round": r.number,
                "reviewer": r.review.reviewer,
                "tree": r.review.tree,
            }
            | r.review.verdict.model_dump(include={"verdict", "summary"})
            for r in last_rounds
        ],
        "gates": [
            {"phase": name} | gate.model_dump(include={"tree", "passed", "receipts"})
            for name, gate in gates.items()
        ],
        "unchecked": run.pipeline.unchecked,
        "human_edits": list(_edits(git, history, len(entries))),
        "guidance": [
            {"by": entry.actor, "at": entry.at, "message": entry.event.message}
            for entry in entries
            if isinstance(entry.event, events.RunResumed) and entry.event.message
        ],
        "waivers": [{"by": w.by, **w.finding.model_dump()} for w in progress.waivers],
        "allowed": [{"by": by, "path": path} for path, by in progress.allowed_by.items()],
        "damage": [found.problem for found in verify.verify_run(database, run.id).problems],
    }


def _is_coding(entry: Entry) -> bool:
    event = entry.event
    if isinstance(event, events.PhaseCompleted):
        return isinstance(event.result, results.Coded)
    return isinstance(event, events.StepFailed | events.UsageLimitHit) and bool(
        event.work and event.work.draft
    )


def _edits(git: Git, history: Replay, end: int) -> Iterator[dict[str, Any]]:
    for entry, before in zip(history.entries[1:end], history.runs, strict=False):
        if isinstance(entry.event, events.ChangesAdopted):
            span = (entry.event.work.head, f"^{before.progress.head}")
            commits = git.ask("log", "--reverse", "--format=%h %aN: %s", *span, "--") or ""
            yield {
                "by": entry.actor,
                "at": entry.at,
                "head": span[0],
                "commits": commits.splitlines(),
            }
