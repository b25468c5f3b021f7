"""A run has an issue and the status of its pull request, and a schedule may take issues."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for column in ("issue_url", "pr_state", "pr_checks", "pr_review", "pr_note"):
        op.add_column("runs", sa.Column(column, sa.Text))
    op.execute("UPDATE runs SET pr_state = 'open' WHERE pr_url IS NOT NULL")
    op.create_index("runs_by_issue", "runs", ["issue_url"])
    op.create_index("runs_by_pr_state", "runs", ["pr_state"])
