"""Finds the run behind a commit, and sums up who had a hand in it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from loopd.runner import audit, textfile
from loopd.statemachine import events, results, states
from loopd.statemachine.errors import InputError
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage import chain, listing
from loopd.storage.database import Database
from loopd.workspace import patches
from loopd.workspace.git import Git
from loopd.workspace.repository import Repository

_TRAILER = re.compile(r"^\W*Loopd-Run: (\w+)\s*$", re.MULTILINE)


class History(NamedTuple):
    entries: list[Entry]
    runs: list[Run]
    """After each entry."""

    @property
    def ranges(self) -> list[tuple[str, str]]:
        """The base and the head each time that it was done, and as it stands."""
        done = [run for run in self.runs if run.state == states.DONE]
        return list(
            dict.fromkeys((r.created.base, r.progress.head) for r in (*done, self.runs[-1]))
        )


def trace(database: Database, repository: Repository, revision: str) -> dict[str, Any]:
    git = repository.git
    if not (commit := git.commit_of(revision)):
        raise InputError(f"there is no commit {revision!r} in {repository.root}. See `git log`.")
    for run_id, match, original in _candidates(database, git, commit):
        history = _history(database, run_id)
        if history and (match != "id" or _is_own(git, history, original)):
            found = {
                "commit": commit,
                "match": match if commit == original or match != "id" else "patch",
            }
            return found | _summary(database, git, history, original)
    raise InputError(
        f"no run in {database.home.root} is behind {commit[:10]}, by its id, its patch or its "
        "message. It may be a person's own, or come from another machine."
    )


def _candidates(database: Database, git: Git, commit: str) -> Iterator[tuple[str, str, str]]:
    """A run, how it matches, and the commit of its own that matches. The surest come first."""
    named = _TRAILER.findall(git("log", "-1", "--format=%B", commit))
    yield from ((run_id, "id", commit) for run_id in (*named, *_holding(git, commit)))
    parent = git.commit_of(f"{commit}^")
    if parent and (wanted := patches.of_ranges(git, [(parent, commit)]).get(commit)):
        heads = _ranges(database, git, named)
        for head, id in patches.of_ranges(
            git, [(base, head) for head, (_, base) in heads.items()]
        ).items():
            if id == wanted:
                yield heads[head][0], "patch", head
        paths, others = git.changed_paths(parent, commit), ["--glob=refs/loopd/*", f"^{commit}"]
        for original, id in patches.of_commits(git, others, paths).items():
            if id == wanted:
                yield from ((run_id, "id", original) for run_id in _holding(git, original))
    yield from ((run_id, "trailer", commit) for run_id in named)


def _holding(git: Git, commit: str) -> list[str]:
    """The runs that have it among their own commits, and not just in their base."""
    refs = git("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit, "refs/loopd/")
    names = set(refs.split())
    ids = {name.partition("/")[0] for name in names}
    return sorted(ids, key=lambda run_id: f"{run_id}/start" in names)


def _ranges(database: Database, git: Git, named: list[str]) -> dict[str, tuple[str, str]]:
    """The run and the base, by the head. Refs tell which runs worked in this repository."""
    here = {
        ref.partition("/")[0]
        for ref in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/loopd/").split()
    }
    rows = [row for row in listing.newest(database.home) if row["id"] in here]
    found = {row["head"]: (row["id"], row["base"]) for row in rows if row["product"] == "branch"}
    for run_id in here.intersection(named):
        if history := _history(database, run_id):
            found |= {head: (run_id, base) for base, head in history.ranges}
    return found


def _history(database: Database, run_id: str) -> History | None:
    """As far as it is sound."""
    pairs: list[tuple[Entry, Run]] = []
    with suppress(chain.Damage), database.reading() as connection:
        pairs.extend(chain.replay(chain.read_links(connection, run_id)))
    return History([entry for entry, _ in pairs], [run for _, run in pairs]) if pairs else None


def _is_own(git: Git, history: History, commit: str) -> bool:
    spans = {(run.created.base, run.progress.head) for run in history.runs}
    return history.runs[0].pipeline.product == "branch" and any(
        git.is_ancestor(commit, head) and not git.is_ancestor(commit, base) for base, head in spans
    )


def _summary(database: Database, git: Git, history: History, commit: str) -> dict[str, Any]:
    """Up to the first time that the run was done with this commit in it, if it ever was."""
    deliveries = (
        number
        for number, run in enumerate(history.runs, start=1)
        if run.state == states.DONE and git.is_ancestor(commit, run.progress.head)
    )
    end = next(deliveries, None)
    entries, run, latest = history.entries[:end], history.runs[:end][-1], history.runs[-1]
    progress, told = run.progress, listing.find(database.home, run.id)
    last_rounds = filter(None, map(progress.latest, run.pipeline.names("review")))
    gates = {name: gate for name in run.pipeline.names("gate") if (gate := progress.gate(name))}
    return {
        "run": run.id,
        "name": run.created.name,
        "status": told["status"],
        "approved": end is not None and "review" not in run.pipeline.unchecked,
        "head": progress.head,
        "branch": run.created.branch,
        "pr_url": run.pr_url or latest.pr_url,
        "task": textfile.without_front_matter(run.brief.task),
        "asked_by": entries[0].actor,
        "asked_at": entries[0].at,
        "schedule": told["batch"] and listing.find_batch(database.home, told["batch"])["schedule"],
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
        "damage": [found.problem for found in audit.verify(database, run.id).problems],
    }


def _is_coding(entry: Entry) -> bool:
    event = entry.event
    if isinstance(event, events.PhaseCompleted):
        return isinstance(event.result, results.Coded)
    return isinstance(event, events.StepFailed | events.UsageLimitHit) and bool(
        event.work and event.work.draft
    )


def _edits(git: Git, history: History, end: int) -> Iterator[dict[str, Any]]:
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
