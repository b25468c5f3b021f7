"""The database: its schema, its upgrades, its owners and its errors."""

import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from procrastinate.schema import SchemaManager
from sqlalchemy import create_engine

from loopd.common.errors import OwnedError
from loopd.common.redaction import Secrets
from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.statemachine import events
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.pipeline import FrozenInputs
from loopd.storage import chain, database, run_queries, tables
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from loopd.storage.revision import REVISION
from support import forking
from support.project import WAIT_FOR_RELEASE, wait_until

FORK = multiprocessing.get_context("forkserver")
PRAGMAS = {
    "PRAGMA journal_mode": "wal",
    "PRAGMA synchronous": 2,
    "PRAGMA fullfsync": 1,
    "PRAGMA checkpoint_fullfsync": 1,
}
MIGRATIONS = Path(__file__).parents[3] / "alembic"
REBUILD = f"""
import os, signal
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", "{REVISION}"
RECREATE = dict(sqlite="always", postgresql="never")

def upgrade():
    def die(connection, cursor, statement, *rest):
        if os.environ.get("DIE") and ("RENAME TO" in statement or "9999" in statement):
            os.kill(os.getpid(), signal.SIGKILL)

    sa.event.listen(op.get_bind(), "before_cursor_execute", die)
    with op.batch_alter_table("runs", recreate=RECREATE[op.get_bind().dialect.name]) as runs:
        runs.add_column(sa.Column("extra", sa.Text))
"""


def create(db, run_id):
    fields = ["id", "name", "repo", "worktree", "branch", "base", "base_tree", "base_branch"]
    event = events.RunCreated(
        **dict.fromkeys(fields, run_id),
        host=db.home.host,
        pipeline=pipeline_of(Config()),
        frozen_inputs=FrozenInputs(task="t"),
    )
    return Journal.create(db, event, Secrets())


def in_process(target, *args):
    forking.start_server()
    process = FORK.Process(target=target, args=args)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def home_of(project, name="state"):
    return Home(project.root / name, url=project.env.get("LOOPD_DATABASE_URL"))


@pytest.fixture
def blank(project):
    """Return a project whose database has no tables yet."""
    if "LOOPD_DATABASE_URL" in project.env:
        project.database = project.env["LOOPD_DATABASE_URL"] = project.server.new_database("empty")
    return project


@pytest.fixture
def db(project):
    with closing(Database(home_of(project))) as opened:
        yield opened


@pytest.mark.each_database
def test_the_migrated_schema_is_the_declared_one(blank, db):
    def is_ours(name, kind, parents):
        return not (name or "").startswith("procrastinate_")

    with db.reading() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": is_ours})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == REVISION
        durable = {"SHOW synchronous_commit": "on"} if db.home.shared else PRAGMAS
        assert {sql: connection.exec_driver_sql(sql).scalar() for sql in durable} == durable
    assert db.home.root.stat().st_mode & 0o777 == 0o700


def write_a_lot(home, run_id, barrier):
    barrier.wait()
    db = Database(home)
    create(db, run_id).__exit__()
    for _ in range(5):
        with Journal.claim(db, run_id) as journal:
            for _ in range(20):
                journal.append(events.RunResumed(), "prepare", "test", Secrets())


@pytest.mark.each_database
def test_eight_processes_create_the_schema_and_write_with_no_lock_error(blank):
    barrier = FORK.Barrier(8)
    shared = home_of(blank).shared
    homes = [home_of(blank, f"host{n}" if shared else "state") for n in range(8)]
    writers = [in_process(write_a_lot, home, f"run{n}", barrier) for n, home in enumerate(homes)]
    assert list(map(exit_code, writers)) == [0] * 8
    with closing(Database(homes[0])) as db, db.reading() as connection:
        assert [chain.load(connection, f"run{n}").seq for n in range(8)] == [101] * 8


@pytest.mark.each_database
def test_a_stale_owners_append_is_refused(db):
    with create(db, "run") as stale:
        with pytest.raises(OwnedError, match=f"pid {os.getpid()}"):
            Journal.claim(db, "run", seconds=0)
        db.home.owner_lock("run").unlink()
        with Journal.claim(db, "run") as current:
            with pytest.raises(OwnedError):
                stale.append(events.RunCancelled(), "cancelled", "stale", Secrets())
            assert current.append(events.RunStarted(), "prepare", "current", Secrets()).seq == 2


@pytest.mark.team
def test_another_host_gets_a_run_only_once_its_owner_is_silent(project, db):
    with closing(Database(home_of(project, "other"))) as other, create(db, "run") as stale:
        with pytest.raises(OwnedError, match=f"pid {os.getpid()}"):
            Journal.claim(other, "run")
        project.sql("UPDATE workers SET timeout = 0 WHERE id = ?", db.worker)
        with Journal.claim(other, "run"), pytest.raises(OwnedError, match="taken over"):
            stale.append(events.RunCancelled(), "cancelled", "stale", Secrets())


@pytest.mark.each_database
@pytest.mark.parametrize("change", ["UPDATE journal SET actor = 'x'", "DELETE FROM journal"])
def test_the_database_itself_refuses_to_change_the_journal(project, db, change):
    create(db, "run").__exit__()
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="append-only"):
        project.sql(change)


