"""What loopd has last read and written on each run's issue. Others than a run's owner write it."""

from dataclasses import asdict, dataclass
from datetime import timedelta

from sqlalchemy import insert, select, update

from loopd.statemachine.kinds import IssueState
from loopd.storage import chain, clock
from loopd.storage.database import Database
from loopd.storage.stop_requests import StopRequest
from loopd.storage.tables import issues, requests, runs

# How long other hosts wait for the one that is posting a run's first comment.
_POSTING = timedelta(minutes=2)


@dataclass(frozen=True)
class IssueRecord:
    """A row of `issues`, where the columns are described."""

    run_id: str
    number: int
    label: str | None
    comment: str | None = None
    shown: str | None = None
    shown_seq: int | None = None
    asked_seq: int | None = None
    before_question: str = ""
    read_version: str | None = None
    read_again_at: str | None = None
    withdrawal: str | None = None
    poster: str | None = None
    posting_since: str | None = None
    state: IssueState | None = None


def load(database: Database, run_id: str) -> IssueRecord:
    """Return a run's record. A missing one is made from the journal, so losing it does no harm."""
    query = select(issues).where(issues.c.run_id == run_id)
    with database.reading() as connection:
        row = connection.execute(query).mappings().first()
        if row:
            return IssueRecord(**row)
        created = chain.load(connection, run_id).created
    assert created.issue is not None
    label = None if created.origin else created.issue.label  # the user has asked for a fork
    new = IssueRecord(run_id, created.issue.number, label)
    with database.writing() as connection:
        if connection.execute(query).first() is None:
            connection.execute(insert(issues), asdict(new))
        return IssueRecord(**connection.execute(query).mappings().one())


def change(database: Database, run_id: str, **values: object) -> None:
    with database.writing(exclusive=False) as connection:
        connection.execute(update(issues).where(issues.c.run_id == run_id).values(values))


def record_state(database: Database, url: str, state: IssueState) -> None:
    """Store what the forge has said of an issue, for each run that the issue has had."""
    of_issue = issues.c.run_id.in_(select(runs.c.id).where(runs.c.issue_url == url))
    with database.writing() as connection:
        connection.execute(update(issues).where(of_issue).values(state=state))


def withdraw(database: Database, run_id: str, reason: str, request: StopRequest) -> None:
    """Store the reason together with the request to stop, so that a run is stopped exactly once."""
    first = update(issues).where(issues.c.run_id == run_id, issues.c.withdrawal.is_(None))
    with database.writing() as connection:
        updated = connection.execute(first.values(withdrawal=reason))
        if updated.rowcount:
            connection.execute(insert(requests), {"run_id": run_id, **request._asdict()})


def reserve_posting(database: Database, run_id: str) -> bool:
    """Return whether this host may add the run's comment, and keep other hosts from doing so."""
    host, expired = database.home.host, clock.stamp(clock.now() - _POSTING)
    is_free = issues.c.poster.is_(None) | (issues.c.posting_since < expired)
    taking = update(issues).where(issues.c.run_id == run_id, is_free | (issues.c.poster == host))
    with database.writing() as connection:
        updated = connection.execute(taking.values(poster=host, posting_since=clock.stamp()))
    return updated.rowcount > 0
