"""Sums a batch up: its runs by state, what it has carried over, and the limit that stops it."""

from functools import cached_property

from loopd.scheduler.evaluation import records
from loopd.statemachine import states
from loopd.storage import batch_members, run_queries
from loopd.storage.batch_members import BatchLinks
from loopd.storage.home import Home
from loopd.storage.rows import BatchLimit, BatchRow

# A budget is spent before the window ends, since no step begins after that.
_LIMITS: tuple[BatchLimit, ...] = ("--at", "--budget-usd", "--until")


class BatchSummary:
    def __init__(self, home: Home, batch: BatchRow) -> None:
        self._home, self.batch = home, batch
        self.states = run_queries.count_states(home, batch.id)
        """How many of its runs are in each state."""
        self.is_evaluation = (records.folder(home, batch.id) / "evaluation.json").exists()

    @cached_property
    def links(self) -> BatchLinks:
        if not self.batch.schedule:
            return BatchLinks([], [])
        return batch_members.links(self._home, self.batch.id)

    @property
    def limit(self) -> BatchLimit | None:
        """The limit that holds its work back, or has. A batch that finished in time has none."""
        has_work_left = any(state not in states.STOPPED for state in self.states)
        if not (has_work_left or self.links.carried_to):
            return None
        reached = self.batch.reached_limits()
        return next((limit for limit in _LIMITS if limit in reached), None)
