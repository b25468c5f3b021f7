"""A run may have several parents, and an integration has members."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for column in ("also_after", "members"):
        op.add_column("runs", sa.Column(column, sa.Text))
