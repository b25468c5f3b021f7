"""What the commands print and ask, and their help."""

import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

from loopd.cli.main import COMMANDS, loopd
from support.project import WAIT_FOR_RELEASE, wait_until

RUN = ("run", "-t", "x", "-y")


def test_on_a_terminal_it_asks_before_each_phase(project):
    project.with_docs()

    def answer(args, *exchanges):
        terminal, device = pty.openpty()
        process = project.spawn(*args, stdin=device)
        for number, (question, reply) in enumerate(exchanges, start=1):
            wait_until(lambda asked=number: process.log.read_text().count("Next is") == asked)
            assert process.log.read_text().endswith(question)
            os.write(terminal, reply)
        code = process.wait()
        os.close(terminal)
        os.close(device)
        return code

    gate = "Next is gate. [R]un or [p]ause? "
    exchanges = [("implement. [R]un or [p]ause? ", b"\n"), (gate, b"s\n"), (gate, b"p\n")]
    assert answer(("run", "-t", "x", "-n", "job"), *exchanges) == 4
    assert "Add -y" in project.loopd("resume", "job", code=2).err
    docs = "docs. [R]un, [s]kip or [p]ause? "
    exchanges = [(gate, b"r\n"), ("? ", b"\n"), (docs, b"skip\n"), ("? ", b"\n")]
    assert answer(("resume", "job"), *exchanges) == 0
    assert project.calls() == ["implement", "gate", "review", "gate"]
    assert "phase_skipped" in project.events()


def test_progress_is_readable_and_quiet_shows_only_transitions(project):
    project.with_docs()
    project.script(implement="echo 'editing app.txt'; echo two > app.txt")
    output = project.loopd(*RUN).out
    assert "editing app.txt" in output
    assert re.search(r"\d:\d\d  review, round 1", output)
    quiet = project.loopd(*RUN, "--quiet", "--json").err.splitlines()[1:]
    assert len(quiet) == 8
    assert all("→" in line for line in quiet)


def test_a_stopped_run_shows_its_status_its_reason_and_the_next_command(project):
    project.script(implement="echo 'out of cheese'; exit 9")
    output = project.loopd(*RUN, code=3).out.rpartition("\n\n")[2]
    for part in (
        "blocked in implement (engine_failed)",
        "exited with code 9",
        "out of cheese",
        "loopd resume",
    ):
        assert part in output


def test_runs_are_found_by_id_name_or_prefix_and_listed_newest_first(project):
    done = project.run()
    project.script(implement="true")
    blocked = project.run(code=3)

    def listed(*args):
        return [run["id"] for run in project.loopd("status", "--json", *args).json]

    assert project.status(done["id"][:6]) == done
    assert listed() == listed("--all", "--repo", ".") == [blocked["id"], done["id"]]
    assert listed("--limit", "1") == [blocked["id"]]
    assert listed("--status", "done") == [done["id"]]
    assert listed("--repo", project.root) == []
    assert project.loopd("path", done["id"]).out == done["worktree"] + "\n"
    patch = project.loopd("diff", done["id"]).out
    subprocess.run(
        ["git", "apply"], input=patch, text=True, cwd=project.repo, env=project.env, check=True
    )
    assert (project.repo / "app.txt").read_text() == "two\n"
    several = project.loopd("resume", done["id"], blocked["id"], "--json", code=3).json
    assert [run["status"] for run in several] == ["blocked", "done"]


def test_logs_follow_a_live_run_to_its_end(project):
    project.script(
        implement=f"echo early; {WAIT_FOR_RELEASE}; echo late; echo two > app.txt",
        gate="echo tested",
    )
    run = project.run_until_waiting()
    follower = project.spawn("logs", "job", "-f")
    wait_until(lambda: "early" in follower.log.read_text())
    project.release()
    assert (run.wait(), follower.wait()) == (0, 0)
    assert follower.log.read_text() == project.loopd("logs", "job").out
    assert [step["text"] for step in project.loopd("logs", "job", "--json").json[:2]] == [
        "early\nlate\n",
        "tested\n",
    ]


def test_every_command_has_help_with_an_example(project):
    assert re.fullmatch(r"loopd \d+\.\d+\.\d+\n", project.loopd("--version").out)
    for name in COMMANDS:
        assert re.search(rf"Examples?:\n.*loopd {name}", loopd.get_command(None, name).help)


def test_status_loads_no_heavy_library(project):
    project.run()
    command = [sys.executable, "-X", "importtime", "-m", "loopd.cli", "status"]
    loaded = subprocess.run(
        command, env=project.env, cwd=project.root, capture_output=True, text=True
    ).stderr
    assert "sqlite3" in loaded
    assert not re.search("sqlalchemy|pydantic|alembic|transitions", loaded)


@pytest.mark.slow
def test_the_demo_survives_a_real_kill_and_integrates_a_night(project):
    shutil.rmtree(project.repo)
    result = project.loopd("demo", "--json", cwd=project.root)
    assert (result.json["status"], result.json["round"]) == ("done", 2)
    for part in (
        "a script, not a model",
        "changes requested",
        "kill -9",
        "interrupted",
        "attached",
    ):
        assert part in result.err
    [night] = [
        run for run in project.loopd("status", "--json", cwd=project.root).json if run["members"]
    ]
    assert [member["status"] for member in night["members"]] == ["merged"] * 3
    changelog = project.git("show", f"{night['branch']}:CHANGELOG.md", cwd=night["repo"])
    assert changelog.count("- Add") == 4
