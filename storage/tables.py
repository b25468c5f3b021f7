"""The schema as the code sees it. Alembic creates it, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
_UNFINISHED = text("state NOT IN ('done', 'cancelled')")

# The fold of each journal, kept for quick listing, and the run's owner.
runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("phase", Text),
    Column("round", Integer, nullable=False),
    Column("reason", Text),
    Column("detail", Text, nullable=False),
    Column("remedy", Text, nullable=False),
    Column("unchecked", Text, nullable=False),
    Column("repo", Text, nullable=False),
    Column("worktree", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("base", Text, nullable=False),
    Column("head", Text, nullable=False),
    Column("tokens", BigInteger),
    Column("cost_usd", Float),
    Column("wake_at", Text),
    Column("description", Text),
    Column("created_at", Text, nullable=False),
    Column("updated_at", Text, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("hash", Text, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("owner", Text),
    Column("product", Text, nullable=False, server_default="branch"),
    Column("scope", Integer),
    Column("scopes", Integer),
    Column("scope_title", Text),
    Column("findings", Text),
    Index("runs_by_age", "created_at"),
    Index("runs_by_name", "name", "created_at"),
    Index("runs_by_repo", "repo", "created_at"),
    Index("runs_by_state", "state", "created_at"),
    Index(
        "one_unfinished_run_on_a_branch",
        "repo",
        "branch",
        unique=True,
        sqlite_where=_UNFINISHED,
        postgresql_where=_UNFINISHED,
    ),
)

# Append-only: triggers refuse updates and deletes.
journal = Table(
    "journal",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("at", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("from_state", Text, nullable=False),
    Column("to_state", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("data", Text, nullable=False),
    Column("prev_hash", Text, nullable=False),
    Column("hash", Text, nullable=False),
)

# Wishes to pause or cancel. Only a run's owner appends, so it is the owner that journals them.
requests = Table(
    "requests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Text, ForeignKey("runs.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Index("requests_by_run", "run_id"),
)

# Logins that are limited or logged out, so that no other run walks into them.
holds = Table(
    "holds",
    metadata,
    Column("login", Text, primary_key=True),
    Column("engine", Text, nullable=False),
    Column("until", Text),
)
