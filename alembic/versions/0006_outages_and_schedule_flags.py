"""`holds` takes every kind of outage, and `past_outages` those that are over.

A schedule keeps the flags for its runs.
"""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for column in ("reason", "detail", "checked_at"):
        op.add_column("holds", sa.Column(column, sa.Text, nullable=False, server_default=""))
    op.add_column("holds", sa.Column("wanted_bytes", sa.BigInteger))
    op.execute(
        """UPDATE holds SET reason = 'usage_limit', detail = engine || ' is at a usage limit'
        WHERE until IS NOT NULL"""
    )
    op.execute(
        "UPDATE holds SET reason = 'login', detail = engine || ' is logged out' WHERE until IS NULL"
    )
    # Before revision 0003, the start was not stored.
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    op.execute(sa.text("UPDATE holds SET since = :now WHERE since = ''").bindparams(now=now))
    op.execute("UPDATE holds SET checked_at = since")
    op.create_table(
        "past_outages",
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("resource", sa.Text, primary_key=True),
        sa.Column("since", sa.Text, primary_key=True),
        sa.Column("until", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_index("past_outages_by_end", "past_outages", ["until"])
    op.add_column("schedules", sa.Column("flags", sa.Text, nullable=False, server_default="{}"))
