"""Real power cuts at fixed points. `make power-cuts` plays random ones."""

import os
import random
import subprocess
from itertools import count
from pathlib import Path

import psutil
import pytest

from crash.power_cut_run import (
    DOCS,
    GATE,
    IMPLEMENT,
    LONG_TEXT,
    OWN_COMMIT,
    SETUP,
    WRITE_BACK,
    WRITE_LONG_TEXT,
    PowerCutRun,
)
from support import disk
from support.disk import Survivors
from support.machine import running_machine
from support.prerequisites import require
from support.project import WAIT_FOR_RELEASE, approve, wait_until

each_boot = pytest.mark.parametrize("new_boot", [True, False], ids=["new-boot", "same-boot"])


def cuts(*survivors):
    return pytest.mark.parametrize("survivors", survivors, ids=str)


@pytest.fixture(autouse=True)
def can_mount():
    require(not disk.obstacle(), f"{disk.REQUIREMENT} ({disk.obstacle()})")


@pytest.fixture
def machine(tmp_path):
    with running_machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def run(machine):
    return PowerCutRun(machine)


@each_boot
def test_a_cut_after_the_coders_own_commit(machine, run, new_boot):
    run.with_checkout_written_back()
    run.with_own_commit()
    machine.script(implement=[f"{OWN_COMMIT}; {WAIT_FOR_RELEASE}", f"{OWN_COMMIT}; {IMPLEMENT}"])
    machine.wait_for_step(run.start())
    run.cut(Survivors.METADATA, new_boot=new_boot)
    run.finish()


@cuts(Survivors.METADATA, Survivors.SOME_PAGES)
def test_a_cut_during_docs_keeps_the_approved_files_whole(machine, run, survivors):
    run.with_checkout_written_back()
    run.with_docs()
    # GUIDE.md is the only new file, so that all damage lies within `docs_paths`.
    machine.script(
        implement=f"echo two > app.txt; rm old.txt; {WRITE_LONG_TEXT} GUIDE.md",
        docs=[f"{DOCS}; {WAIT_FOR_RELEASE}", DOCS],
    )
    del run.files["lib/new.txt"]
    run.files["GUIDE.md"] = LONG_TEXT
    machine.wait_for_step(run.start())
    run.cut(survivors)
    run.finish()


@cuts(Survivors.SYNCED, Survivors.SOME_PAGES)
def test_a_cut_during_a_review_is_not_blamed_on_the_reviewer(machine, run, survivors):
    machine.script(review=[WAIT_FOR_RELEASE, approve()])
    machine.wait_for_step(run.start())
    run.cut(survivors)
    run.finish()


@each_boot
def test_a_cut_during_setup(machine, run, new_boot):
    machine.script(prepare=[f"{SETUP}; {WAIT_FOR_RELEASE}", SETUP])
    machine.wait_for_step(run.start())
    run.cut(Survivors.METADATA, new_boot=new_boot)
    run.finish()


@cuts(Survivors.SYNCED, Survivors.SOME_FILES)
def test_a_cut_right_after_the_checkout_and_setup(machine, run, survivors):
    machine.script(implement=[WAIT_FOR_RELEASE, IMPLEMENT])
    machine.wait_for_step(run.start())
    run.cut(survivors)
    run.finish()


@each_boot
def test_a_cut_after_a_commit_was_journaled_keeps_that_commit(machine, run, new_boot):
    run.with_checkout_written_back()
    machine.script(gate=[WAIT_FOR_RELEASE, GATE])
    machine.wait_for_step(run.start())
    journaled = machine.status()["head"]
    run.cut(Survivors.SYNCED, new_boot=new_boot)
    run.finish()
    assert machine.git("rev-parse", "loopd/job") == journaled
    assert not run.repeated_calls()


@cuts(Survivors.METADATA, Survivors.SOME_FILES)
def test_a_cut_keeps_the_partial_work_that_reached_the_disk(machine, run, survivors):
    run.with_checkout_written_back()
    synced = (
        f"mkdir part; {WRITE_LONG_TEXT} part/new.txt; echo edited > src/kept.txt; "
        "sync part/new.txt src/kept.txt part ."
    )
    machine.script(implement=[f"{synced}; {IMPLEMENT}; {WAIT_FOR_RELEASE}", IMPLEMENT])
    run.files |= {"part/new.txt": LONG_TEXT, "src/kept.txt": "edited\n"}
    machine.wait_for_step(run.start())
    run.cut(survivors)
    run.finish()


