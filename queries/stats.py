"""What each engine and model has cost and achieved in each phase, by the journals."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from statistics import mean
from typing import Any, NamedTuple

from sqlalchemy import Row, select

from loopd.statemachine import events, states
from loopd.storage.database import Database
from loopd.storage.tables import journal, members, runs

StatsLine = dict[str, Any]
_ENDS = {name for name, kind in events.EVENTS.items() if issubclass(kind, events.StepEnded)}
_TURNS = (events.ScopeCompleted.type, events.PlanAccepted.type)
_REASONS = {events.UsageLimitHit.type: "usage_limit", events.WorktreeLost.type: "git_failed"}


class Key(NamedTuple):
    engine: str | None
    model: str | None
    phase: str


class _Act(NamedTuple):
    key: Key
    approved: bool | None = None
    """None for work, which later verdicts judge."""


@dataclass
class _Tally:
    runs: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    spent: dict[str, float] = field(default_factory=dict)
    rounds: list[int | None] = field(default_factory=list)
    """For each piece of work that was judged, the verdicts up to its approval, if that came."""
    stops: Counter[str] = field(default_factory=Counter)
    findings: Counter[str] = field(default_factory=Counter)


def gather(
    database: Database,
    *,
    since: str | None = None,
    repo: str | None = None,
    batch: str | None = None,
    run: str | None = None,
) -> list[StatsLine]:
    """Of the runs that have moved since then, each counted whole. The dearest come first."""
    of_batch = runs.c.id.in_(select(members.c.run_id).where(members.c.batch == batch))
    wanted = [
        runs.c.updated_at >= (since or ""),
        *[runs.c.id == run] * bool(run),
        *[runs.c.repo == repo] * bool(repo),
        *[of_batch] * bool(batch),
    ]
    query = (
        select(*journal.c["run_id", "event", "from_state", "to_state", "data"])
        .where(journal.c.run_id.in_(select(runs.c.id).where(*wanted)))
        .where(journal.c.event != events.RunCreated.type)
        .order_by(journal.c.run_id, journal.c.seq)
    )
    tallies: dict[Key, _Tally] = defaultdict(_Tally)
    with database.reading() as connection:
        found = select(runs.c.id, runs.c.findings).where(*wanted, runs.c.findings.is_not(None))
        fates = {row.id: row.findings for row in connection.execute(found)}
        entries = connection.execute(query.execution_options(yield_per=2000))
        for run_id, own in groupby(entries, lambda entry: entry.run_id):
            # A damaged run counts as far as it can be read. `verify` names it.
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                _Reading(tallies, run_id, fates.get(run_id)).take(own)
    lines = [_line(key, tally) for key, tally in tallies.items()]
    return sorted(
        lines, key=lambda line: (not line["engine"], -(line["cost_usd"] or 0), -line["seconds"])
    )


class _Reading:
    """Of one run. It reads the plain JSON, which is many times as quick as a replay."""

    def __init__(self, tallies: dict[Key, _Tally], run_id: str, findings: str | None) -> None:
        self._tallies, self._run_id = tallies, run_id
        self._fates = {found["id"]: found["status"] for found in json.loads(findings or "[]")}
        self._acts: list[_Act] = []

    def take(self, rows: Iterable[Row[*tuple[Any, ...]]]) -> None:
        entries = [(row, json.loads(row.data)) for row in rows]
        steps = dict(_steps(entries))
        latest: dict[str, Key] = {}
        for number, (row, data) in enumerate(entries):
            if key := steps.get(number):
                latest[key.phase] = key
                self._step(key, row.event, data)
            if row.to_state in (states.BLOCKED, states.WAITING) and row.from_state != row.to_state:
                reason = data.get("stop", {}).get("reason") or _REASONS.get(row.event, row.event)
                if row.event != events.RunDeferred.type and row.from_state not in states.STATUSES:
                    key = (
                        latest.get(row.from_state)
                        or [Key(None, None, row.from_state), *latest.values()][-1]
                    )
                    self._of(key).stops[reason] += 1
            if row.event in _TURNS or row.to_state == states.DONE:
                self._judge()
        self._judge()

    def _of(self, key: Key) -> _Tally:
        self._tallies[key].runs.add(self._run_id)
        return self._tallies[key]

    def _step(self, key: Key, event: str, data: dict[str, Any]) -> None:
        tally, result, usage = self._of(key), data.get("result", {}), data["usage"]
        tally.counts.update(["calls", event, *["unpriced"] * (usage["cost_usd"] is None)])
        for name, value in (usage | {"seconds": data["seconds"]}).items():
            if value is not None:
                tally.spent[name] = tally.spent.get(name, 0) + value
        if result.get("kind") == "review":
            blocking = result["verdict"]["blocking"]
            tally.counts["verdicts"] += 1
            self._acts.append(_Act(key, approved=not blocking))
            ids = (finding["id"] for finding in blocking)
            tally.findings.update(self._fates.pop(id) for id in ids if id in self._fates)
        elif result.get("kind") in ("code", "plan"):
            self._acts.append(_Act(key))

    def _judge(self) -> None:
        """A scope is over. Each who had a part in it is judged by the verdicts from then on."""
        acts, self._acts = self._acts, []
        for key in dict.fromkeys(act.key for act in acts):
            first = next(number for number, act in enumerate(acts) if act.key == key)
            verdicts = defaultdict(list)
            for act in (act for act in acts[first:] if act.approved is not None):
                about_plans = (act.key.phase == states.PLAN_REVIEW) == (key.phase == states.PLAN)
                if act.key.phase == key.phase or (acts[first].approved is None and about_plans):
                    verdicts[act.key.phase].append(act.approved)
            if verdicts:
                self._of(key).rounds.append(_agreed(list(verdicts.values())))


def _agreed(verdicts: list[list[bool | None]]) -> int | None:
    """The first round in which all approve. One may reject what it had approved before."""
    rounds = range(1, max(map(len, verdicts)) + 1)
    return next((n for n in rounds if all(each[:n][-1] for each in verdicts)), None)


def _steps(
    entries: list[tuple[Row[*tuple[Any, ...]], dict[str, Any]]],
) -> Iterator[tuple[int, Key]]:
    """The entries that end a step. One that was cut short may not have heard its model's name."""
    step, ended = None, []
    for number, (row, data) in enumerate(entries):
        if row.event == events.StepStarted.type:
            step = data
        elif step and row.event in _ENDS:
            ended.append((number, Key(step["engine"], data["model"], step["phase"]), step["model"]))
            step = None
    heard = {(key.engine, asked): key.model for _, key, asked in ended if key.model}
    for number, key, asked in ended:
        yield number, key._replace(model=key.model or heard.get((key.engine, asked), asked))


