"""A run whose step takes too much blocks as `resource_limit`, and can go on afterwards."""

from pathlib import Path

import pytest

from support import disk as disks
from support.machine import running_machine
from support.prerequisites import require
from support.project import approve

CROWD = "for i in $(seq 30); do sleep 100 & done; wait"
GOOD_WORK = "echo two > app.txt"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def machine(tmp_path, request):
    require(disks.obstacle() is None, disks.REQUIREMENT)
    with running_machine(tmp_path, getattr(request, "param", disks.MemoryDisk)) as running:
        yield running


def test_a_coder_is_not_retried_and_goes_on_with_a_higher_limit(project):
    project.configure(limits={"processes": 20})
    project.script(implement=[f"echo half > half.txt; {CROWD}", GOOD_WORK])
    run = project.run(code=3)
    assert (run["reason"], project.calls()) == ("resource_limit", ["implement"])
    assert "processes and threads, and `limits.processes` is 20" in run["detail"]
    project.configure(limits={"processes": 200})
    assert "--config" in project.loopd("status", "job").out
    project.resume("--config", "loopd.toml")
    assert project.show("half.txt") == "half"


@pytest.mark.parametrize(
    ("scripts", "calls"),
    [
        ({"prepare": CROWD}, "prepare"),
        ({"gate": CROWD}, "prepare implement gate"),
        ({"review": f"{approve()}; {CROWD}"}, "prepare implement gate review"),
        ({"gate": ["true", CROWD]}, "prepare implement gate review prepare gate"),
    ],
    ids=["setup", "gate", "review", "clean check"],
)
def test_every_step_is_limited_and_nothing_is_repaired(project, scripts, calls):
    project.configure(limits={"processes": 20}, setup=[[str(project.agent_script)]])
    project.script(**scripts)
    assert project.run(code=3)["reason"] == "resource_limit"
    assert project.calls() == calls.split()


def test_a_gates_large_file_is_named_where_it_was_set_aside(project):
    project.configure(limits={"disk": "5MB"})
    project.script(gate=["head -c 6000000 /dev/zero > big", "true"])
    detail = project.run(code=3)["detail"]
    assert "`limits.disk` is 5 MB" in detail
    Path(detail.partition("The largest part is ")[2].partition(".\n")[0]).unlink()
    assert project.resume()["status"] == "done"


@pytest.mark.parametrize("machine", [disks.MemoryDisk, disks.Disk], indirect=True)
def test_a_coder_that_fills_the_disk_blocks_and_can_be_cancelled(machine):
    machine.script(implement=f"{GOOD_WORK}; cat /dev/urandom > big")
    run = machine.run(code=3)
    workspace = Path(run["worktree"])
    assert run["reason"] == "resource_limit"
    assert f"fill the disk at {machine.disk.path}" in run["detail"]
    assert str(workspace / "big") in run["detail"]
    assert size_of(workspace / ".git") + size_of(machine.repo) < 200_000
    machine.loopd("cancel", "job")
    assert machine.status()["status"] == "cancelled"
    assert (workspace / "app.txt").read_text() == "two\n"
    machine.loopd("verify")


def test_many_files_that_fill_the_disk_are_not_copied_and_the_coder_can_delete_them(machine):
    fill = "mkdir a; i=0; while head -c 300000 /dev/urandom > a/$i; do i=$((i+1)); done"
    machine.script(implement=[f"{GOOD_WORK}; {fill}", "true"], address="rm -r a")
    assert machine.run(code=3)["reason"] == "resource_limit"
    assert machine.resume()["status"] == "done"
    assert "There is no room to commit" in machine.prompt("address")
    assert (machine.files(), machine.show("app.txt")) == (["README.md", "app.txt"], "two")


def test_an_oversized_file_is_refused_before_git_copies_it(project):
    project.configure(max_file_size="1MB", max_gate_fixes=0)
    project.script(implement="mkdir out; head -c 2000000 /dev/urandom > out/dump")
    run = project.run(code=3)
    assert run["reason"] == "unsafe_commit"
    assert size_of(Path(run["worktree"]) / ".git") < 200_000


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"memory": 8}, 'Give a unit, as in "8GB"'),
        ({"disk": "lots"}, "`limits.disk` should be a size"),
        ({"proceses": 5}, "processes"),
    ],
)
def test_a_bad_limit_is_explained(project, limits, message):
    project.configure(limits=limits)
    assert message in project.loopd("run", "-t", "Go", "-y", code=2).err


def test_doctor_names_the_limit_that_the_gate_passes(project):
    project.configure(limits={"processes": 20}, gate=[CROWD])
    result = project.loopd("doctor", "--gate", code=None)
    assert result.code != 0
    assert "`limits.processes` is 20" in result.text
