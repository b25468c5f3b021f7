"""Synced appends to the journal, beside bare sqlite3 and the steps of a DBOS workflow."""

import itertools
import sqlite3
from contextlib import closing, contextmanager

from dbos import DBOS
from measuring import Measurement, medians
from sqlalchemy import create_engine, event

from loopd.common.redaction import Secrets
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from support.project import Project

APPENDS_PER_TURN, TURNS = 100, 31
SYNCED = ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL")


def measure(folder):
    project = Project(folder)
    assert project.spawn("run", "-t", "Make it two", "-y").wait() == 0
    [(run_id,)] = project.sql("SELECT id FROM runs")
    with closing(Database(Home(project.home))) as database:
        with database.reading() as connection:
            rows = chain.read_rows(connection, run_id)
        # The start and the outcome of the coder's step, and of the gate's.
        steps = [row for row in rows if row.from_state in ("implement", "gate")]
        with Journal.claim(database, run_id) as journal:
            # One baseline at a time, since DBOS's threads would take time from both of the others.
            for name, baseline in (("bare sqlite3", bare_sqlite), ("DBOS steps", dbos_workflow)):
                with baseline(folder / f"{baseline.__name__}.db", steps) as turn:
                    timings = medians(appending(journal, steps), turn, times=TURNS)
                ours, theirs = (APPENDS_PER_TURN / seconds for seconds in timings)
                title = f"Synced journal appends a second, against {name}"
                figures = f"{ours:,.0f}, against {theirs:,.0f}"
                yield Measurement(title, figures, ours / theirs)


def cycle_for_turn(steps):
    return itertools.islice(itertools.cycle(steps), APPENDS_PER_TURN)


def appending(journal, steps):
    entries, secrets = [row.entry() for row in steps], Secrets({"API_KEY": "not-in-any-event"})

    def turn():
        for entry in cycle_for_turn(entries):
            journal.append(entry.event, entry.dest, entry.actor, secrets)

    return turn


@contextmanager
def bare_sqlite(path, steps):
    def turn():
        for row in cycle_for_turn(steps):
            seq = next(numbers)
            database.execute("BEGIN IMMEDIATE")
            database.execute("INSERT INTO journal VALUES ('a', ?, ?)", [seq, row.data])
            database.execute("UPDATE runs SET seq = ? WHERE id = 'a'", [seq])
            database.execute("COMMIT")

    numbers = itertools.count(1)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in (
            *SYNCED,
            "CREATE TABLE runs (id TEXT PRIMARY KEY, seq INTEGER)",
            "CREATE TABLE journal (run_id TEXT, seq INTEGER, data TEXT, PRIMARY KEY (run_id, seq))",
            "INSERT INTO runs VALUES ('a', 0)",
        ):
            database.execute(statement)
        yield turn


@contextmanager
def dbos_workflow(path, steps):
    """DBOS leaves SQLite in its slower default mode, so it is given an engine that is in WAL."""
    url = f"sqlite:///{path}"
    engine = create_engine(url)

    @event.listens_for(engine, "connect")
    def synced(connection, _):
        for statement in SYNCED:
            connection.execute(statement)

    @DBOS.step()
    def step(data):
        return data

    @DBOS.workflow()
    def turn():
        for row in cycle_for_turn(steps):
            step(row.data)

    database_config = {"system_database_url": url, "system_database_engine": engine}
    DBOS(config={"name": "bench", "log_level": "ERROR", **database_config})
    DBOS.launch()
    try:
        yield turn
    finally:
        DBOS.destroy()
