"""`--engine`, `--model` and `--effort`, for the default and for one role or phase."""

import pytest

from loopd import api
from loopd.config import loader
from loopd.config.loader import Flags
from support.night import Night


@pytest.fixture
def project(project):
    command = {"command": [str(project.agent_script)]}
    project.configure(adapters=dict.fromkeys("abc", command), engines={"default": "a"})
    return project


def engines(project, run="job"):
    """Return the engine of each phase's last step."""
    steps = [entry["data"] for entry in project.history(run) if entry["event"] == "step_started"]
    return {step["phase"]: step["engine"] for step in steps if step.get("engine")}


def test_a_flag_that_the_roles_override_says_so_and_its_advice_works(project):
    project.configure(engines={"coder": "a", "reviewer": "a"})
    project.script(implement=["exit 1", "exit 1", "echo two > app.txt"])
    started = project.loopd("run", "-t", "Do it", "-n", "job", "-y", "-m", "big", code=3)
    assert "--model big changes nothing, since `engines.coder` and `engines.rev" in started.err
    assert "--model ROLE=big" in started.err

    ignored = project.loopd("resume", "job", "--engine", "b", code=3)
    assert "--engine b changes nothing" in ignored.err
    assert "--engine ROLE=b" in ignored.err
    assert "engine: b" not in ignored.text
    assert engines(project) == {"implement": "a"}

    advice = ignored.err.partition("as in: ")[2].splitlines()[0]
    followed = project.loopd("resume", "job", *advice.split())
    assert "changes nothing" not in followed.err
    assert "engine: coder=b, reviewer=b" in followed.text
    assert engines(project) == {"implement": "b", "review": "b"}

    forked = project.loopd("fork", "job", "--at", "1", "-n", "again", "-y", "-e", "c")
    assert "--engine c changes nothing" in forked.err
    assert engines(project, "again") == {"implement": "a", "review": "a"}


def test_a_flag_that_misses_the_stopped_phase_says_so_and_roles_outlast_a_new_config(project):
    project.script(implement=["exit 1", "echo two > app.txt"])
    project.run("-e", "coder=c", code=3)
    resumed = project.loopd("resume", "job", "-e", "b", "--config", "loopd.toml")
    assert "--engine b changes nothing in the phase implement" in resumed.err
    assert engines(project) == {"implement": "c", "review": "b"}


@pytest.mark.parametrize(
    ("argument", "code", "message"),
    [
        ("reviwer=b", 2, "Did you mean `reviewer`?"),
        ("gate=b", 2, "'gate' is no role"),
        ("coder=", 2, "takes NAME or ROLE=NAME"),
        ("=b", 2, "takes NAME or ROLE=NAME"),
        ("coder=nothing", 2, "nothing"),
        ("planner=b", 0, "no phase of this run uses"),
    ],
)
def test_a_flag_that_cannot_apply_is_explained(project, argument, code, message):
    assert message in project.loopd("run", "-t", "x", "--dry-run", "-e", argument, code=code).err


def test_a_models_name_may_have_an_equals_sign(project):
    command = ("run", "-t", "x", "--dry-run", "--model")
    shown = project.loopd(*command, "tier=fast")
    assert "a, tier=fast" in shown.out
    assert "changes nothing" not in shown.err
    assert "tier=fast" in project.loopd(*command, "default=tier=fast").text


def test_a_batchs_flags_win_over_the_same_key_of_a_task(project):
    night = Night(project)
    project.configure(phases=["implement", "review"])
    night.task("plain")
    night.task("own", engine=["c", "reviewer=a"])
    tasks = night.batch("--dry-run", "--engine", "reviewer=b")
    assert (tasks["plain"]["engines"], tasks["own"]["engines"]) == (["a", "b"], ["c", "b"])


def test_a_schedule_keeps_its_flags_for_each_trigger(project):
    night = Night(project)
    project.configure(phases=["implement", "review"])
    night.task("job")
    add = ("schedule", "add", "nightly", "--cron", "@daily", "--batch", night.tasks)
    assert "nothing" in project.loopd(*add, "--engine", "coder=nothing", code=2).err
    assert (
        "--engine c --engine reviewer=b" in project.loopd(*add, "-e", "c", "-e", "reviewer=b").out
    )
    night.set_clock("2030-03-05T00:00:00Z")
    night.serve()
    assert engines(project) == {"implement": "c", "review": "b"}


@pytest.mark.parametrize("engine", ["review=b", ["a", "reviewer=b"], {"reviewer": "b"}])
def test_the_api_takes_roles(project, monkeypatch, engine):
    monkeypatch.setattr("os.environ", project.env)
    project.with_database()
    api.start("Do it", repo=project.repo, name="job", engine=engine, queue=True)
    [created] = api.history("job")
    entries = created["data"]["brief"]["config"]["engines"]
    assert sorted(entry["name"] for entry in entries.values()) == ["a", "b"]
    assert entries["default"]["name"] == "a"


def test_settings_stay_with_their_engine():
    values = {
        "engines": {
            "default": {"name": "a", "model": "big"},
            "reviewer": {"name": "b", "model": "small", "effort": "low"},
            "docs": {"name": "b", "model": "small"},
        }
    }
    flags = Flags.parse(engine=["coder=a", "reviewer=c", "docs=b"], effort=["reviewer=high"])
    assert loader.with_flags(values, flags)["engines"] == values["engines"] | {
        "coder": {"name": "a", "model": "big"},
        "reviewer": {"name": "c", "effort": "high"},
    }
    earlier = Flags.parse(engine=["a", "coder=b"], model=["big", "coder=small"], max_rounds=2)
    assert Flags.parse(engine="coder=c").over(earlier) == Flags(
        engine="a", model="big", max_rounds=2, engines={"coder": {"name": "c"}}
    )
