"""The row in `runs` is a cache of the fold."""

from contextlib import closing

import pytest

from loopd.statemachine.event_parts import Stop
from loopd.statemachine.fold import steps
from loopd.storage import chain, projection
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.plans import findings, stage
from support.project import approve, reject


def test_each_state_of_a_real_run_keeps_its_row_current(project):
    stage(project)
    project.script(review=[findings("One.", "Two."), approve()], address="echo 3 > app.txt")
    run_id, home = project.run("--plan")["id"], Home(project.home)
    with closing(Database(home)) as database, database.reading() as connection:
        first, *later = (run for _, run in chain.replay(chain.read_rows(connection, run_id)))
    before, row = first, projection.summary(first)
    for run in later:
        row |= projection.changes(before, run)
        assert row == projection.summary(run)
        before = run
    assert later[-1].progress.stages and row["findings"]


def reword_a_message():
    steps._KEEPS_DISAPPEARING = Stop(reason="git_failed", detail="worded as a later release would")


@pytest.mark.each_database
def test_a_reworded_message_is_rebuilt_and_is_no_damage(project):
    project.script(implement='rm -rf "$PWD"')
    worded_today = project.run(code=3)["detail"]
    assert "deleting the workspace" in worded_today
    assert project.fork("verify", prelude=reword_a_message).wait() == 0
    assert project.status()["detail"] == "worded as a later release would"
    project.script(implement="echo two > app.txt")
    assert project.resume()["status"] == "done"
    project.loopd("verify")


@pytest.mark.parametrize("command", ["verify", "resume", "cancel"])
def test_no_command_is_stopped_by_text_that_another_release_has_derived(project, command):
    project.script(review=reject("It is wrong."))
    project.run("--max-rounds", "1", code=3)
    project.sql(
        "UPDATE runs SET detail = 'old', remedy = '--old', scope_title = 'old', "
        "findings = replace(findings, 'It is wrong.', 'old')"
    )
    assert "damaged" not in project.loopd(command, "job", code=None).text
    [row] = project.sql("SELECT detail, remedy, scope_title, findings FROM runs")
    assert "old" not in str(row)


@pytest.mark.parametrize(
    "edit",
    [
        "reason = 'budget'",
        "head = base",
        "cost_usd = 0.5",
        "findings = NULL",
        "findings = replace(findings, 'open', 'fixed')",
        "findings = 'not json'",
    ],
)
def test_verify_finds_an_edited_fact_and_leaves_it(project, edit):
    project.script(review=reject())
    project.run("--max-rounds", "1", code=3)
    project.sql(f"UPDATE runs SET {edit}")
    edited = project.sql("SELECT * FROM runs")
    assert f"`runs.{edit.split()[0]}`" in project.loopd("verify", code=1).text
    assert project.sql("SELECT * FROM runs") == edited
