"""The row in `runs` is a cache of the fold."""

from contextlib import closing

from loopd.storage import chain, projection
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.plans import findings, stage
from support.project import approve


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
