"""Where a dispatcher gets its runs from. On SQLite it simply takes them."""

from collections.abc import Callable, Collection, Sequence, Set

from loopd.storage.database import Database
from loopd.storage.rows import RunRow

# Takes the runs that other dispatchers have, and returns those that this one can start, best first.
Chooser = Callable[[Set[str]], list[str]]


class Queue:
    def sweep(
        self, pending: Sequence[RunRow] | None, due: Sequence[RunRow], driven: Collection[str]
    ) -> None:
        """Update the queue in each tick. `due` could start now; this process drives `driven`.

        `pending` is None if the tick has not read all pending runs.
        """

    def take(self, choose: Chooser) -> str | None:
        """Take the next run to start and return its id, or None if there is none."""
        chosen = choose(frozenset())
        return chosen[0] if chosen else None

    def may_take_over(self) -> bool:
        """Return whether missing heartbeats prove that another host is down."""
        return True


def for_database(database: Database) -> Queue:
    if not database.home.shared:
        return Queue()
    from loopd.scheduler.postgres_queue import PostgresQueue

    return PostgresQueue(database)
