"""The last lines of each step, so that other hosts can see what it does or did."""

from sqlalchemy import delete, insert, select, update

from loopd.storage.database import Database
from loopd.storage.tables import tails


def save(database: Database, run_id: str, step: int, text: str) -> None:
    same = (tails.c.run_id == run_id) & (tails.c.step == step)
    with database.writing(alone=False) as connection:
        if not connection.execute(update(tails).where(same).values(text=text)).rowcount:
            place = {"folder": str(database.home.step(run_id, step))}
            connection.execute(
                insert(tails), {"run_id": run_id, "step": step, "text": text} | place
            )


def read(database: Database, run_id: str, step: int) -> tuple[str, str] | None:
    """The folder of the whole log, on the step's host, and the text."""
    query = select(tails.c.folder, tails.c.text).where(
        tails.c.run_id == run_id, tails.c.step == step
    )
    with database.reading() as connection:
        row = connection.execute(query).first()
    return (row.folder, row.text) if row else None


def drop(database: Database, run_id: str) -> None:
    with database.writing(alone=False) as connection:
        connection.execute(delete(tails).where(tails.c.run_id == run_id))
