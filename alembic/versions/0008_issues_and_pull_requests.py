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
    op.add_column("schedules", sa.Column("issues", sa.Text))
    op.create_table(
        "issues",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("comment", sa.Text),
        sa.Column("shown", sa.Text),
        sa.Column("shown_seq", sa.Integer),
        sa.Column("asked_seq", sa.Integer),
        sa.Column("before_question", sa.Text, nullable=False),
        sa.Column("read_version", sa.Text),
        sa.Column("read_again_at", sa.Text),
        sa.Column("withdrawal", sa.Text),
        sa.Column("poster", sa.Text),
        sa.Column("posting_since", sa.Text),
    )
