"""A supervisor on a disk that fills up, through its own step or through something else."""

import json
import os

import psutil
import pytest

from loopd.workspace import output, steps
from support.project import wait_until
from support.supervised import WAIT, Step

RESULT = json.dumps({"type": "result", "text": "done"})
AGENT = {"last_lines": [{"type": "result"}], "grace": 100}
MEGABYTE = 2**20
SLOWLY = "while head -c 250000 /dev/zero; do sleep 0.005; done"


def flood(megabytes):
    return f"yes {'x' * 999} | head -n {megabytes * 1000}"


def test_a_result_is_kept_until_there_is_room_however_much_is_printed(disk, step_on_disk):
    script = f"{WAIT}; echo first; {flood(60)}; echo '{RESULT}'; {flood(60)}; touch $CONTROL/over"
    step = step_on_disk.start(script, **AGENT)
    step.wait_for()
    disk.fill()
    step.release()
    step.wait_for("over")
    wait_until(lambda: len(step.processes()) == 1)
    assert psutil.Process(step.process.pid).memory_info().rss < 50 * MEGABYTE
    assert not (step.folder / "exit.json").exists()
    disk.make_room()
    exit = step.finish()
    assert exit.succeeded and exit.disk_was_full and not exit.breach
    lines = set(output.LogReader(step.folder).lines())
    assert lines >= {"first", RESULT, "[… output left out, since the disk was full …]"}


def test_a_short_output_is_saved_although_the_disk_stays_full(disk, step_on_disk):
    step = step_on_disk.start(f"{WAIT}; echo '{RESULT}'", **AGENT)
    step.wait_for()
    disk.fill()
    step.release()
    assert step.finish().succeeded
    assert output.excerpt(step.folder) == RESULT


def test_a_step_can_be_stopped_when_no_file_can_be_made(disk, step_on_disk):
    step = step_on_disk.start(WAIT)
    step.wait_for()
    disk.fill_inodes()
    assert not steps.was_asked_to_stop(step.folder)
    steps.ask_to_stop(step.folder)
    assert not (step.folder / "stop").exists()
    assert steps.was_asked_to_stop(step.folder)
    assert step.finish().interrupted
    assert not step.processes()


def test_a_request_to_stop_ends_the_wait_for_room(disk, step_on_disk):
    step = step_on_disk.start(f"{WAIT}; {flood(5)}; touch $CONTROL/over")
    step.wait_for()
    disk.fill()
    step.release()
    step.wait_for("over")
    steps.ask_to_stop(step.folder)
    assert step.finish().interrupted


@pytest.mark.parametrize(
    ("script", "largest"),
    [
        ("cat /dev/zero > big", "work/big"),
        ("fallocate -l 32000000 big", "work/big"),
        ("trap '' TERM; while :; do cat /dev/zero >> big; done", "work/big"),
        ("mkdir a; i=0; while head -c 300000 /dev/zero > a/$i; do i=$((i+1)); done", "work/a"),
        (f"{SLOWLY} > $TMPDIR/big", "tmp/big"),
    ],
)
def test_a_step_that_fills_the_disk_is_ended_with_room_left(disk, step_on_disk, script, largest):
    exit = step_on_disk.start(script).finish()
    assert (exit.breach.resource, exit.breach.disk) == ("room", str(disk.path))
    assert exit.breach.largest == str(disk.path / largest)
    assert exit.breach.reached > 0.9 * 32 * MEGABYTE
    assert exit.interrupted and not exit.disk_was_full
    assert disk.free_bytes() > MEGABYTE // 2


def test_a_step_that_uses_up_the_inodes_is_ended(disk, step_on_disk):
    exit = step_on_disk.start("mkdir a; i=0; while true > a/$i; do i=$((i+1)); done").finish()
    assert (exit.breach.resource, exit.breach.largest) == ("inodes", str(disk.path / "work/a"))


def test_a_step_may_use_most_of_a_disk(step_on_disk):
    exit = step_on_disk.start(f"head -c {29 * MEGABYTE} /dev/zero > big").finish()
    assert exit.succeeded and not exit.disk_was_full


@pytest.mark.parametrize(("size", "is_ended"), [(500_000, False), (5_000_000, True)])
def test_a_disk_that_is_nearly_full_already_can_be_used(disk, step_on_disk, size, is_ended):
    disk.fill(leave=32 * MEGABYTE * 0.03)
    exit = step_on_disk.start(f"head -c {size} /dev/zero > file").finish()
    assert (bool(exit.breach), exit.succeeded) == (is_ended, not is_ended)


def test_a_step_that_has_written_much_is_not_blamed_for_what_fills_the_rest(disk, step_on_disk):
    write = f"head -c {20 * MEGABYTE} /dev/zero > built"
    # The supervisor polls between two commands, so it has seen the disk in both states.
    step = step_on_disk.start(write, f"{WAIT}; echo more >> built", "true")
    step.wait_for()
    disk.fill()
    step.release()
    exit = step.finish()
    assert exit.disk_was_full and not exit.breach


@pytest.mark.parametrize(("megabytes", "is_ended"), [(1, False), (20, True)])
def test_after_a_disk_was_full_a_step_is_blamed_only_if_it_had_room(
    disk, step_on_disk, megabytes, is_ended
):
    second = "touch $CONTROL/second; until [ -e $CONTROL/freed ]; do sleep 0.02; done"
    step = step_on_disk.start(WAIT, second, "cat /dev/zero > big")
    step.wait_for()
    disk.fill()
    step.release()
    step.wait_for("second")
    filler = disk.path / "filler"
    os.truncate(filler, filler.stat().st_size - megabytes * MEGABYTE)
    (step.control / "freed").touch()
    exit = step.finish()
    assert (bool(exit.breach), exit.disk_was_full) == (is_ended, not is_ended)


def test_of_two_steps_only_the_one_that_fills_the_disk_is_ended(disk, step_on_disk, tmp_path):
    innocent = step_on_disk.start(f"(while sleep 0.01; do echo line >> log; done &); {WAIT}")
    innocent.wait_for()
    with Step(disk.path / "other", control=tmp_path) as other:
        assert other.start(f"{SLOWLY} > big").finish().breach
    innocent.release()
    assert innocent.finish().succeeded
