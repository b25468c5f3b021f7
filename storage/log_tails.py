"""The last lines of each step, so that other hosts can see what it does or did."""

from typing import NamedTuple

from sqlalchemy import delete, insert, select, update

from loopd.storage.database import Database
from loopd.storage.tables import tails


class StoredTail(NamedTuple):
    folder: str
    """Where the whole log is, on the step's host."""
    text: str


def save(database: Database, run_id: str, step: int, text: str) -> None:
    same = (tails.c.run_id == run_id) & (tails.c.step == step)
    with database.writing(exclusive=False) as connection:
        updated = connection.execute(update(tails).where(same).values(text=text))
        if not updated.rowcount:
            folder = str(database.home.step(run_id, step))
            row = {"run_id": run_id, "step": step, "folder": folder, "text": text}
            connection.execute(insert(tails), row)


def read(database: Database, run_id: str, step: int) -> StoredTail | None:
    same = (tails.c.run_id == run_id) & (tails.c.step == step)
    with database.reading() as connection:
        row = connection.execute(select(tails.c.folder, tails.c.text).where(same)).first()
    return StoredTail(row.folder, row.text) if row else None


def drop(database: Database, run_id: str) -> None:
    with database.writing(exclusive=False) as connection:
        connection.execute(delete(tails).where(tails.c.run_id == run_id))
