"""Messages for a run, which anyone may leave for its owner.

`add` and the transaction that ends a run both lock the run's row. So either that transaction sees
the message, or `add` sees that the run has ended.
"""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from loopd.common.errors import LoopdError
from loopd.statemachine.states import CANCELLED
from loopd.storage.database import Database
from loopd.storage.tables import messages, runs

_OF_RUN = (
    select(*messages.c["id", "actor", "text", "secrets_file"])
    .where(messages.c.run_id == bindparam("run_id"))
    .order_by(messages.c.id)
)


class StoredMessage(NamedTuple):
    id: int
    actor: str
    text: str
    secrets_file: str | None


class MessageWaiting(LoopdError):
    """The run cannot be done, since it has a message that is not journaled yet."""


def add(database: Database, run_id: str, actor: str, text: str, secrets_file: str | None) -> str:
    """Store a message unless the run is cancelled, and return the state that the run is in."""
    query = select(runs.c.state).where(runs.c.id == run_id).with_for_update(key_share=True)
    row = {"run_id": run_id, "actor": actor, "text": text, "secrets_file": secrets_file}
    with database.writing(exclusive=False) as connection:
        state: str = connection.execute(query).scalar_one()
        if state != CANCELLED:
            connection.execute(insert(messages), row)
    return state


def waiting(database: Database, run_id: str) -> list[StoredMessage]:
    """Return the messages that are not journaled yet, oldest first."""
    with database.reading() as connection:
        return [StoredMessage(*row) for row in connection.execute(_OF_RUN, {"run_id": run_id})]


def require_none(connection: Connection, run_id: str) -> None:
    if connection.execute(_OF_RUN, {"run_id": run_id}).first():
        raise MessageWaiting(f"run {run_id} has a new message. Resume it: loopd resume {run_id}")


def delete_one(connection: Connection, message_id: int) -> None:
    connection.execute(delete(messages).where(messages.c.id == message_id))


def delete_all(connection: Connection, run_id: str) -> None:
    connection.execute(delete(messages).where(messages.c.run_id == run_id))
