"""Gathers the morning report, as the JSON document from which its other forms are made."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import takewhile

from loopd.common.errors import InputError
from loopd.common.text import count, listing, one_line, shorten
from loopd.config import repos
from loopd.queries import branch_status, intervals, memberships, outages, verify, wait_reasons
from loopd.queries.sections import Section, of_view
from loopd.runner.git import change_summary
from loopd.runner.prompts import accounts, outcomes, pull_request
from loopd.scheduler import red_bases
from loopd.scheduler.report import integrations, totals
from loopd.scheduler.report.model import Overlap, Report, ReportedBatch, ReportedRun
from loopd.scheduler.schedules import trigger
from loopd.statemachine import events, states
from loopd.statemachine.change_summary import ChangeSummary
from loopd.statemachine.progress import Flake
from loopd.statemachine.results import Gated
from loopd.statemachine.run import Run
from loopd.storage import (
    batch_members,
    chain,
    clock,
    damage,
    forge_queries,
    outbox,
    run_queries,
    schedules,
)
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import BatchRow, RunRow
from loopd.workspace.git import GitError

# The words for one run and for several, in the headline.
SECTIONS: dict[Section, tuple[str, str]] = {
    "needs_you": ("needs you", "need you"),
    "done": ("done", "done"),
    "under_way": ("under way", "under way"),
    "not_started": ("not started", "not started"),
    "cancelled": ("cancelled", "cancelled"),
}
MAX_SUMMARY_LENGTH = 1200
OVERDUE = timedelta(minutes=5)
# Runs may stay in these for months, so old ones are only counted.
_STOPPED = (states.BLOCKED, states.PAUSED, states.INTERRUPTED)


def gather(database: Database, *, since: str | None = None, batch: str | None = None) -> Report:
    """Report on a batch, or else on the runs that have changed since a time or are pending."""
    home = database.home
    rows = {row.id: row for row in run_queries.newest(home, batch=batch, since=since)}
    if since:
        rows |= {row.id: row for row in run_queries.pending(home) if row.status not in _STOPPED}
    # An evaluation's runs have nothing to merge, and a blocked one is only a result.
    evaluated = [row for row in rows.values() if not batch and row.is_evaluated]
    listed = rows.keys() - {row.id for row in evaluated}
    ordered = sorted(
        (row for row in rows.values() if row.id in listed), key=lambda row: row.created_at
    )
    repos.refresh_clones(home, (row.repo for row in ordered))
    merging = memberships.integrations_of(home, ordered)
    places = memberships.of_runs(ordered, merging)
    reader = _RunReader(database, batch)
    runs = [replace(reader.read(row), integration=places.get(row.id)) for row in ordered]
    _add_overlaps(runs)
    by_id = {run.id: run for run in runs}
    integration_runs = [by_id.get(row.id) or _RunReader(database).read(row) for row in merging]
    sections: dict[Section, list[ReportedRun]] = {name: [] for name in SECTIONS}
    for row, run in zip(ordered, runs, strict=True):
        sections[_section(row, run)].append(run)
    headlines = (
        integrations.headline(integration_runs, list(map(_section, merging, integration_runs))),
        _headline(sections, {row.id for row in merging}),
    )
    found = run_queries.find_batch(home, batch) if batch else None
    start = found.created_at if found else since or ""
    triggers: list[schedules.Trigger] = []
    warnings = [
        f"the runs of evaluation {id} are not listed. See `loopd eval {id}`."
        for id in dict.fromkeys(row.batch for row in evaluated if row.batch)
    ]
    overlapping: list[outages.OutageView] = []
    with damage.skipping(home):
        overlapping = outages.since(home, start, found.ended_at if found else None)
    with damage.skipping(home):
        if found:
            triggers = _triggers_of_batch(database, found)
        else:
            triggers = schedules.history(database, since=start)
        warnings.extend(_warnings(database, start, triggers, set(rows) if since else None))
    damaged = damage.warning(home)
    total = totals.of(runs, reader.accounts)
    red = red_bases.warnings(reader.on_red_base, found.id if found else None)
    return Report(
        created_at=clock.stamp(),
        since=since,
        batch=found and _reported_batch(home, found),
        headline="; ".join(filter(None, headlines)) or "no runs",
        integrations=integration_runs,
        warnings=list(filter(None, [damaged, *warnings, *red])),
        red_bases=red,
        needs_you=sections["needs_you"],
        done=sections["done"],
        under_way=sections["under_way"],
        not_started=sections["not_started"],
        cancelled=sections["cancelled"],
        firings=triggers[::-1],
        totals=total,
        spent=totals.describe(total),
        outages=overlapping,
    )


def summary_of(run: Run) -> str:
    """Return each reviewer's summary of the whole change."""
    rounds = [
        *(
            round
            for phase in run.pipeline.names("review")
            for round in outcomes.standing_rounds(run.progress, phase)[:1]
        ),
        *filter(None, map(run.progress.latest, run.pipeline.names("opinion"))),
    ]
    summaries = {round.phase: round.review.verdict.summary for round in rounds}
    several = len(summaries) > 1
    lines = [f"{phase}: {text}" if several else text for phase, text in summaries.items() if text]
    return shorten("\n".join(lines), MAX_SUMMARY_LENGTH)