@each_boot
@cuts(Survivors.SYNCED, Survivors.METADATA)
def test_a_cut_after_done_changes_nothing(machine, run, survivors, new_boot):
    run.with_checkout_written_back()
    process = run.start()
    assert process.wait() == 0, process.log.read_text()
    commit, calls = machine.git("rev-parse", "loopd/job"), machine.calls()
    run.cut(survivors, new_boot=new_boot)
    assert machine.status()["head"] == commit
    run.check_branch(commit)
    run.finish()
    assert machine.git("rev-parse", "loopd/job") == commit
    assert machine.calls() == calls


@cuts(Survivors.METADATA, Survivors.SOME_PAGES)
def test_a_cut_while_paused_leaves_the_gate_what_setup_made(machine, run, survivors):
    machine.script(prepare=[f"{WRITE_BACK}; {SETUP}", SETUP])
    machine.script(implement=f"{IMPLEMENT}; {WAIT_FOR_RELEASE}")
    process = machine.wait_for_step(run.start())
    machine.loopd("pause", "job")
    machine.release()
    process.wait()
    assert machine.status()["status"] == "paused"
    run.cut(survivors)
    run.finish()
    assert not run.repeated_calls()


@cuts(Survivors.METADATA, Survivors.SOME_PAGES)
def test_a_cut_between_a_coders_exit_and_its_commit(machine, run, survivors):
    run.with_checkout_written_back()
    machine.script(implement=f"{WAIT_FOR_RELEASE}; {IMPLEMENT}")
    process = machine.wait_for_step(run.start())
    process.kill()  # so that the step ends, and nobody commits
    process.wait()
    machine.release()
    wait_until(lambda: not machine.processes())
    run.cut(survivors)
    run.finish()


# The harness itself.


def write_synced(path, text):
    with path.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def describe(path):
    if not path.exists():
        return "missing"
    return {"": "empty", LONG_TEXT: "whole"}.get(path.read_text(), "torn")


@pytest.mark.parametrize(
    ("survivors", "expected"),
    [
        (Survivors.SYNCED, {"missing"}),
        (Survivors.METADATA, {"empty"}),
        (Survivors.SOME_FILES, {"empty", "whole"}),
        (Survivors.SOME_PAGES, {"empty", "torn", "whole"}),
    ],
)
def test_a_cut_loses_only_what_was_not_synced(machine, survivors, expected):
    # A `sync` by any program on the machine saves the files, so one cut may lose too little.
    for attempt in range(5):
        folder = machine.disk.path / str(attempt)
        folder.mkdir()
        write_synced(folder / "synced", LONG_TEXT)
        unsynced = [folder / str(number) for number in range(200)]
        for path in unsynced:
            path.write_text(LONG_TEXT)
        machine.cut_power(survivors, rng=random.Random(attempt))
        assert describe(folder / "synced") == "whole"
        found = set(map(describe, unsynced))
        if found == expected:
            break
    assert found == expected


def test_an_image_that_changes_while_it_is_copied_is_read_again(machine, monkeypatch):
    read_extents = disk._read_extents
    readings = count()

    def read_during_a_write(image):
        before = read_extents(image)
        if next(readings) == 0:
            write_synced(machine.disk.path / "late", LONG_TEXT)
        return before

    monkeypatch.setattr(disk, "_read_extents", read_during_a_write)
    machine.cut_power(Survivors.SYNCED)
    assert describe(machine.disk.path / "late") == "whole"


def test_the_disk_is_mounted_only_for_the_test(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        with running_machine(tmp_path) as machine:
            assert machine.disk.path.is_mount()
            assert str(tmp_path) not in Path(f"/proc/{outsider.pid}/mounts").read_text()
            assert not machine.processes()
        assert not machine.disk.path.is_mount()


def print_boot_time():
    print(psutil.boot_time(), flush=True)
    os._exit(0)


@each_boot
def test_loopd_sees_a_later_boot_time_only_after_a_new_boot(machine, new_boot):
    machine.disk.sync()
    written = machine.agent_script.stat().st_mtime
    machine.cut_power(Survivors.SYNCED, new_boot=new_boot)
    process = machine.fork(prelude=print_boot_time)
    process.wait()
    assert (float(process.log.read_text()) > written) == new_boot
