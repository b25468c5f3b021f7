"""`loopd events`: each entry once, in an order that lasts, on both databases."""

import json
import select
import signal
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.config import Config as AlembicConfig
from sqlalchemy import NullPool, create_engine

from loopd import api
from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.queries.event_stream import EventStream
from loopd.statemachine import events
from loopd.statemachine.pipeline import FrozenInputs
from loopd.storage import stream
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from support import damage, postgres_server
from support.project import wait_until

MIGRATIONS = Path(__file__).parents[3] / "alembic"
FIELDS = ["id", "name", "repo", "worktree", "branch", "base", "base_tree", "base_branch"]
COPY_ENTRY = """INSERT INTO journal SELECT run_id, {seq}, at, event, from_state, to_state, actor,
    '{{}}', prev_hash, hash FROM journal WHERE run_id = '{run}' AND seq = 1"""


@pytest.fixture
def home(project, monkeypatch):
    project.with_database()
    monkeypatch.setenv("LOOPD_HOME", str(project.home))
    monkeypatch.setenv("LOOPD_DATABASE_URL", project.env.get("LOOPD_DATABASE_URL", ""))
    return Home()


def append(home, *runs):
    """Add an entry to each of these runs, in this order."""
    with closing(Database(home)) as database:
        for run in runs:
            if home.owner_lock(run).exists():
                with Journal.claim(database, run) as journal:
                    journal.append(events.RunResumed(), "prepare", "test", Secrets())
                continue
            created = events.RunCreated(
                **dict.fromkeys(FIELDS, run),
                host=home.host,
                pipeline=pipeline_of(Config()),
                frozen_inputs=FrozenInputs(task="t"),
            )
            Journal.create(database, created, Secrets()).__exit__()


@contextmanager
def before_the_stream(home):
    """Yield a transaction in a new database with the last schema that had no positions."""
    url = home.url.replace("://", "+psycopg://") if home.url else f"sqlite:///{home.database}"
    with create_engine(url, poolclass=NullPool).begin() as connection:
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0009")
        yield connection


def names(entries):
    return [f"{entry['run']}{entry['seq']}" for entry in entries]


def read(home, after=None):
    return list(EventStream(home, None, after and after["cursor"]).read())


@pytest.mark.each_database
def test_a_reader_goes_on_from_any_entry_and_gets_what_history_shows(project, home, monkeypatch):
    monkeypatch.setattr(
        stream, "_PAGE", stream._PAGE.replace(f"LIMIT {stream.PAGE_ROWS}", "LIMIT 2")
    )
    assert read(home) == []
    append(home, *"babba")
    entries = list(api.events())
    assert names(entries) == ["b1", "a1", "b2", "b3", "a2"]
    assert all(("host" in entry) == home.shared for entry in entries)
    for run in "ab":
        own = [entry for entry in entries if entry["run"] == run]
        assert own == [
            shown | {"run": run, "cursor": entry["cursor"]}
            for shown, entry in zip(api.history(run), own, strict=True)
        ]
    project.sql("VACUUM FULL" if home.shared else "VACUUM")
    for index, entry in enumerate(entries, start=1):
        assert read(home, entry) == entries[index:]
        later = [each for each in entries[index:] if each["run"] == "a"]
        assert list(api.events("a", after=entry["cursor"])) == later

    printed = project.loopd("--json", "events", "b", "--after", entries[0]["cursor"]).out
    assert list(map(json.loads, printed.splitlines())) == entries[2:4]
    for wrong in ("", "3", "0-" + "0" * 12, "9" * 30 + "-" + "0" * 12, "1-x' OR '\0"):
        with pytest.raises(InputError, match="not a cursor"):
            api.events(after=wrong)
    for foreign in ("2-" + "0" * 12, "6-" + entries[-1]["hash"][:12]):
        with pytest.raises(InputError, match="another database"):
            api.events("a", after=foreign, follow=True)


@pytest.mark.team
def test_an_entry_that_commits_after_a_later_one_is_neither_missed_nor_waited_for(project, home):
    append(home, "a", "b")
    with psycopg.connect(project.database) as slow, psycopg.connect(project.database) as aborted:
        slow.execute(COPY_ENTRY.format(run="a", seq=2))
        aborted.execute(COPY_ENTRY.format(run="a", seq=9))
        append(home, "b")
        first = read(home)
        assert names(first) == ["a1", "b1", "b2"]
        aborted.rollback()
        slow.commit()
    append(home, "b")
    second = read(home, first[-1])
    assert names(second) == ["a2", "b3"]
    assert read(home) == first + second


