"""The batches that each run has been in. A schedule carries unfinished runs over to its next."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopd.common.cost import Cost
from loopd.storage.home import Home
from loopd.storage.raw_sql import select

_MEMBERS = """SELECT members.*, batches.name, batches.created_at
    FROM members JOIN batches ON batches.id = members.batch"""
_IN_ORDER = "ORDER BY run_id, number"


class BatchMembership(NamedTuple):
    batch: str
    name: str
    joined_at: str
    seq_before: int
    """The last entry of the run's journal before it joined."""
    cost: Cost = Cost()
    """What the steps that began in this batch have cost."""


@dataclass(frozen=True)
class BatchLink:
    """Another batch, and the runs that were carried over between the two."""

    id: str
    name: str
    created_at: str
    runs: list[str]


class BatchLinks(NamedTuple):
    carried_from: list[BatchLink]
    carried_to: list[BatchLink]


def batch_at(memberships: Sequence[BatchMembership], seq: int) -> str | None:
    """Return the batch in which a run wrote an entry. A run is in its first from its creation."""
    for membership in reversed(memberships):
        if membership.seq_before < seq:
            return membership.batch
    return memberships[0].batch if memberships else None


def of_run(home: Home, run_id: str) -> list[BatchMembership]:
    """Return a run's memberships, oldest first."""
    return _by_run(home, "run_id = ?", [run_id]).get(run_id, [])


def of_batch(home: Home, batch: str) -> dict[str, list[BatchMembership]]:
    """Return all the memberships of each run that is in a batch, or was."""
    return _by_run(home, "run_id IN (SELECT run_id FROM members WHERE batch = ?)", [batch])


def links(home: Home, batch: str) -> BatchLinks:
    """Return the batches that this one has taken runs from, and those that have taken its runs."""
    earlier: dict[str, BatchLink] = {}
    later: dict[str, BatchLink] = {}
    for run_id, memberships in of_batch(home, batch).items():
        index = [each.batch for each in memberships].index(batch)
        for found, neighbours in (
            (earlier, memberships[:index][-1:]),
            (later, memberships[index + 1 :][:1]),
        ):
            for other in neighbours:
                link = BatchLink(other.batch, other.name, other.joined_at, [])
                found.setdefault(other.batch, link).runs.append(run_id)
    return BatchLinks(list(earlier.values()), list(later.values()))


def _by_run(home: Home, where: str, values: list[str]) -> dict[str, list[BatchMembership]]:
    found = defaultdict(list)
    for row in select(home, f"{_MEMBERS} WHERE {where} {_IN_ORDER}", values):
        cost = Cost(row["cost_usd"], row["unpriced_calls"])
        found[row["run_id"]].append(
            BatchMembership(row["batch"], row["name"], row["created_at"], row["seq_before"], cost)
        )
    return dict(found)
