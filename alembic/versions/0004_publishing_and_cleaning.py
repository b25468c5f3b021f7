"""A run's base branch, its pull request, its config file, and whether it was cleaned."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("base_branch", sa.Text, nullable=False, server_default=""))
    for name in ("pr_url", "config_path", "config_digest"):
        op.add_column("runs", sa.Column(name, sa.Text))
    op.add_column(
        "runs", sa.Column("cleaned", sa.Boolean, nullable=False, server_default=sa.false())
    )

    connection = op.get_bind()
    starts = "SELECT run_id, data FROM journal WHERE event IN ('run_created', 'run_started')"
    for run_id, data in connection.execute(sa.text(f"{starts} ORDER BY run_id, seq")):
        if branch := _base_branch(data):
            connection.execute(
                sa.text("UPDATE runs SET base_branch = :branch WHERE id = :id"),
                {"branch": branch, "id": run_id},
            )


def _base_branch(data: str) -> str | None:
    """Tolerate a damaged entry: `verify` reports it, and it must not stop the upgrade."""
    try:
        event = json.loads(data)
        return str((event.get("footing") or event)["base_branch"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
