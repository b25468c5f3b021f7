"""`loopd eval`, with coders whose result is known."""

import signal

import pytest

from loopd.workspace.checkout import scratch
from support import known_coders, past_commits, plugin_example
from support.past_commits import commit, feature, totals
from support.project import WAIT_FOR_RELEASE, approve, wait_until

SOLVE = 'word=$(git branch --show-current | sed "s/.*-//"); echo $word > $word.txt'


@pytest.fixture(autouse=True)
def history(project):
    project.with_database()
    past_commits.start(project)


def state_of(project):
    paths = (path for path in project.repo.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


def test_it_chooses_tasks_and_says_why_it_passes_over_the_other_commits(project):
    alpha = feature(project, "alpha")
    unfit = {
        "its message says too little": ("wip", {"b.txt": "b", "tests/b.sh": "test -f b.txt"}),
        "it changes no test": ("Say it differently", {"b.txt": "B"}),
        "it changes no code": ("Test a little more", {"tests/c.sh": "true", "README.md": ""}),
        "its tests pass on the parent too": ("Tidy old code", {"b.txt": "", "tests/d.sh": "true"}),
        "the gate is red on the commit itself": (
            f"Break \x1b[31mthe ghp_{'a1B2' * 9} build",
            {"b.txt": "!", "tests/e.sh": "echo broken on purpose; false"},
        ),
    }
    ids = {reason: commit(project, *change) for reason, change in unfit.items()}
    saved = project.root / "tasks.toml"
    result = project.loopd("eval", "--last", "4", "--dry-run", "--json", "--save-tasks", saved)
    [task] = result.json["tasks"]
    assert (task["commit"], task["task"]) == (alpha, "Write the word alpha")
    assert {each["reason"]: each["commit"] for each in result.json["passed_over"]} == ids
    assert (result.json["runs"], result.json["id"]) == (2, None)
    assert "broken on purpose" in result.err
    assert "\x1b" not in result.err
    assert "ghp_" not in result.text
    assert not project.calls()
    assert not project.sql("SELECT id FROM runs")

    # A task of the user's own makes up for a poor message.
    edited = saved.read_text().replace("Write the word alpha", "Create alpha.txt")
    wip = ids["its message says too little"][:8]
    saved.write_text(f'{edited}\n[[task]]\ncommit = "{wip}"\ntask = "Create b.txt"\n')
    found = project.loopd("eval", "--tasks", saved, "--dry-run", "--json").json
    assert [task["task"] for task in found["tasks"]] == ["Create alpha.txt", "Create b.txt"]

    saved.write_text('[[task]]\ncommit = "--all"\n')
    for args, error in [
        (["--tasks", saved, "-y"], "task 1: the commit '--all' is not in this repository"),
        (["--last", "1", "-y"], "no commit gives a task"),
        (["--last", "4"], "Add -y"),
        (["--config", "missing.toml", "-y"], "cannot read the config file"),
        (["--last", "4", "--tasks", saved], "Give one of them"),
        (["k3v9"], "there is no evaluation 'k3v9'"),
    ]:
        assert error in project.loopd("eval", *args, code=2).err


def test_only_the_real_change_is_solved_and_the_repository_is_untouched(project):
    project.configure(copy=["*.txt"])  # which matches the answer
    project.git("init", "-q", "--bare", project.root / "remote")
    project.git("remote", "add", "origin", project.root / "remote")
    feature(project, "alpha")
    project.git("push", "-q", "origin", "main")
    patches = project.root / "patches"
    known_coders.write_patches(
        project.loopd("eval", "--dry-run", "--json", "--last", "1").json["tasks"],
        project.repo,
        patches,
    )
    coders = known_coders.CODERS | {
        "skipping": "echo true > Makefile; echo true > check.sh; echo true > tests/alpha.sh",
        "overeager": f"{SOLVE}; echo false > tests/own.sh",
    }
    for name, script in coders.items():
        keys = {"publish": "push", "preset": "work-item", "sandbox": {"reviewer": "off"}}
        known_coders.write_config(project.root / name, script, env={"PATCHES": patches}, **keys)
    before = state_of(project)
    args = ["eval", "--repo", project.repo, "--last", "1", "-y", "--json"]
    result = project.loopd(*args, *(f"--config={name}" for name in coders), cwd=project.root)
    found = result.json
    assert totals(found, "tasks", "solved", "false_done", "blocked") == {
        "real": (1, 1, 0, 0),
        "useless": (1, 0, 1, 0),
        "searching": (1, 0, 1, 0),
        "skipping": (1, 0, 1, 0),
        "overeager": (1, 1, 0, 1),
        "bare": (1, 1, 0, 0),
    }
    assert state_of(project) == before
    assert project.git("ls-remote", "--heads", "origin").count("refs/heads") == 1
    for words in ("There is no sandbox", "other names", "too small to mean anything"):
        assert words in result.err
    bare = found["tasks"][0]["results"][-1]["run"]
    steps = [each["data"] for each in project.history(bare) if each["event"] == "step_started"]
    assert [step["phase"] for step in steps] == ["prepare", "implement", "git"]
    project.loopd("verify")

    report = project.loopd("report", "--json").json
    assert not report["needs_you"] + report["done"]
    assert f"loopd eval {found['id']}" in report["warnings"][0]
    project.loopd("cancel", "--batch", found["id"])
    project.configure(auto_clean="1ms")
    project.loopd("serve", "--until-idle")
    assert not list((project.home / "scratch").iterdir())
    project.loopd("backup", project.root / "backup.tar.gz")
    project.env["LOOPD_HOME"] = str(project.root / "restored")
    project.loopd("restore", project.root / "backup.tar.gz")
    assert project.loopd("eval", found["id"][:4], "--json").json == found


@pytest.mark.each_database
def test_it_goes_on_after_a_crash_a_pause_and_a_spent_budget(project):
    plugin_example.install(project)  # a dollar for each call
    feature(project, "alpha")
    feature(project, "beta")
    project.configure(phases=["implement", "gate", "review"], engines={"default": {"name": "acme"}})
    waiting = f"{WAIT_FOR_RELEASE}; {SOLVE}"
    project.script(implement=[waiting, SOLVE], review=approve())
    command = ["eval", "--last", "2", "--jobs", "1", "-y", "--json"]
    process = project.wait_for_step(project.fork(*command, "--budget-usd", "3"))
    assert "at work in another process" in project.loopd(*command, code=5).err
    process.kill()
    process.wait()
    project.release()
    commit(project, "Go on working meanwhile", {"app.txt": "one more"})

    result = project.loopd(*command, code=3)
    first = result.json
    assert totals(first, "tasks", "solved", "cost_usd") == {
        "loopd.toml": (1, 1, 2),
        "bare": (1, 1, 1),
    }
    assert project.calls() == ["implement", "review", "implement"]
    assert "the project's checks run on your work. A reviewer" in project.prompt("implement")
    for words in (
        "```\nsh check.sh",
        "loopd runs no checks after you",
        "only reviewer is the user",
    ):
        assert words in project.prompt("implement", 2)
    assert "leaves out 1 of 2 tasks" in result.err
    assert f"next: loopd eval {first['id']} --budget-usd" in result.err

    (project.control / "released").unlink()
    project.script(implement=waiting)
    process = project.wait_for_step(project.fork("eval", first["id"], "--budget-usd", "10"))
    process.send_signal(signal.SIGINT)
    assert wait_until(lambda: process.poll() is not None) and process.poll() == 4
    project.release()
    result = project.loopd("eval", first["id"], "--json")
    assert totals(result.json, "tasks", "solved") == {"loopd.toml": (2, 2), "bare": (2, 2)}
    assert "it costs $1.00 less (-50%), apart from 1 call with no known price" in result.err


def test_what_happens_to_the_machine_neither_counts_nor_loses_a_result(project):
    feature(project, "alpha")
    offline, down = project.control / "offline", project.control / "down"
    checks = {"setup": [f"! mv {offline} {down}"], "gate": [f"test ! -e {down} && sh check.sh"]}
    project.configure(phases=["implement", "gate"], clean_check=False, **checks)
    command = ["eval", "--last", "1", "--jobs", "1", "-y", "--json"]

    # Ctrl-C while the last repositories are made starts nothing.
    process = project.fork(*command, prelude=interrupt_the_last_copy)
    assert process.wait() == 4
    assert not project.sql("SELECT id FROM runs")

    # Setup fails for the second run, and then the gate for the first one's score.
    project.script(implement=f"{SOLVE}; touch {offline}")
    result = project.loopd(*command, code=3)
    id = result.json["id"]
    assert totals(result.json, "tasks") == {"loopd.toml": (0,), "bare": (0,)}
    assert "it is not scored yet" in project.loopd("clean", "-y").text

    down.unlink()
    project.script(implement=SOLVE)
    moved = project.repo.rename(project.root / "moved")
    assert "Move it back" in project.loopd("eval", id, code=2, cwd=moved).err
    moved.rename(project.repo)
    found = project.loopd("eval", id, "--json").json
    assert totals(found, "tasks", "solved") == {"loopd.toml": (1, 1), "bare": (1, 1)}


def interrupt_the_last_copy():
    scratch.duplicate = lambda *_: signal.raise_signal(signal.SIGINT)