def _section(row: RunRow, run: ReportedRun) -> Section:
    return "needs_you" if run.damage else of_view(row, run)


def _reported_batch(home: Home, batch: BatchRow) -> ReportedBatch:
    links = batch_members.links(home, batch.id)
    return ReportedBatch(batch.id, batch.name, batch.budget_usd, batch.closes_at, *links)


def _triggers_of_batch(database: Database, batch: BatchRow) -> list[schedules.Trigger]:
    """Return the batch's trigger, and the later ones that made no batch, newest first.

    Without the later ones, an old batch could be mistaken for last night's.
    """
    if not batch.schedule:
        return []
    later = reversed(schedules.history(database, batch.schedule, since=batch.created_at))
    return list(takewhile(lambda each: each.batch in (None, batch.id), later))[::-1]


class _RunReader:
    """Makes each run's part of the report, and keeps what the report as a whole needs of it."""

    def __init__(self, database: Database, batch: str | None = None) -> None:
        self._database, self._batch = database, batch
        self.on_red_base: list[Run] = []
        self.accounts: list[intervals.RunAccount] = []
        """For a batch, only the parts that fall in it."""

    def read(self, row: RunRow) -> ReportedRun:
        home = self._database.home
        with self._database.reading() as connection:
            history = chain.valid_prefix(connection, row.id)
        entries = [entry for entry, _ in history]
        run = history[-1][1] if history else None
        whole = intervals.of_run(home, row, entries)
        share = whole.in_batch(self._batch) if self._batch else whole
        self.accounts.append(share)
        was_elsewhere = self._batch and (row.batch != self._batch or share != whole)
        change = _change(home, run) if run else None
        if run and run.progress.red_on_base:
            self.on_red_base.append(run)
        return ReportedRun(
            **vars(branch_status.detailed_view(home, row)),
            summary=summary_of(run) if run else "",
            files=list(change.paths) if change else [],
            added=change.added if change else 0,
            removed=change.removed if change else 0,
            weakened=list(change.weakened) if change else [],
            overlaps=[],
            overruled=pull_request.overrulings(run) if run else [],
            base_branch=row.base_branch,
            output=_failed_gate_output(run) if run else "",
            incidents=[*intervals.summary(share), *_start_warnings(entries)],
            started_at=whole.started_at,
            seconds=whole.total.seconds,
            agent_calls=whole.total.agent_calls,
            in_batch=totals.share(share) if was_elsewhere else None,
            damage=[found.problem for found in verify.verify_run(self._database, row.id).problems],
            flaky=list(dict.fromkeys(map(_described, run.progress.check_notes.flaky)))
            if run
            else [],
            repairs=accounts.repair_lines(run) if run else [],
            binaries=list(change.binaries) if change else [],
        )


def _start_warnings(entries: list[events.Entry]) -> list[str]:
    starts = (entry.event for entry in entries if isinstance(entry.event, events.RunStarted))
    return list(dict.fromkeys(start.warning for start in starts if start.warning))


def _failed_gate_output(run: Run) -> str:
    """Return the last lines of the gate that has blocked the run."""
    gate = run.progress.gates.get(run.phase or "") if run.stop.reason == "gate_failed" else None
    return _last_lines(gate) if gate else ""


def _described(flake: Flake) -> str:
    return f"{flake.result.failure}, and then passed\n{_last_lines(flake.result)}".strip()