@pytest.mark.team
def test_a_cursor_outlasts_a_dump_unless_it_is_from_after_it(project, home):
    append(home, "a")
    [old] = read(home)
    append(home, "a")  # no reader sees this before the dump
    programs = (postgres_server.programs() / "initdb").resolve().parent
    dump = subprocess.check_output([programs / "pg_dump", "-Fc", project.database])
    append(home, "a")
    dumped, lost = read(home, old)
    url = project.server.new_database("empty")
    subprocess.run([programs / "pg_restore", "--no-owner", "-d", url], input=dump, check=True)
    restored = Home(project.home, url=url)
    append(restored, "b", "b")
    assert names(read(restored, old)) == ["a2", "b1", "b2"]
    assert names(read(restored, dumped)) == ["b1", "b2"]
    with pytest.raises(InputError, match="restore"):
        read(restored, lost)


@pytest.mark.team
def test_following_outlasts_an_outage_and_warns_once(project, home):
    def restart():
        project.server.start()
        append(home, "a")

    append(home, "a")
    warnings, at_each_sleep = [], [project.server.stop, lambda: None, restart]
    following = EventStream(home, None, None).follow(
        warn=warnings.append, sleep=lambda _: at_each_sleep.pop(0)()
    )
    try:
        assert names([next(following), next(following)]) == ["a1", "a2"]
    finally:
        if restart in at_each_sleep:
            project.server.start()
    assert len(warnings) == 1


def test_a_cursor_outlasts_a_backup_and_a_repair_or_is_refused(project, home):
    project.loopd("run", "-t", "Go", "-n", "job", "--queue")
    project.loopd("backup", str(project.root / "backup"))
    append(home, *"bab")
    entries = read(home)
    project.env["LOOPD_HOME"] = str(project.root / "copy")
    project.loopd("restore", str(project.root / "backup"))
    copy = Home(project.root / "copy")
    append(copy, "c")
    assert names(read(copy, entries[0])) == ["c1"]
    assert "restore" in project.loopd("events", "--after", entries[1]["cursor"], code=2).err

    project.env["LOOPD_HOME"] = str(project.home)
    damage.zero_page(project, damage.root_page(project, "runs_by_age"))
    project.loopd("restore", "--salvage")
    assert read(home) == entries
    damage.zero_page(project, damage.root_page(project, "positions"))
    assert "damaged" in project.loopd("events", code=1).err
    project.loopd("restore", "--salvage")
    assert sorted(names(read(home))) == sorted(names(entries))
    for entry in entries:
        with pytest.raises(InputError, match="restore"):
            read(home, entry)


@pytest.mark.each_database
def test_stored_entries_are_ordered_by_time_but_never_against_their_run(project):
    url = project.server.new_database("empty") if hasattr(project, "server") else None
    home = Home(project.home, url=url)
    home.create()
    with before_the_stream(home) as connection:
        if url:
            connection.exec_driver_sql("ALTER TABLE journal DROP CONSTRAINT journal_run_id_fkey")
        for run, seq, at in (("b", 1, 1), ("b", 2, 4), ("b", 3, 2), ("a", 1, 3), ("a", 2, 5)):
            values = f"'{run}', {seq}, '{at}', '', '', '', '', '', '', '{at:064}'"
            connection.exec_driver_sql(f"INSERT INTO journal VALUES ({values})")
    assert names(read(home)) == ["b1", "a1", "b2", "b3", "a2"]


@pytest.mark.team
def test_the_upgrade_waits_for_an_older_worker_that_is_claiming_a_run(project):
    home = Home(project.home, url=project.server.new_database("empty"))
    with before_the_stream(home):
        pass
    with ThreadPoolExecutor() as pool, psycopg.connect(home.url) as worker:
        worker.execute("SELECT epoch FROM runs FOR NO KEY UPDATE")
        upgrade = pool.submit(Database, home)
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'runs'::regclass AND NOT granted"
        wait_until(lambda: upgrade.done() or worker.execute(waiting).rowcount)
        worker.execute("UPDATE runs SET epoch = epoch + 1")
    upgrade.result().close()


def test_memory_does_not_grow_with_the_journal(project, home):
    append(home, "a")
    numbers = "WITH n(i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < 6000)"
    project.sql(
        f"{numbers} {COPY_ENTRY.format(run='a', seq='i')}".replace(
            "FROM journal", "FROM n, journal"
        )
    )
    tracemalloc.start()
    try:
        assert sum(1 for _ in api.events()) == 6000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3_000_000


@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_following_flushes_each_line_and_ends_quietly(project, home, ending):
    append(home, "a")
    with project.spawn("events", "-f", stdout=subprocess.PIPE, bufsize=0) as reader:
        for expected in ("a1", "a2"):
            assert select.select([reader.stdout], [], [], 60)[0]
            assert names([json.loads(reader.stdout.readline())]) == [expected]
            if expected == "a1":
                append(home, "a")
        if ending == "Ctrl-C":
            reader.send_signal(signal.SIGINT)
        else:
            reader.stdout.close()
        assert reader.wait(60) == 0
    assert reader.log.read_text() == ""
