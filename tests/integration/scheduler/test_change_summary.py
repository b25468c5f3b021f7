"""A report takes a change's size from the journal, and never from a summary that is out of date."""

import json

from loopd.runner.git import change_summary
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import diffs
from loopd.workspace.git import Git

KEYS = ("files", "added", "removed", "weakened", "binaries")
CHANGE = r"echo two > app.txt; printf '\0' > logo.png; echo '@pytest.mark.skip' > test_app.py"


def reported(project):
    """Return what the report says of the one run's change, and whether it has read a diff."""
    project.env["GIT_TRACE"] = str(project.root / "trace")
    report = project.loopd("report", "--json").json
    del project.env["GIT_TRACE"]
    has_read_diff = "diff-tree --patch" in (project.root / "trace").read_text()
    (project.root / "trace").unlink()
    [run] = report["done"] + report["needs_you"]
    return {key: run[key] for key in KEYS}, has_read_diff


def test_the_size_is_recorded_before_any_review_and_again_after_an_edit_by_hand(project):
    project.script(implement=CHANGE, review="exit 1")
    project.run(code=3)
    expected = {
        "files": ["app.txt", "logo.png", "test_app.py"],
        "added": 2,
        "removed": 1,
        "weakened": ["test_app.py: tests are skipped by `@pytest.mark.skip`"],
        "binaries": ["logo.png"],
    }
    assert reported(project) == (expected, False)
    project.write({"test_app.py": "a = 1\nb = 2\n"}, project.home / "worktrees" / _id(project))
    project.resume(code=3)
    assert reported(project) == (expected | {"added": 3, "weakened": []}, False)


def test_a_change_of_many_files_is_listed_whole_though_the_journal_has_only_the_first(project):
    project.script(implement="echo two > app.txt; seq 250 | split -l 1 - 'é \"part'")
    project.run()
    found, has_read_diff = reported(project)
    saved = diffs.save(Git(project.repo), "main", "loopd/job", project.root / "diff")
    assert found["files"] == [file.path for file in diffs.read(saved)]
    assert (len(found["files"]), found["added"], has_read_diff) == (251, 251, False)
    [(data,)] = project.sql("SELECT data FROM journal ORDER BY seq DESC LIMIT 1")
    assert len(json.loads(data)["result"]["change"]["paths"]) == diffs.MAX_REPORTED


def test_a_summary_that_is_missing_or_for_another_base_is_made_from_the_diff_once(
    project, monkeypatch
):
    project.script(implement=CHANGE)
    project.run()
    home, git = Home(project.home), Git(project.repo)
    database = Database(home)
    with database.reading() as connection:
        run = chain.load(connection, _id(project))
    database.close()
    recorded = run.progress.change
    monkeypatch.setattr(change_summary, "_MAX_LINES_TO_READ_AGAIN", 0)
    for stale in (None, recorded.replace(base="0" * 40, added=9), recorded.replace(gates="")):
        older = run.replace(progress=run.progress.replace(change=stale))
        assert change_summary.current(git, older, home.run(run.id)) == recorded
        monkeypatch.setattr(diffs, "save", None)


def _id(project):
    [(run_id,)] = project.sql("SELECT id FROM runs")
    return run_id
