"""The messages that wait for a run's owner, and the order of all entries for `loopd events`."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

# SQLite's writers take turns, so the next rowid is the entry's place in the order of commits.
_ON_SQLITE = [
    """CREATE TRIGGER journal_numbers AFTER INSERT ON journal
    BEGIN INSERT INTO positions (run_id, seq) VALUES (NEW.run_id, NEW.seq); END"""
]
# PostgreSQL's do not, so readers number the entries that are committed. That is one statement,
# which a frozen client cannot hold open, and its lock is one that no append waits for.
_ON_POSTGRESQL = [
    """CREATE FUNCTION journal_arrival() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO arrivals (run_id, seq) VALUES (NEW.run_id, NEW.seq);
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER journal_arrival AFTER INSERT ON journal
    FOR EACH ROW EXECUTE FUNCTION journal_arrival()""",
    f"""CREATE FUNCTION number_arrivals() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        IF (SELECT min(id) FROM arrivals) IS NULL THEN RETURN; END IF;
        PERFORM pg_advisory_xact_lock({int.from_bytes(b"loopd.ev")});
        WITH arrived AS (DELETE FROM arrivals RETURNING *)
        INSERT INTO positions (number, run_id, seq)
        SELECT (SELECT coalesce(max(number), 0) FROM positions) + row_number() OVER (ORDER BY id),
            run_id, seq
        FROM arrived;
    END $$""",
]
# By time, but in each run's own order even where a clock was set back.
_NUMBER_STORED_ENTRIES = """INSERT INTO positions (number, run_id, seq)
    SELECT row_number() OVER (ORDER BY latest, run_id, seq), run_id, seq
    FROM (SELECT run_id, seq, max(at) OVER (PARTITION BY run_id ORDER BY seq) AS latest
        FROM journal) AS entries"""


def upgrade() -> None:
    # The strongest lock on `runs` comes first, or this could deadlock with a worker's claim.
    op.add_column(
        "runs", sa.Column("unheard_messages", sa.Integer, nullable=False, server_default="0")
    )
    op.create_table(
        "messages",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("secrets_file", sa.Text),
    )
    op.create_index("messages_by_run", "messages", ["run_id"])
    _order_the_journal()


def _order_the_journal() -> None:
    key = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "positions",
        sa.Column("number", key, primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
    )
    op.create_table(
        "arrivals",
        sa.Column("id", key, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
    )
    # The trigger comes first, since its lock keeps out a worker that is still appending.
    for statement in _ON_POSTGRESQL if op.get_bind().dialect.name == "postgresql" else _ON_SQLITE:
        op.execute(statement)
    op.execute(_NUMBER_STORED_ENTRIES)
    op.create_index("positions_by_run", "positions", ["run_id", "number"])
