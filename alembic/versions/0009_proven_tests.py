"""A run says whether its tests fail without the rest of its change."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("runs", sa.Column("tests_proven", sa.Boolean))
