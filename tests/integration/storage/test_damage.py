"""A database with a zeroed page, and one that is gone."""

import sqlite3
from contextlib import closing

import pytest

from loopd.cli.ui import overview
from loopd.common.errors import DatabaseUnavailable
from loopd.queries.live import LiveRuns
from loopd.storage import run_queries
from loopd.storage.damage import DatabaseDamaged, forget, salvage
from loopd.storage.database import Database
from loopd.storage.home import Home
from support import damage

READERS = ("status", "report", "stats", "verify")


def make_runs(project, *names, flag="-y"):
    project.with_database()
    task = "Make it two. " * 300  # so that no page has the entries of two runs
    return [project.loopd("run", "-t", task, "-n", n, flag, "--json").json["id"] for n in names]


def test_a_zeroed_page_of_one_runs_journal_hides_no_other_run(project):
    first, broken, last = make_runs(project, "first", "broken", "last")
    calls = sum(line["calls"] for line in project.loopd("stats", "--json").json)
    damage.zero_page(project, damage.page_with_entry(project, broken, 6))

    report = project.loopd("report", "--json").json
    assert [run["id"] for run in report["done"]] == [first, last]
    assert [run["id"] for run in report["needs_you"] if run["damage"]] == [broken]
    assert "loopd restore" in report["warnings"][0]
    status = project.loopd("status", "--json")
    assert len(status.json) == 3
    assert "is damaged" in status.err

    with closing(Database(Home(project.home))) as database:
        live_runs = LiveRuns(database)
        assert overview.page(live_runs, {})["offer_count"] == 3
        assert len(live_runs.history(run_queries.find(database.home, broken)).entries) < 6

    forget(Home(project.home))
    stats = project.loopd("stats", "--json")
    assert calls * 2 / 3 <= sum(line["calls"] for line in stats.json) < calls
    assert "loopd restore" in stats.err
    checked = project.loopd("verify", "--json", code=1).json
    assert {run["id"] for run in checked if run["ok"]} == {first, last}


def test_whichever_page_is_zeroed_the_runs_are_listed_or_the_damage_is_named(project):
    ids = make_runs(project, "a", "b", flag="--queue")
    project.sql("UPDATE runs SET detail = ?", "long " * 2000)
    home, sound = Home(project.home), damage.pages(project)
    query = "SELECT pageno - 1 FROM dbstat WHERE name IN ('sqlite_schema', 'alembic_version')"
    essential = {index for (index,) in project.sql(query)}
    for index in range(len(sound)):
        home.database.write_bytes(b"".join(sound))
        damage.zero_page(project, index)
        if index in essential:
            with pytest.raises(DatabaseDamaged, match="loopd restore") as raised:
                run_queries.newest(home)
            assert not isinstance(raised.value, DatabaseUnavailable)
        else:
            assert [row.id for row in run_queries.newest(home)] == ids[::-1], index


def test_salvaging_a_table_loses_only_the_rows_of_its_damaged_pages(project):
    project.with_database()
    with closing(sqlite3.connect(project.home / "loopd.db")) as database, database:
        database.execute("CREATE TABLE words (word)")
        database.executemany("INSERT INTO words VALUES (?)", [(f"<{n}>",) for n in range(3000)])
    pages = damage.pages(project)
    lost = set()
    for word in (b"<0>", b"<1500>", b"<2999>"):
        index = max(index for index, page in enumerate(pages) if word in page)
        lost |= {n for n in range(3000) if f"<{n}>".encode() in pages[index]}
        damage.zero_page(project, index)
    with closing(sqlite3.connect(project.home / "loopd.db")) as database:
        found = [int(row["word"][1:-1]) for row in salvage.readable_rows(database, "words")]
    assert sorted(found) == sorted(set(range(3000)) - lost)


def test_the_daemon_drives_the_other_runs(project):
    broken, *others = make_runs(project, "broken", "second", "third", flag="--queue")
    damage.zero_page(project, damage.page_with_entry(project, broken, 1))
    served = project.loopd("serve", "--until-idle")
    assert any(broken in line and "is damaged" in line for line in served.text.splitlines())
    assert [project.status(run)["status"] for run in others] == ["done", "done"]


def test_verify_finds_damage_that_belongs_to_no_run_and_sees_its_end(project):
    make_runs(project, "job", flag="--queue")
    sound = b"".join(damage.pages(project))
    damage.zero_page(project, damage.root_page(project, "schedules"))
    assert "is damaged" in project.loopd("verify", code=1).err
    assert "is damaged" in project.loopd("status").err
    (project.home / "loopd.db").write_bytes(sound)
    project.loopd("verify")
    assert "is damaged" not in project.loopd("status").err


def test_doctor_names_the_repair_for_damage_that_no_query_meets(project):
    make_runs(project, "job", flag="--queue")
    data = bytearray(b"".join(damage.pages(project)))
    data[36:40] = (7).to_bytes(4)  # the header's count of free pages
    (project.home / "loopd.db").write_bytes(data)
    assert "loopd restore BACKUP" in " ".join(project.loopd("doctor", code=1).text.split())
    assert "is damaged" in project.loopd("status").err


@pytest.mark.parametrize("emptied", [False, True])
def test_a_lost_database_is_named_and_no_command_starts_an_empty_one(project, emptied):
    make_runs(project, "job", flag="--queue")
    for path in project.home.glob("loopd.db*"):
        path.unlink()
    if emptied:
        (project.home / "loopd.db").touch()
    others = ("run -t x -y", "resume --all", "serve", "schedule list", "workers", "clean", "doctor")
    for command in ("status", "run -t x -y") if emptied else (*READERS, *others):
        said = project.loopd(*command.split(), code=1).text
        assert "loopd restore BACKUP" in " ".join(said.split()), command
    assert sum(path.stat().st_size for path in project.home.glob("loopd.db*")) == 0

    assert f"rename the folder {project.home}" in project.loopd("status", code=1).err
    project.home.rename(project.root / "old")
    assert "No runs yet" in project.loopd("status").out


@pytest.mark.team
def test_a_teams_home_does_not_start_a_database_of_its_own_or_fill_an_empty_one(project):
    project.run()
    with pytest.raises(DatabaseDamaged, match="set LOOPD_DATABASE_URL"):
        Database(Home(project.home))
    project.env["LOOPD_DATABASE_URL"] = project.server.new_database("empty")
    for command in ("status", "serve"):
        assert "pg_restore" in project.loopd(command, code=1).err