def _line(key: Key, tally: _Tally) -> StatsLine:
    counts, cost = tally.counts, tally.spent.get("cost_usd")
    approved, fixed = list(filter(None, tally.rounds)), tally.findings["fixed"]
    return key._asdict() | {
        "runs": len(tally.runs),
        "calls": counts["calls"],
        "judged": len(tally.rounds),
        "approved": len(approved),
        "first_round_share": round(approved.count(1) / len(tally.rounds), 4)
        if tally.rounds
        else None,
        "rounds_to_approval": round(mean(approved), 2) if approved else None,
        "stops": dict(tally.stops.most_common()),
        "seconds": round(tally.spent.get("seconds", 0), 3),
        "tokens": tally.spent.get("tokens"),
        "cost_usd": None if cost is None else round(cost, 6),
        "unpriced_calls": counts["unpriced"] if key.engine else 0,
        "verdicts": counts["verdicts"],
        "malformed": counts[events.VerdictMalformed.type],
        "findings": {
            fate: tally.findings[fate] for fate in ("fixed", "rebutted", "waived", "open")
        },
        "cost_per_verdict": _each(cost, counts["verdicts"]),
        "cost_per_fixed_finding": _each(cost, fixed),
    }


def _each(cost: float | None, number: int) -> float | None:
    return round(cost / number, 6) if cost is not None and number else None
