"""Whether an issue was open when loopd last read it."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("issues", sa.Column("state", sa.Text))
