"""Reads the entries of all runs in one order, in which none ever appears behind a reader.

An entry gets its position only once no earlier one can follow: on SQLite as it is written, and on
PostgreSQL from the first reader that sees it committed. A number taken at the insert would not do
there, since transactions commit in any order.
"""

import re
from typing import NamedTuple, Self

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.storage.home import Home
from loopd.storage.raw_sql import RawRow, select

PAGE_ROWS = 500
_HASH_DIGITS = 12
_CURSOR = re.compile(rf"([1-9][0-9]{{0,17}})-([0-9a-f]{{{_HASH_DIGITS}}})")
# The page is chosen before the join, so that its cost does not depend on the planner's estimates.
_PAGE = f"""SELECT number, journal.* FROM (
        SELECT * FROM positions WHERE number = ?
        UNION ALL SELECT * FROM (
            SELECT * FROM positions WHERE number > ? {{of_run}} ORDER BY number LIMIT {PAGE_ROWS}
        ) AS later
    ) AS page JOIN journal USING (run_id, seq) ORDER BY number"""


class Cursor(NamedTuple):
    """A position, with the start of its entry's hash, which no other history has there."""

    number: int
    hash: str

    @classmethod
    def of(cls, row: RawRow) -> Self:
        return cls(row["number"], row["hash"][:_HASH_DIGITS])

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _CURSOR.fullmatch(text.strip())
        if not match:
            raise InputError(
                f"{one_line(text, 60)!r} is not a cursor. Give the `cursor` of the last entry that "
                "you have read, or none to read from the start."
            )
        return cls(int(match[1]), match[2])

    def __str__(self) -> str:
        return f"{self.number}-{self.hash}"


def page(home: Home, run_id: str | None, after: Cursor | None) -> list[RawRow]:
    """Return the next rows of `journal`, each with its `number`.

    The same query checks the cursor, since the database may be replaced under a reader.
    """
    if home.shared:
        list(select(home, "SELECT number_arrivals()"))
    number = after.number if after else 0
    query = _PAGE.format(of_run="AND run_id = ?" if run_id else "")
    rows = list(select(home, query, [number, number, run_id] if run_id else [number, number]))
    if after is None:
        return rows
    if not rows or Cursor.of(rows[0]) != after:
        raise InputError(
            f"this database has no entry with the cursor {after}. That is from another database, "
            "or from a part of the history that a restore has lost. Check LOOPD_HOME and "
            "LOOPD_DATABASE_URL, or read from the start and skip each `hash` that you know."
        )
    return rows[1:]
