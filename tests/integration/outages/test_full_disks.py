"""A disk that is full, nearly full, or filled again and again."""

import pytest

from support import disk as disks
from support.machine import running_machine
from support.night import Night, wait_for_release
from support.prerequisites import require
from support.project import WAIT_FOR_RELEASE, wait_until


@pytest.fixture
def machine(tmp_path):
    require(disks.obstacle() is None, disks.REQUIREMENT)
    with running_machine(tmp_path, disks.MemoryDisk) as running:
        yield running


def statuses(project):
    runs = project.loopd("status", "--json", cwd=project.root).json
    return {run["name"]: (run["status"], run["reason"]) for run in runs}


def outages(project):
    return [outage["name"] for outage in project.loopd("report", "--json").json["outages"]]


def test_a_full_disk_is_waited_out(machine):
    """It has room for the probe, but not for the coder's file."""
    night = Night(machine)
    night.task("a", "head -c 3000000 /dev/urandom > data", wait_for_release("a"), priority=1)
    night.task("b")
    night.batch("--queue")
    daemon = night.daemon("--jobs", "1", "--until-idle")
    night.wait_until_in("a")
    machine.disk.fill(leave=1_000_000)
    night.release("a")
    wait_until(lambda: "is full, but for" in daemon.log.read_text())
    wait_until(lambda: {reason for _, reason in statuses(machine).values()} == {"outage"})
    machine.disk.make_room()
    assert daemon.wait() == 0
    assert night.states() == {"a": "done", "b": "done"}
    assert night.started() == ["a", "b"]
    assert set(outages(machine)) == {"disk"}
    machine.loopd("verify")


@pytest.mark.parametrize("has_owner", [True, False])
def test_cancel_works_on_a_full_disk(machine, has_owner):
    machine.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}")
    process = machine.run_until_waiting()
    if not has_owner:
        process.kill()
        process.wait()
    machine.disk.fill()
    assert machine.loopd("cancel", "job", "--json").json["status"] == "cancelled"
    wait_until(lambda: not machine.processes())


@pytest.mark.parametrize("has_daemon", [True, False])
def test_runs_stop_on_a_disk_that_is_filled_again_after_each_command(machine, has_daemon):
    night = Night(machine)
    night.task("a", wait_for_release("a"), priority=1)
    night.task("b")
    night.task("c")
    batch = night.batch("--queue")["a"]["batch"]
    daemon = night.daemon("--jobs", "1")
    night.wait_until_in("a")
    if not has_daemon:
        daemon.kill()
        daemon.wait()
    for command in [
        *[["status"]] * 4,
        ["cancel", "b"],
        ["cancel", "a"],
        ["pause", "--batch", batch],
    ]:
        machine.disk.fill()
        machine.loopd(*command)
    machine.disk.fill()
    stopped = {name: status for name, (status, _) in statuses(machine).items()}
    assert stopped == {"a": "cancelled", "b": "cancelled", "c": "paused"}
    machine.disk.make_room()
    machine.loopd("verify")


def test_a_disk_with_no_room_for_another_file_is_waited_out(machine):
    machine.configure(phases=["implement"])
    machine.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}")
    process = machine.run_until_waiting()
    machine.disk.fill_inodes()
    for spare in list(machine.disk.path.glob("filler-*"))[:1]:  # enough for git to begin
        spare.unlink()
    machine.release()
    wait_until(lambda: "waiting for the end" in process.log.read_text() or process.poll())
    machine.disk.make_room()
    assert process.wait() == 0
    assert machine.calls() == ["implement"]


def test_the_report_and_the_notification_work_on_a_full_disk(machine):
    night = Night(machine)
    machine.env["TMPDIR"] = str(machine.disk.path)
    night.notify()
    night.task("a")
    night.batch("--queue")
    machine.disk.fill()
    assert machine.loopd("report", "--json").json["headline"] == "1 not started"
    daemon = night.daemon("--until-idle")
    wait_until(lambda: "is full" in daemon.log.read_text())
    night.set_clock("2030-03-04T22:30:00Z")
    wait_until(lambda: any("is full" in text for text in night.inbox()))
    machine.disk.make_room()
    assert daemon.wait() == 0
