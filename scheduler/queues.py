"""Where a dispatcher gets its runs from. On SQLite it simply takes them."""

from collections.abc import Callable, Collection, Sequence, Set

from loopd.storage.database import Database
from loopd.storage.rows import RunRow

# Given the runs that other dispatchers have taken, those that this one could start, best first.
Chooser = Callable[[Set[str]], list[str]]


class Queue:
    def sweep(
        self, pending: Sequence[RunRow], due: Sequence[RunRow], driven: Collection[str]
    ) -> None:
        """Once in each tick, with the runs that could go on and those that this process drives."""

    def take(self, choose: Chooser) -> str | None:
        return next(iter(choose(frozenset())), None)

    def may_take_over(self) -> bool:
        """Whether another host's silence can be believed."""
        return True


def of(database: Database) -> Queue:
    if not database.home.shared:
        return Queue()
    from loopd.scheduler.postgres_queue import PostgresQueue

    return PostgresQueue(database)
