"""How a batch stands: its runs by state, what it has carried over, and the limit that holds it."""

from dataclasses import dataclass
from typing import Self

from loopd.scheduler.evaluation import records
from loopd.statemachine import states
from loopd.storage import batch_members, run_queries
from loopd.storage.batch_members import BatchLinks
from loopd.storage.home import Home
from loopd.storage.rows import BatchLimit, BatchRow

# A budget is spent before the window ends, since no step begins after that.
_LIMITS: tuple[BatchLimit, ...] = ("--at", "--budget-usd", "--until")


@dataclass(frozen=True)
class BatchStanding:
    batch: BatchRow
    states: dict[str, int]
    """How many of its runs are in each state."""
    links: BatchLinks
    is_evaluation: bool

    @classmethod
    def of(cls, home: Home, batch: BatchRow) -> Self:
        return cls(
            batch,
            run_queries.count_states(home, batch.id),
            batch_members.links(home, batch.id) if batch.schedule else BatchLinks([], []),
            (records.folder(home, batch.id) / "evaluation.json").exists(),
        )

    @property
    def limit(self) -> BatchLimit | None:
        """The limit that holds its work back, or has. A batch that finished in time has none."""
        has_work_left = any(state not in states.STOPPED for state in self.states)
        if not (has_work_left or self.links.carried_to):
            return None
        reached = self.batch.reached_limits()
        return next((limit for limit in _LIMITS if limit in reached), None)
