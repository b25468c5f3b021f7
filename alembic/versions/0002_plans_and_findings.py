"""What a run makes, how far it is in its plan, and its findings."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("product", sa.Text, nullable=False, server_default="branch"))
    op.add_column("runs", sa.Column("scope", sa.Integer))
    op.add_column("runs", sa.Column("scopes", sa.Integer))
    op.add_column("runs", sa.Column("scope_title", sa.Text))
    op.add_column("runs", sa.Column("findings", sa.Text))
