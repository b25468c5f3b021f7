"""An outage that keeps loopd from its database, and so can be recorded only once it is over."""

from loopd.common.errors import DatabaseUnavailable
from loopd.runner.outages import probing, resources
from loopd.storage import clock, outages, reserve
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.outage_queries import Outage


def begin(database: Database, error: Exception) -> Outage:
    """Return the outage for an error. Its cause may be on this host, such as a full disk."""
    cause = probing.first_failing(resources.of_host(database.home))
    first_sentence = str(error).partition(". ")[0].removesuffix(".")
    return cause or outages.new(resources.DATABASE, "database", first_sentence)


def may_pass(home: Home, outage: Outage) -> bool:
    """Return whether waiting can help. Of SQLite's own errors, that is so only for a lock."""
    return home.shared or outage.resource != resources.DATABASE or "locked" in outage.detail


def end(database: Database, outage: Outage) -> None:
    """Record that the outage is over, or raise `DatabaseUnavailable` if it is not."""
    for resource in resources.of_host(database.home):
        problem = resource.probe() if resource.key == outage.resource else None
        if problem:
            outages.record(database, outage._replace(checked_at=clock.stamp()))  # if it can be
            raise DatabaseUnavailable(f"{problem}.")
    outages.record_ended(database, outage)
    reserve.refill(database.home)
