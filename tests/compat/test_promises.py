"""Programs that were written against a release keep working, and what it stored still opens."""

import json
import re
import subprocess
import sys

import pytest

from compat import stored, surface
from loopd import api
from support.generated_docs import DOCS
from support.project import approve, reject

# The archives have these from schema 0012 on.
NEWER_RUNS = {
    "reviewing": "interrupted",
    **dict.fromkeys(("first", "second", "night-integration"), "done"),
}


def test_nothing_that_was_promised_is_gone_and_nothing_new_is_unrecorded(project):
    promised, current = set(surface.PROMISES.read_text().splitlines()), surface.current(project)
    assert sorted(promised - current) == [], "users rely on these: bring them back"
    assert sorted(current - promised) == [], "if these are to stay, run `make promises`"


@pytest.mark.parametrize(
    "archive", sorted(stored.RELEASES.glob("*.xz")), ids=lambda path: path.name
)
def test_what_a_release_stored_opens_whole_and_its_runs_resume(archive, request):
    postgres = request.getfixturevalue("postgres") if stored.POSTGRESQL in archive.name else None
    with stored.place(postgres) as project:
        stored.unpack(archive)
        if postgres:
            stored.load_dump(project)
        expected = json.loads((project.root / "expected.json").read_text())
        runs = {run["name"]: run for run in project.loopd("status", "--json").json}
        newer = NEWER_RUNS if archive.name >= "0012" else {}
        assert {name: run["status"] for name, run in runs.items()} == {
            **{
                name: name
                for name in ("queued", "waiting", "paused", "blocked", "done", "cancelled")
            },
            **dict.fromkeys(("running", "rebooted"), "interrupted"),  # their owners are long dead
            **newer,
        }
        assert runs["done"]["unpriced_calls"] == 2  # an upgrade counts them
        for name, then in expected.items():
            for now, finding in zip(runs[name]["findings"], then["run"]["findings"], strict=True):
                assert finding.items() <= now.items()  # a finding may gain keys, as a run may
            skipped = ("detail", "next", "findings")  # the first two may be reworded
            assert all(
                runs[name][key] == then["run"][key] for key in then["run"] if key not in skipped
            )
            for now, entry in zip(project.history(name), then["history"], strict=True):
                assert entry.items() <= now.items()
        assert [report["absent"] for report in project.loopd("verify", "--json").json] == [
            []
        ] * len(runs)
        assert project.loopd("schedule", "list", "--json").json[0]["firings"]

        (project.control / "later").touch()
        (project.control / "turns").write_text("")
        project.loopd("resume", "blocked", "--max-rounds", "2")
        project.loopd("resume", "done", "--message", "One more line")
        project.loopd("resume", "paused", "running", "rebooted")
        if newer:
            resume_newer_runs(project)
        project.loopd("serve", "--until-idle")
        project.loopd("fork", "cancelled", "--at", "4", "-y")
        ended = [run["status"] for run in project.loopd("status", "--json").json]
        assert sorted(ended) == ["cancelled", *["done"] * len(runs)]
        turns = (project.control / "turns").read_text()
        assert [turns.count(runs[name]["id"]) for name in ("running", "rebooted")] == [0, 1]
        project.loopd("verify")


def resume_newer_runs(project):
    """Side steps that have ended are not repeated, and an integration takes a member's new work."""
    calls = project.calls()
    project.loopd("resume", "reviewing")
    assert project.calls() == calls
    project.script(address="echo more >> first.txt")
    project.loopd("resume", "first", "--message", "One more line")
    project.script(address=stored.CODER)
    night = project.loopd("resume", "night-integration", "--json").json
    assert [member["status"] for member in night["members"]] == ["merged"] * 2
    assert project.show("first.txt", night["branch"]) == "first\nmore"
    assert project.loopd("report", "--batch", "night", "--json").json


def test_the_manuals_python_examples_run(project):
    project.script(review=[reject("Off by two."), approve()], address="echo three > app.txt")
    examples = re.findall(
        r"```python\n(.*?)```", (DOCS / "reference/python-api.md").read_text(), re.DOTALL
    )
    how = {"cwd": project.repo, "env": project.env, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", "\n".join(examples)], **how)
    assert done.stdout.splitlines() == [
        "F1 Off by two.",
        "done loopd/paginate",
        "cancelled",
        "['run_created', 'run_cancelled']",
        "there is no run 'no-such-run'. `loopd status --all` lists the runs.",
    ], done.stderr
    assert "The reviewer is right." in project.prompt("address")


def test_the_manual_names_every_public_python_name():
    text = (DOCS / "reference/python-api.md").read_text() + (
        DOCS / "reference/engines.md"
    ).read_text()
    names = (*surface.api.__all__, *surface.engine.__all__)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_python_functions_say_what_is_of_the_wrong_type(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPD_HOME", str(tmp_path / "home"))
    for function in (api.get, api.resume, api.pause, api.cancel, api.history):
        with pytest.raises(TypeError, match=r'run\["id"\]'):
            function({"id": "k3v9x2qa"})
    with pytest.raises(TypeError, match="task's text"):
        api.start(tmp_path / "task.md")


def test_a_preset_may_be_a_path_object(project):
    project.write({"mine/implement.md": "In our own words."})
    code = "import pathlib, loopd.api; loopd.api.start('Go', preset=pathlib.Path('mine'))"
    subprocess.run([sys.executable, "-c", code], cwd=project.repo, env=project.env, check=True)
    assert "In our own words." in project.prompt("implement")
