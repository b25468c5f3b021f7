"""The database: its schema, its upgrades, its owners and its faults."""

import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from loopd.runner.config import Config
from loopd.runner.pipelines import pipeline_of
from loopd.statemachine import events
from loopd.statemachine.errors import OwnedError
from loopd.statemachine.pipeline import Brief
from loopd.statemachine.secrets import Secrets
from loopd.storage import chain, database, tables
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from loopd.storage.revision import REVISION
from project import HOLD, wait_until

SPAWN = multiprocessing.get_context("spawn")
MIGRATIONS = Path(__file__).parent.parent / "alembic"
REBUILD = f"""
import os, signal
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", "{REVISION}"

def upgrade():
    def die(connection, cursor, statement, *rest):
        if os.environ.get("DIE") and "RENAME TO" in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    sa.event.listen(op.get_bind(), "before_cursor_execute", die)
    with op.batch_alter_table("runs", recreate="always") as runs:
        runs.add_column(sa.Column("extra", sa.Text))
"""


def create(db, run_id):
    fields = ["id", "name", "repo", "worktree", "branch", "base", "base_tree", "base_branch"]
    event = events.RunCreated(
        **dict.fromkeys(fields, run_id), pipeline=pipeline_of(Config()), brief=Brief(task="t")
    )
    return Journal.create(db, event, Secrets())


def in_process(target, *args):
    process = SPAWN.Process(target=target, args=args)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def test_the_migrated_schema_is_the_declared_one(tmp_path):
    with Database(Home(tmp_path / "state")).reading() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == REVISION
        pragmas = [
            connection.exec_driver_sql(f"PRAGMA {p}").scalar()
            for p in ("journal_mode", "synchronous")
        ]
    assert pragmas == ["wal", 2]
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700


def write_a_lot(root, run_id, barrier):
    barrier.wait()
    db = Database(Home(root))
    create(db, run_id).__exit__()
    for _ in range(5):
        with Journal.claim(db, run_id) as journal:
            for _ in range(20):
                journal.append(events.RunResumed(), "prepare", "test", Secrets())


def test_eight_processes_create_the_schema_and_write_with_no_lock_error(tmp_path):
    barrier = SPAWN.Barrier(8)
    writers = [in_process(write_a_lot, tmp_path, f"run{n}", barrier) for n in range(8)]
    assert list(map(exit_code, writers)) == [0] * 8
    with Database(Home(tmp_path)).reading() as connection:
        assert [chain.load(connection, f"run{n}").seq for n in range(8)] == [101] * 8


def test_a_stale_owners_append_is_refused(tmp_path):
    db = Database(Home(tmp_path))
    with create(db, "run") as stale:
        with pytest.raises(OwnedError, match=f"pid {os.getpid()}"):
            Journal.claim(db, "run", seconds=0)
        db.home.owner_lock("run").unlink()
        with Journal.claim(db, "run") as current:
            with pytest.raises(OwnedError):
                stale.append(events.RunCancelled(), "cancelled", "stale", Secrets())
            assert current.append(events.RunStarted(), "prepare", "current", Secrets()).seq == 2


def upgrade(root, die):
    """As a later release would, whose migration rebuilds the table that the others refer to."""
    os.environ["DIE"] = die
    sys.path.insert(0, str(root))
    database.MIGRATIONS, database.REVISION = "later", "9999"
    Database(Home(root / "state"))


def test_an_interrupted_upgrade_loses_no_row_and_an_older_program_refuses_the_result(project):
    project.run()
    shutil.copytree(MIGRATIONS, project.root / "later")
    (project.root / "later/versions/9999_rebuild.py").write_text(REBUILD)
    journal, runs = project.sql("SELECT * FROM journal"), project.sql("SELECT * FROM runs")

    assert exit_code(in_process(upgrade, project.root, "yes")) == -signal.SIGKILL
    project.loopd("verify")
    assert exit_code(in_process(upgrade, project.root, "")) == 0
    assert project.sql("SELECT * FROM journal") == journal
    assert project.sql("SELECT * FROM runs") == [(*runs[0], None)]
    with closing(sqlite3.connect(project.home / f"loopd.db.{REVISION}.bak")) as backup:
        assert backup.execute("SELECT * FROM runs").fetchall() == runs
    for name in ("status", "verify"):
        assert "newer loopd" in project.loopd(name, code=1).err


def test_a_run_in_the_first_schema_is_upgraded_whole(project):
    db = Database(Home(project.home))
    with create(db, "old") as journal:
        journal.append(events.RunStarted(), "prepare", "driver", Secrets())
    db.close()
    rows = project.sql("SELECT * FROM runs")
    old = project.root / "old.db"
    with create_engine(f"sqlite:///{old}").begin() as connection:
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
    with closing(sqlite3.connect(old)) as connection, connection:
        connection.execute("ATTACH ? AS new", [str(project.home / "loopd.db")])
        for table in ("runs", "journal"):
            columns = ", ".join(c[1] for c in connection.execute(f"PRAGMA table_info({table})"))
            connection.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
    for path in project.home.glob("loopd.db*"):
        path.unlink()
    old.rename(project.home / "loopd.db")
    assert project.loopd("verify", "--json").json[0]["entries"] == 2
    assert project.sql("SELECT * FROM runs") == rows


def test_a_database_file_with_no_tables_reads_as_empty(project):
    project.write({"loopd.db": ""}, project.home)
    assert project.loopd("status", "--json").json == []
    project.run()


def test_a_file_that_is_no_database_is_a_clear_fault(project):
    project.write({"loopd.db": "not a database " * 100}, project.home)
    for args in (["status"], ["run", "-t", "x", "-y"]):
        assert "cannot use the database" in project.loopd(*args, code=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_a_clear_error_and_the_run_resumes(project):
    """A limit on file size makes the real writes fail, without the rights to mount a small disk."""
    project.script(implement=f"{HOLD}; echo two > app.txt")
    process = project.run_until_held()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    project.release()
    assert process.wait() == 1
    assert "Free some disk space" in process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    wait_until(lambda: not project.processes())
    assert project.status()["status"] == "interrupted"
    project.resume()
    assert project.calls().count("implement") == 1