def _last_lines(gate: Gated) -> str:
    return "\n".join(one_line(line) for line in gate.tail.splitlines()[-6:])


def _change(home: Home, run: Run) -> ChangeSummary | None:
    """Return the summary of the run's change, if the repository is on this host."""
    has_changes = run.pipeline.has_branch and run.progress.tree != run.created.base_tree
    repository = repos.with_commits(home, run) if has_changes else None
    if repository:
        with suppress(GitError):
            return change_summary.current(repository.git, run, home.run(run.id))
    return None


def _add_overlaps(runs: list[ReportedRun]) -> None:
    """Add to each run the others that it may conflict with.

    One that is built on it cannot, and an integration has settled the conflicts of its members.
    """
    by_id = {run.id: run for run in runs}
    touching = defaultdict(list)
    live = [run for run in runs if run.files and run.status != states.CANCELLED and not run.members]
    for run in live:
        for path in run.files:
            touching[run.repo, path].append(run.id)
    ancestry = {run.id: _self_and_ancestors(run, by_id) for run in live}
    for run in live:
        shared = defaultdict(list)
        for path in run.files:
            for other in touching[run.repo, path]:
                is_stacked = other in ancestry[run.id] or run.id in ancestry[other]
                if not (is_stacked or _land_together(run, by_id[other])):
                    shared[other].append(path)
        for other, paths in shared.items():
            run.overlaps.append(Overlap(other, by_id[other].name, paths))


def _self_and_ancestors(run: ReportedRun, by_id: dict[str, ReportedRun]) -> set[str]:
    found, unvisited = {run.id}, [run]
    while unvisited:
        parents = set(unvisited.pop().after_all) - found
        found |= parents
        unvisited += [by_id[id] for id in parents if id in by_id]
    return found


def _land_together(one: ReportedRun, other: ReportedRun) -> bool:
    ids = [run.integration.id for run in (one, other) if run.integration and run.is_integrated]
    return len(ids) == 2 and ids[0] == ids[1]


def _warnings(
    database: Database, since: str, triggers: list[schedules.Trigger], shown: set[str] | None
) -> Iterator[str]:
    missing_daemon = wait_reasons.missing_daemon(database.home)
    if missing_daemon:
        yield missing_daemon
    latest_triggers = {each.schedule: each for each in reversed(triggers)}
    for last in latest_triggers.values():
        if last.has_failed:
            yield (
                f"{last.schedule} {last.outcome} at {clock.local(last.slot)}: "
                f"{last.detail}\nTo run it now: loopd schedule trigger {last.schedule}"
            )
    yield from _overdue(database)
    errors = Counter(notification.error for notification in outbox.failed(database, since))
    for error, times in errors.items():
        yield f"{count(times, 'notification')} could not be delivered: {error}"
    if shown is not None:
        stopped = run_queries.newest(database.home, statuses=_STOPPED)
        older = [row for row in stopped if row.id not in shown]
        if older:
            yield (
                f"{count(len(older), 'run')} stopped before this report's time. "
                f"To see them: loopd status --status {' --status '.join(_STOPPED)}"
            )
        pulls = forge_queries.with_pull_that_needs_user(database.home)
        names = [f"{row.name} ({row.id})" for row in pulls if row.id not in shown]
        if names:
            yield f"These older runs have a pull request that needs you: {listing(names)}."


def _overdue(database: Database) -> Iterator[str]:
    """Warn of schedules that no host can trigger. With other daemons alive, nothing else would."""
    if not database.home.shared:
        return
    late = clock.now() - OVERDUE
    for schedule in schedules.every(database):
        with suppress(InputError):
            slots = trigger.next_times(schedule, datetime.fromisoformat(schedule.settled), 1)
            if slots and slots[0] < late and not schedule.paused:
                when = clock.local(clock.stamp(slots[0]))
                yield (
                    f"{schedule.name} was not triggered at {when}: no "
                    f"daemon is alive on {schedule.host}, and none elsewhere has {schedule.source}."
                )


def _headline(sections: dict[Section, list[ReportedRun]], without: set[str]) -> str:
    order: tuple[Section, ...] = ("done", *(name for name in SECTIONS if name != "done"))
    parts = []
    for name in order:
        number = sum(run.id not in without for run in sections[name])
        singular, plural = SECTIONS[name]
        if number:
            parts.append(f"{number:,} {singular if number == 1 else plural}")
    return ", ".join(parts)
