"""A run may have several parents, an integration has members, and a schedule may integrate.

A run lists the hosts that its sandbox has refused.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for column in ("also_after", "members", "refused_hosts"):
        op.add_column("runs", sa.Column(column, sa.Text))
    integrate = sa.Column("integrate", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("schedules", integrate)
