"""Computes the share of changes that were merged, and what a merged change has cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loopd.common.cost import Cost
from loopd.queries.run_view import members_of
from loopd.statemachine import states
from loopd.statemachine.kinds import Product, PullState
from loopd.storage.rows import RunRow

# Of the pull requests that have a change, the one that has got furthest decides.
_FURTHEST_FIRST: tuple[PullState, ...] = ("merged", "open", "closed")
_STOPPED_SHORT = (states.BLOCKED, states.CANCELLED)


@dataclass(frozen=True)
class MergeStats:
    """The fields are the keys of its JSON."""

    merged: int
    closed: int
    open: int
    undelivered: int
    """The runs that have cost something, and are blocked or cancelled with no pull request."""
    merged_share: float | None
    cost_per_merged_change: float | None
    unpriced_calls: int

    @property
    def cost(self) -> Cost:
        """The cost of a merged change."""
        return Cost(self.cost_per_merged_change, self.unpriced_calls) if self.merged else Cost()

    @property
    def delivered(self) -> int:
        return self.merged + self.closed + self.open


class MergeFacts(NamedTuple):
    """The columns of a run that say what has become of it."""

    id: str
    product: Product
    state: str
    repo: str
    pr_url: str | None
    pr_state: PullState | None


@dataclass
class _Change:
    key: str
    """Runs on the same pull request are one change."""
    pulls: set[PullState]
    parts: dict[str, float] = field(default_factory=dict)
    """The part that it bears of the cost of each run, by id: its own, and its integrations'."""


class MergeCounter:
    def __init__(self, costs: Mapping[MergeFacts, Cost], integrations: Sequence[RunRow]) -> None:
        """`costs` has the selected runs. Any integration decides for its members."""
        self._costs = {run.id: cost for run, cost in costs.items()}
        tasks = [run for run in costs if run.product == "branch"]
        changes = {
            run.id: _Change(
                run.pr_url or run.id, {run.pr_state} if run.pr_state else set(), {run.id: 1}
            )
            for run in tasks
        }
        for integration in integrations:
            _add_integration(integration, changes)
        # Where nothing has a pull request, loopd sees no success, and so counts no failure either.
        publishing = {run.repo for run in tasks if changes[run.id].pulls}
        self._changes = {
            run.id: changes[run.id]
            for run in tasks
            if changes[run.id].pulls
            or (run.state in _STOPPED_SHORT and run.repo in publishing and costs[run])
        }

    def of(self, run_ids: Iterable[str]) -> MergeStats:
        pulls: dict[str, set[PullState]] = defaultdict(set)
        parts: dict[str, float] = defaultdict(float)
        for change in (self._changes[id] for id in run_ids if id in self._changes):
            pulls[change.key] |= change.pulls
            for id, part in change.parts.items():
                parts[id] += part
        outcomes = Counter(
            next((state for state in _FURTHEST_FIRST if state in found), None)
            for found in pulls.values()
        )
        cost = Cost.sum(self._costs.get(id, Cost()).times(part) for id, part in parts.items())
        merged, delivered = outcomes["merged"], len(pulls) - outcomes[None]
        return MergeStats(
            merged=merged,
            closed=outcomes["closed"],
            open=outcomes["open"],
            undelivered=outcomes[None],
            merged_share=round(merged / delivered, 4) if delivered else None,
            cost_per_merged_change=cost.per(merged).usd,
            unpriced_calls=cost.unpriced_calls,
        )


def _add_integration(integration: RunRow, changes: Mapping[str, _Change]) -> None:
    """Give the members the integration's pull request, and equal parts of its cost."""
    members = members_of(integration)
    landing = [member for member in members if member.is_included]
    bearers = landing or members
    for change in (changes[member.id] for member in bearers if member.id in changes):
        change.parts[integration.id] = 1 / len(bearers)
        if landing and integration.pr_state:
            change.pulls.add(integration.pr_state)
