"""What each run has spent in each batch, its calls with no price, and the dashboard's indexes."""

import sqlalchemy as sa
from alembic import op

from loopd.storage import spending

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    # The strongest lock on `runs` comes first, or this could deadlock with a worker's claim.
    op.add_column("runs", _counter("unpriced_calls"))
    with op.batch_alter_table("members") as members:
        members.drop_column("cost_before")
        members.add_column(_counter("number"))
        members.add_column(_counter("seq_before"))
        members.add_column(sa.Column("cost_usd", sa.Float))
        members.add_column(_counter("unpriced_calls"))
    op.create_index("members_by_run", "members", ["run_id"])
    op.create_index("runs_by_change", "runs", ["state", "updated_at"])
    mergeable = sa.text("NOT cleaned AND coalesce(pr_state, 'open') = 'open'")
    op.create_index(
        "runs_to_merge",
        "runs",
        ["state", "updated_at"],
        sqlite_where=mergeable,
        postgresql_where=mergeable,
    )
    op.create_index("runs_by_product", "runs", ["product", "updated_at"])
    op.create_index("batches_by_age", "batches", ["created_at"])
    spending.recount(op.get_bind())


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, server_default="0")
