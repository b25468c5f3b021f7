"""Hosts, workers, the ends of logs, and the record of Procrastinate's migrations."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("runs", "batches", "schedules", "notices"):
        op.add_column(table, sa.Column("host", sa.Text, nullable=False, server_default=""))
    op.add_column(
        "runs", sa.Column("mobile", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("runs", sa.Column("worker", sa.BigInteger))

    held = op.get_bind().execute(sa.text("SELECT '' AS host, * FROM holds")).mappings().all()
    op.drop_table("holds")
    holds = op.create_table(
        "holds",
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("login", sa.Text, primary_key=True),
        sa.Column("engine", sa.Text, nullable=False),
        sa.Column("until", sa.Text),
        sa.Column("since", sa.Text, nullable=False, server_default=""),
    )
    op.bulk_insert(holds, [dict(row) for row in held])

    op.create_table(
        "workers",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Text, nullable=False),
        sa.Column("timeout", sa.Float),
        sa.Column("jobs", sa.Integer),
        sa.Column("engines", sa.Text, nullable=False, server_default=""),
    )
    worker = sa.ForeignKey("workers.id", ondelete="CASCADE")
    op.create_table(
        "refusals",
        sa.Column("worker", sa.BigInteger, worker, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("until", sa.Text),
    )
    op.create_table(
        "tails",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table("queue_migrations", sa.Column("name", sa.Text, primary_key=True))
