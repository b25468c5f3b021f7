"""The queue, batches, schedules with their triggers, and pending notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "runs", sa.Column("managed", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("runs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("max_jobs", sa.Integer))
    for column in _optional("after_run", "exempt_from", "batch"):
        op.add_column("runs", column)
    op.add_column("holds", sa.Column("since", sa.Text, nullable=False, server_default=""))

    op.create_table(
        "batches",
        sa.Column("id", sa.Text, primary_key=True),
        *_required("name", "path", "created_at"),
        *_optional("schedule", "opens_at", "closes_at", "ended_at"),
        sa.Column("jobs", sa.Integer),
        sa.Column("budget_usd", sa.Float),
    )
    op.create_index("batches_by_end", "batches", ["ended_at"])
    op.create_index("batches_by_schedule", "batches", ["schedule"])
    op.create_table(
        "members",
        sa.Column("batch", sa.Text, sa.ForeignKey("batches.id"), primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("cost_before", sa.Float, nullable=False),
    )
    op.create_table(
        "schedules",
        sa.Column("name", sa.Text, primary_key=True),
        *_required("cron", "tz", "path", "repo", "settled"),
        *_optional("until"),
        sa.Column("budget_usd", sa.Float),
        sa.Column("jobs", sa.Integer),
        sa.Column("paused", sa.Boolean, nullable=False),
    )
    op.create_table(
        "firings",
        sa.Column("schedule", sa.Text, primary_key=True),
        sa.Column("slot", sa.Text, primary_key=True),
        *_required("at", "outcome", "detail"),
        sa.Column("batch", sa.Text, sa.ForeignKey("batches.id")),
    )
    op.create_table(
        "notices",
        sa.Column("key", sa.Text, primary_key=True),
        *_required("kind", "subject", "place", "created_at", "reached"),
        *_optional("due_at", "error"),
        sa.Column("tries", sa.Integer, nullable=False),
    )
    op.create_index("notices_by_time", "notices", ["due_at"])


def _required(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _optional(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text) for name in names]
