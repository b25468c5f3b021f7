"""Whether an issue was open when loopd last read it, and an index of the owned runs."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("issues", sa.Column("state", sa.Text))
    owned = sa.text("owner IS NOT NULL")
    op.create_index("runs_by_owner", "runs", ["owner"], sqlite_where=owned, postgresql_where=owned)