@pytest.mark.each_database
def test_runs_are_found_by_a_prefix_and_store_any_text(db):
    for run_id in ("abzz0000", "b0000000"):
        with create(db, run_id) as journal:
            stop = Stop(reason="fault", detail="a NUL \0, 100% ? and 🙂")
            journal.append(events.RunBlocked(stop=stop), "blocked", "mod\0el", Secrets())
    assert run_queries.find(db.home, "ab").detail.endswith("100% ? and 🙂")
    with Journal.claim(db, "abzz0000") as journal:
        assert journal.run.stop == stop


def upgrade(root, home, die):
    """Upgrade as a later release would, with a migration that rebuilds the `runs` table."""
    os.environ["DIE"] = die
    sys.path.insert(0, str(root))
    database.MIGRATIONS, database.REVISION = "later", "9999"
    Database(home)


@pytest.mark.each_database
def test_an_interrupted_upgrade_loses_no_row_and_an_older_program_refuses_the_result(project):
    project.run()
    shutil.copytree(MIGRATIONS, project.root / "later")
    (project.root / "later/versions/9999_rebuild.py").write_text(REBUILD)
    journal = project.sql("SELECT * FROM journal")
    runs = project.sql("SELECT * FROM runs")

    home = home_of(project)
    assert exit_code(in_process(upgrade, project.root, home, "yes")) == -signal.SIGKILL
    project.loopd("verify")
    assert exit_code(in_process(upgrade, project.root, home, "")) == 0
    assert project.sql("SELECT * FROM journal") == journal
    assert project.sql("SELECT * FROM runs") == [(*runs[0], None)]
    if not home.shared:
        with closing(sqlite3.connect(project.home / f"loopd.db.{REVISION}.bak")) as backup:
            assert backup.execute("SELECT * FROM runs").fetchall() == runs
    for name in ("status", "verify"):
        assert "newer loopd" in project.loopd(name, code=1).err


@pytest.mark.team
def test_procrastinates_schema_is_upgraded_with_its_jobs_and_a_newer_one_is_refused(project):
    functions = "SELECT proname FROM pg_proc WHERE proname LIKE 'procrastinate%' ORDER BY 1"
    fresh = project.sql(functions)
    for kind, names in {
        "TABLE": "SELECT tablename FROM pg_tables WHERE tablename LIKE 'procrastinate%'",
        "FUNCTION": functions,
        "TYPE": "SELECT typname FROM pg_type WHERE typname LIKE 'procrastinate%'",
    }.items():
        project.sql(f"DROP {kind} {', '.join(name for (name,) in project.sql(names))} CASCADE")
    with psycopg.connect(project.database, autocommit=True) as connection:
        for script in sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql")):
            if script.name < "03.02":
                connection.execute(script.read_text())
    project.sql("DELETE FROM queue_migrations WHERE name > '03.02'")
    project.sql("INSERT INTO procrastinate_jobs (queue_name, task_name) VALUES ('old', 'other')")

    project.loopd("run", "-t", "Make it two", "-n", "job", "--queue")
    project.loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"
    assert set(project.sql(functions)) >= set(fresh)
    assert project.sql("SELECT queue_name FROM procrastinate_jobs") == [("old",)]
    project.sql("INSERT INTO queue_migrations VALUES ('99.00.00_01_later.sql')")
    assert "newer Procrastinate" in project.loopd("serve", code=1).err


def test_a_run_in_the_first_schema_is_upgraded_whole(project):
    db = Database(Home(project.home))
    with create(db, "old") as journal:
        journal.append(events.RunStarted(), "prepare", "driver", Secrets())
    db.close()
    project.sql("UPDATE runs SET worker = NULL")
    rows = project.sql("SELECT * FROM runs")
    old = project.root / "old.db"
    with create_engine(f"sqlite:///{old}").begin() as connection:
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
    with closing(sqlite3.connect(old)) as connection, connection:
        connection.execute("INSERT INTO holds VALUES ('claude:1', 'claude', NULL)")
        connection.execute("ATTACH ? AS new", [str(project.home / "loopd.db")])
        for table in ("runs", "journal"):
            columns = ", ".join(c[1] for c in connection.execute(f"PRAGMA table_info({table})"))
            connection.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
    for path in project.home.glob("loopd.db*"):
        path.unlink()
    old.rename(project.home / "loopd.db")
    assert project.loopd("verify", "--json").json[0]["entries"] == 2
    assert project.sql("SELECT * FROM runs") == rows
    assert project.sql("SELECT host, login, until FROM holds") == [("", "claude:1", None)]


def test_a_database_file_with_no_tables_reads_as_empty(project):
    project.write({"loopd.db": ""}, project.home)
    assert project.loopd("status", "--json").json == []
    project.run()


def test_a_file_that_is_no_database_is_a_clear_error(project):
    project.write({"loopd.db": "not a database " * 100}, project.home)
    for args in (["status"], ["run", "-t", "x", "-y"]):
        assert "cannot use the database" in project.loopd(*args, code=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_a_clear_error_and_the_run_resumes(project):
    """A limit on file size makes the real writes fail, without the rights to mount a small disk."""
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    project.release()
    assert process.wait() == 1
    assert "Free some disk space" in process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    wait_until(lambda: not project.processes())
    assert project.status()["status"] == "interrupted"
    project.resume()
    assert project.calls().count("implement") == 1
