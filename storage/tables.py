"""The schema as the code sees it. Alembic creates it, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()
UNFINISHED = text("state NOT IN ('done', 'cancelled')")
# SQLite uses a partial index only for a query that has this very text.
_MERGEABLE = text("NOT cleaned AND coalesce(pr_state, 'open') = 'open'")
_OWNED = text("owner IS NOT NULL")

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
    Column("managed", Boolean, nullable=False, server_default=false()),
    Column("priority", Integer, nullable=False, server_default="0"),
    Column("after_run", Text),
    Column("exempt_from", Text),
    Column("max_jobs", Integer),
    Column("base_branch", Text, nullable=False, server_default=""),
    Column("pr_url", Text),
    Column("config_path", Text),
    Column("config_digest", Text),
    Column("cleaned", Boolean, nullable=False, server_default=false()),
    # The batch whose limits apply to it now. A schedule's next trigger may change that.
    Column("batch", Text),
    Column("host", Text, nullable=False, server_default=""),
    Column("mobile", Boolean, nullable=False, server_default=false()),
    Column("worker", BigInteger),
    Column("also_after", Text),
    Column("members", Text),
    Column("refused_hosts", Text),
    Column("issue_url", Text),
    Column("pr_state", Text),
    Column("pr_checks", Text),
    Column("pr_review", Text),
    Column("pr_note", Text),
    Column("tests_proven", Boolean),
    Column("unheard_messages", Integer, nullable=False, server_default="0"),
    Column("unpriced_calls", Integer, nullable=False, server_default="0"),
    Index("runs_by_change", "state", "updated_at"),
    Index(
        "runs_to_merge", "state", "updated_at", sqlite_where=_MERGEABLE, postgresql_where=_MERGEABLE
    ),
    Index("runs_by_owner", "owner", sqlite_where=_OWNED, postgresql_where=_OWNED),
    Index("runs_by_product", "product", "updated_at"),
    Index("runs_by_issue", "issue_url"),
    Index("runs_by_pr_state", "pr_state"),
    Index("runs_by_age", "created_at"),
    Index("runs_by_name", "name", "created_at"),
    Index("runs_by_repo", "repo", "created_at"),
    Index("runs_by_state", "state", "created_at"),
    Index(
        "one_unfinished_run_on_a_branch",
        "repo",
        "branch",
        unique=True,
        sqlite_where=UNFINISHED,
        postgresql_where=UNFINISHED,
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

# The order of all runs' entries. Triggers and `stream.py` fill these two tables.
_ROWID = BigInteger().with_variant(Integer, "sqlite")
positions = Table(
    "positions",
    metadata,
    Column("number", _ROWID, primary_key=True, autoincrement=False),
    Column("run_id", Text, nullable=False),
    Column("seq", Integer, nullable=False),
    Index("positions_by_run", "run_id", "number"),
)

# On PostgreSQL, the entries that have no position yet.
arrivals = Table(
    "arrivals",
    metadata,
    Column("id", _ROWID, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("seq", Integer, nullable=False),
)

# Requests to pause or cancel. Only a run's owner appends, so it is the owner that journals them.
requests = Table(
    "requests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Text, ForeignKey("runs.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Index("requests_by_run", "run_id"),
)

# What `loopd tell` has said. The owner deletes a row in the transaction that journals it.
messages = Table(
    "messages",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Text, ForeignKey("runs.id"), nullable=False),
    Column("actor", Text, nullable=False),
    Column("text", Text, nullable=False),
    # If the text is masked, the file in the run's folder that has all of it.
    Column("secrets_file", Text),
    Index("messages_by_run", "run_id"),
)

# The outages that may still last. `login` is the key of any resource, and `engine` its name.
holds = Table(
    "holds",
    metadata,
    Column("host", Text, primary_key=True),
    Column("login", Text, primary_key=True),
    Column("engine", Text, nullable=False),
    Column("until", Text),
    Column("since", Text, nullable=False, server_default=""),
    Column("reason", Text, nullable=False, server_default=""),
    Column("detail", Text, nullable=False, server_default=""),
    Column("checked_at", Text, nullable=False, server_default=""),
    Column("wanted_bytes", BigInteger),
)

past_outages = Table(
    "past_outages",
    metadata,
    Column("host", Text, primary_key=True),
    Column("resource", Text, primary_key=True),
    Column("since", Text, primary_key=True),
    Column("until", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index("past_outages_by_end", "until"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("schedule", Text),
    Column("jobs", Integer),
    Column("budget_usd", Float),
    Column("opens_at", Text),
    Column("closes_at", Text),
    Column("created_at", Text, nullable=False),
    Column("ended_at", Text),
    # Here and in `notices`: the host that must handle it. If it is empty, any host may.
    Column("host", Text, nullable=False, server_default=""),
    Index("batches_by_age", "created_at"),
    Index("batches_by_end", "ended_at"),
    Index("batches_by_schedule", "schedule"),
)

# A run that is carried over is in several batches, and each pays for the steps that begin in it.
members = Table(
    "members",
    metadata,
    Column("batch", Text, ForeignKey("batches.id"), primary_key=True),
    Column("run_id", Text, ForeignKey("runs.id"), primary_key=True),
    # How many batches the run had been in, and the last entry of its journal, when it joined.
    Column("number", Integer, nullable=False, server_default="0"),
    Column("seq_before", Integer, nullable=False, server_default="0"),
    Column("cost_usd", Float),
    Column("unpriced_calls", Integer, nullable=False, server_default="0"),
    Index("members_by_run", "run_id"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("cron", Text, nullable=False),
    Column("tz", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("repo", Text, nullable=False),
    Column("until", Text),
    Column("budget_usd", Float),
    Column("jobs", Integer),
    Column("paused", Boolean, nullable=False),
    # Every slot up to this time is recorded, or fell while the schedule was paused.
    Column("settled", Text, nullable=False),
    Column("host", Text, nullable=False, server_default=""),
    Column("flags", Text, nullable=False, server_default="{}"),
    Column("integrate", Boolean, nullable=False, server_default=false()),
    # The label of the issues that it takes. Its path is then empty.
    Column("issues", Text),
)

# What loopd has last read and written on a run's issue.
issues = Table(
    "issues",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, nullable=False),
    Column("label", Text),
    # The id of loopd's comment, a digest of its text, and the run's last entry at that time.
    Column("comment", Text),
    Column("shown", Text),
    Column("shown_seq", Integer),
    # The entry of the last question that was posted, and the ids of the comments before it.
    Column("asked_seq", Integer),
    Column("before_question", Text, nullable=False),
    # The issue's time of change when its comments were read, and when to make sure of them.
    Column("read_version", Text),
    Column("read_again_at", Text),
    # Why the run was asked to stop, such as that the issue was closed.
    Column("withdrawal", Text),
    # The host that is adding the comment.
    Column("poster", Text),
    Column("posting_since", Text),
    # Whether the issue was open, closed or gone when it was last read.
    Column("state", Text),
)

# Triggers. The key lets only one of several daemons trigger a slot. Rows outlive their schedule.
firings = Table(
    "firings",
    metadata,
    Column("schedule", Text, primary_key=True),
    Column("slot", Text, primary_key=True),
    Column("at", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("batch", Text, ForeignKey("batches.id")),
)

# Pending notifications. Each is written in the same transaction as its cause.
notices = Table(
    "notices",
    metadata,
    Column("key", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("due_at", Text),
    Column("tries", Integer, nullable=False),
    Column("reached", Text, nullable=False),
    Column("error", Text),
    Column("host", Text, nullable=False, server_default=""),
    Index("notices_by_time", "due_at"),
)

# On PostgreSQL the id is Procrastinate's, whose table has the heartbeat. On SQLite it is the pid.
workers = Table(
    "workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("started_at", Text, nullable=False),
    Column("timeout", Float),
    # A command that drives its own run has none.
    Column("jobs", Integer),
    Column("engines", Text, nullable=False, server_default=""),
)

# Why a worker declines a run, and leaves it to the others.
refusals = Table(
    "refusals",
    metadata,
    Column("worker", BigInteger, ForeignKey("workers.id", ondelete="CASCADE"), primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("until", Text),
)

# The last lines of each step's log, for other hosts.
tails = Table(
    "tails",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("folder", Text, nullable=False),
    Column("text", Text, nullable=False),
)

# The migrations of Procrastinate's schema that have run.
queue_migrations = Table("queue_migrations", metadata, Column("name", Text, primary_key=True))
