"""Runs, their journal, requests to pause or cancel, and logins that are unavailable."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("phase", sa.Text),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("remedy", sa.Text, nullable=False),
        sa.Column("unchecked", sa.Text, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("worktree", sa.Text, nullable=False),
        sa.Column("branch", sa.Text, nullable=False),
        sa.Column("base", sa.Text, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("tokens", sa.BigInteger),
        sa.Column("cost_usd", sa.Float),
        sa.Column("wake_at", sa.Text),
        sa.Column("description", sa.Text),
        sa.Column("created_at", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Text, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("owner", sa.Text),
    )
    op.create_index("runs_by_age", "runs", ["created_at"])
    for column in ("name", "repo", "state"):
        op.create_index(f"runs_by_{column}", "runs", [column, "created_at"])
    unfinished = sa.text("state NOT IN ('done', 'cancelled')")
    op.create_index(
        "one_unfinished_run_on_a_branch",
        "runs",
        ["repo", "branch"],
        unique=True,
        sqlite_where=unfinished,
        postgresql_where=unfinished,
    )

    texts = ("at", "event", "from_state", "to_state", "actor", "data", "prev_hash", "hash")
    op.create_table(
        "journal",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
    )
    _guard_the_journal()

    op.create_table(
        "requests",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
    )
    op.create_index("requests_by_run", "requests", ["run_id"])

    op.create_table(
        "holds",
        sa.Column("login", sa.Text, primary_key=True),
        sa.Column("engine", sa.Text, nullable=False),
        sa.Column("until", sa.Text),
    )


def _guard_the_journal() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE FUNCTION journal_guard() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE integrity_constraint_violation "
            "USING MESSAGE = 'the journal is append-only'; END $$"
        )
        op.execute(
            "CREATE TRIGGER journal_guard BEFORE UPDATE OR DELETE OR TRUNCATE ON journal "
            "EXECUTE FUNCTION journal_guard()"
        )
        return
    # INSERT OR REPLACE deletes a row without running the delete trigger.
    taken = "WHEN EXISTS (SELECT 1 FROM journal WHERE run_id = NEW.run_id AND seq = NEW.seq)"
    for action, condition in (("update", ""), ("delete", ""), ("insert", taken)):
        op.execute(
            f"CREATE TRIGGER journal_guards_{action} BEFORE {action} ON journal {condition} "
            "BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END"
        )
