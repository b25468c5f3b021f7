"""`verify`: checks a run's journal against itself, its files and git."""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from loopd.config import repos
from loopd.statemachine import events
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage import chain, damage, projection, raw_sql, tables
from loopd.storage.damage import salvage
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.revision import database_error
from loopd.workspace import files
from loopd.workspace.git import Git

_Replay = list[tuple[Entry, Run]]
_WITH_COMMITS = (events.StepEnded, events.ChangesAdopted, events.BranchMoved)
_TRAILERS = "%H %(trailers:key=Loopd-Run,key=Loopd-Journal,valueonly,unfold,separator=%x20)"


@dataclass(frozen=True, order=True)
class Discrepancy:
    seq: int
    problem: str


@dataclass
class Verification:
    id: str
    entries: int = 0
    problems: list[Discrepancy] = field(default_factory=list)
    """The first bad entry comes first."""
    absent: list[str] = field(default_factory=list)
    """What could not be checked because it was cleaned, or is not on this machine."""


def all_ids(database: Database) -> list[str]:
    """Return the ids in both tables, so that a run whose row was deleted is still checked."""
    ids = {row["id"] for row in raw_sql.select(database.home, "SELECT id FROM runs")}
    with damage.skipping(database.home), database.reading() as connection:
        ids.update(connection.scalars(select(tables.journal.c.run_id).distinct()))
    return sorted(ids)


def check_file(home: Home) -> bool:
    """Check all of SQLite's file, note the result for other commands, and return if it is sound."""
    try:
        problem = salvage.first_problem(home.database)
    except sqlite3.Error as error:
        raise database_error(error, home) from error
    if problem:
        damage.note(home)
    else:
        damage.forget(home)
    return problem is None


def verify_run(database: Database, run_id: str) -> Verification:
    """Check one run. Its row's derived text is no evidence, so that is rebuilt instead."""
    history = _Replay()
    report = Verification(run_id)
    try:
        with database.reading() as connection:
            rows = chain.read_rows(connection, run_id)
            report.entries = len(rows)
            history.extend(chain.replay(rows))
            run = chain.load(connection, run_id)
        projection.rebuild_text(database, run)
    except chain.DamagedJournal as error:
        report.problems.append(Discrepancy(error.seq, error.problem))
    except damage.DatabaseDamaged:
        problem = "the database is damaged where it has this entry, or the run's row"
        report.problems.append(Discrepancy(len(history) + 1, problem))
    if history:
        _check_files(database.home, history, report)
        _check_git(database, history, report)
    report.problems.sort(key=lambda problem: problem.seq)
    return report


def _check_files(home: Home, history: _Replay, report: Verification) -> None:
    """Check the files of those entries that were made on this host."""
    records = home.run(report.id)
    entries = [entry for entry, run in history if run.host == home.host]
    # What a run has left behind in a move can be cleaned with no entry.
    endings = (
        e.seq for e, _ in history if isinstance(e.event, events.RunCleaned | events.HostChanged)
    )
    cleaned = max(endings, default=0)
    if report.id in home.restoration.without_files:
        cleaned = max(cleaned, home.restoration.without_files[report.id] + 1)
    if records.is_dir():
        report.problems += _artifacts(records, entries, cleaned)
    old = (e for e in entries if e.seq < cleaned or not records.is_dir())
    if not all((records / name).exists() for entry in old for name in entry.event.artifacts):
        report.absent.append(str(records))
    others = (run.host for entry, run in history if entry.event.artifacts and run.host != home.host)
    report.absent += [f"its files on {host}" for host in dict.fromkeys(others)]


def _check_git(database: Database, history: _Replay, report: Verification) -> None:
    home, (_, first), (_, run) = database.home, history[0], history[-1]
    repository, here = repos.of(home, run), run.host == home.host
    if not (repository.git.cwd.is_dir() and (here or repository.url)):
        report.absent.append(run.created.repo if here else f"its commits on {run.host}")
        return
    missing = list(_commits(repository.git, [entry for entry, _ in history]))
    if here:
        report.problems += missing
    elif missing:  # this host's clone has only what it has fetched
        report.absent.append(f"its commits on {run.host}")
    restored = home.restoration.entries.get(run.id, math.inf)
    mismatches = list(_anchors(repository.git, database, first.created))
    report.problems += [found for found in mismatches if found.seq <= restored]
    if any(found.seq > restored for found in mismatches):
        report.absent.append(
            f"what it did after entry {restored}, where the restored journal ended"
        )


def _artifacts(records: Path, entries: list[Entry], cleaned: int) -> Iterator[Discrepancy]:
    for entry in entries:
        for name, digest in entry.event.artifacts.items():
            path = records / name
            if not path.is_file():
                if entry.seq > cleaned:
                    yield Discrepancy(entry.seq, f"the file {path} is missing")
            elif files.sha256(path) != digest:
                yield Discrepancy(entry.seq, f"the file {path} was changed")


def _commits(git: Git, entries: list[Entry]) -> Iterator[Discrepancy]:
    named: dict[str, int] = {}
    for entry in entries:
        event = entry.event
        work = event.work if isinstance(event, _WITH_COMMITS) else None
        # A review that starts before the first commit has the empty tree as its base.
        first = event if isinstance(event, events.RunCreated) else None
        base = (
            first.base
            if first and not first.queue_entry and first.base != first.base_tree
            else None
        )
        if isinstance(event, events.RunStarted) and event.new_base:
            base = event.new_base.base
        for commit in filter(None, (base, *((work.head, work.draft) if work else ()))):
            named.setdefault(commit, entry.seq)
    answer = git.attempt(
        "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin="\n".join(named)
    )
    for commit, seq in named.items():
        if f"{commit} commit" not in answer.out:
            yield Discrepancy(seq, f"the commit {commit} is missing from {git.cwd}")


def _anchors(git: Git, database: Database, created: events.RunCreated) -> Iterator[Discrepancy]:
    """Find a chain that was rewritten or cut off as a whole, which its hashes cannot show."""
    tips = (f"--glob=refs/loopd/{created.id}/*", f"refs/heads/{created.branch}")
    log = git.ask(
        "log", f"--format={_TRAILERS}", "--ignore-missing", *tips, f"^{created.base}", "--"
    )
    with database.reading() as connection:  # after git, since a live run may have moved on
        hashes = {row.seq: row.hash for row in chain.read_rows(connection, created.id)}
    for line in (log or "").splitlines():
        match line.split():
            case [commit, *_, run_id, seq, digest] if run_id == created.id and seq.isdecimal():
                if int(seq) not in hashes:
                    first = min(int(seq), len(hashes) + 1)
                    yield Discrepancy(
                        first, f"the commit {commit} names entry {seq}, which is gone"
                    )
                elif digest not in (hashes[int(seq)], hashes[int(seq)][: chain.ANCHOR_DIGITS]):
                    problem = (
                        f"this entry or an earlier one was rewritten since the commit {commit}"
                    )
                    yield Discrepancy(int(seq), problem)
