"""The saved fold of a long run: it spares work, and can change no result and hide no damage."""

import sqlite3
from contextlib import closing

import pytest

from integration.storage.test_database import create, home_of
from loopd.common.redaction import Secrets
from loopd.statemachine import events
from loopd.storage import chain, folds, projection
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from support.plans import findings, stage
from support.project import approve

ENTRIES, SAVED_AT = 12, 10


@pytest.fixture
def db(project, monkeypatch):
    monkeypatch.setattr(folds, "EVERY", 5)
    project.with_database()
    with closing(Database(home_of(project))) as database:
        database.home.run("a").mkdir(parents=True)
        with create(database, "a") as journal:
            for number in range(1, ENTRIES):
                event = events.RunResumed(message=f"Hint {number}")
                journal.append(event, "queued", "test", Secrets())
        yield database


@pytest.fixture
def folded(monkeypatch):
    """The numbers of the entries that are folded from now on."""
    seen, fold = [], chain.fold
    monkeypatch.setattr(
        chain, "fold", lambda run, entry: seen.append(entry.seq) or fold(run, entry)
    )
    return seen


def claimed(db):
    with Journal.claim(db, "a") as journal:
        return journal.run


def replayed(db):
    with db.reading() as connection:
        return chain.load(connection, "a")


@pytest.mark.each_database
def test_a_claim_folds_only_what_came_after_the_saved_fold(db, folded):
    run = claimed(db)
    assert folded == [SAVED_AT + 1, ENTRIES]
    assert run == replayed(db)


def test_a_fold_that_does_not_fit_is_ignored(db, folded, monkeypatch):
    path, whole, saved = db.home.fold("a"), replayed(db), folds.read(db.home, "a")
    text, wrong = path.read_bytes(), saved.replace(steps=99)
    for spoil in (
        path.unlink,
        lambda: path.write_bytes(b""),
        lambda: path.write_bytes(text[:-50]),
        lambda: path.write_bytes(text.replace(b"Hint 3", b"Hint 4")),
        lambda: folds.save(db.home, wrong.replace(hash="of another history")),
        lambda: folds.save(db.home, wrong.replace(seq=ENTRIES + 1)),
        lambda: (folds.save(db.home, wrong), monkeypatch.setattr(folds, "_CODE", b"newer")),
    ):
        spoil()
        folded.clear()
        assert claimed(db) == whole
        assert len(folded) == ENTRIES
    assert folds.read(db.home, "a") == whole


def test_a_fold_that_cannot_be_saved_stops_nothing(db):
    db.home.fold("a").unlink()
    db.home.fold("a").mkdir()
    assert claimed(db) == replayed(db)


@pytest.mark.parametrize("seq", [1, 4, SAVED_AT, ENTRIES])
@pytest.mark.parametrize("harm", ["UPDATE journal SET actor = 'x'", "DELETE FROM journal"])
def test_damage_is_found_before_and_after_the_saved_fold(db, harm, seq):
    with closing(sqlite3.connect(db.home.database)) as connection, connection:
        for action in ("update", "delete"):
            connection.execute(f"DROP TRIGGER journal_guards_{action}")
        connection.execute(f"{harm} WHERE seq = {seq}")
    with pytest.raises(chain.DamagedJournal) as damage:
        claimed(db)
    assert damage.value.seq == seq


def test_each_state_of_a_real_run_is_saved_whole_and_keeps_its_row_current(project):
    stage(project)
    project.script(review=[findings("One.", "Two."), approve()], address="echo 3 > app.txt")
    run_id, home = project.run("--plan")["id"], Home(project.home)
    with closing(Database(home)) as database, database.reading() as connection:
        first, *later = (run for _, run in chain.replay(chain.read_rows(connection, run_id)))
    before, row = first, projection.summary(first)
    for run in later:
        folds.save(home, run)
        assert folds.read(home, run_id) == run
        row |= projection.changes(before, run)
        assert row == projection.summary(run)
        before = run
    assert later[-1].progress.stages and row["findings"]
