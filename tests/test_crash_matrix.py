"""SIGKILL before and after every effect of a run, to loopd alone and to everything.

The points are not listed. A first run records each database write, each git command that is not
known to only read, and each launch of a step, so a new effect is covered by itself.
"""

import os
import shutil
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import crashing
from loopd.storage.database import Database
from loopd.workspace import steps
from loopd.workspace.git import Git
from project import Project

READ_ONLY = (
    "config diff diff-index diff-tree for-each-ref log ls-files "
    "merge-base rev-list rev-parse status"
)
SHARDS = 12
PAUSE = 'while [ -e "$CONTROL/hold" ]; do sleep 0.01; done'


@dataclass
class Tripwire:
    """Runs inside loopd's process. It notes each point that it passes, and dies at one."""

    control: Path
    fatal: int = 0
    passed: int = 0

    def __call__(self):
        writing, run_git, launch = Database.writing, Git._run, steps.launch

        @contextmanager
        def watched_writing(database):
            with self.around("write"), writing(database) as connection:
                yield connection

        def watched_git(git, args, *rest):
            if args[0] in READ_ONLY.split():
                return run_git(git, args, *rest)
            with self.around(f"git {args[0]}"):
                return run_git(git, args, *rest)

        def watched_launch(*args):
            (self.control / "busy").unlink(missing_ok=True)
            (self.control / "hold").touch()
            with self.around("launch"):
                supervisor = launch(*args)
            crashing.wait_for_work(self.control)
            self.point("in the middle of a step")
            (self.control / "hold").unlink()
            return supervisor

        Database.writing, Git._run, steps.launch = watched_writing, watched_git, watched_launch

    @contextmanager
    def around(self, effect):
        self.point(f"before {effect}")
        yield
        self.point(f"after {effect}")

    def point(self, name):
        self.passed += 1
        with (self.control / "points").open("a") as points:
            print(name, file=points)
        if self.passed == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)


def staged(folder):
    project = Project(folder)
    crashing.stage(project, PAUSE)
    # `docs` would only repeat the effects of the other coders' phases. The soak test has it.
    project.configure(phases=["implement", "gate", "review", "address", "git"])
    return project


def points_of(project):
    return (project.control / "points").read_text().splitlines()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = staged(tmp_path_factory.mktemp("undisturbed"))
    assert crashing.complete(project, crashing.RUN, Tripwire(project.control)) == 0
    return project


def test_the_points_cover_every_journal_entry_and_the_git_effects(undisturbed):
    points = points_of(undisturbed)
    assert undisturbed.status()["round"] == 2
    assert points.count("after write") >= len(undisturbed.history())
    assert points.count("in the middle of a step") == len(undisturbed.calls())
    assert {"after git worktree", "after git commit", "after git update-ref"} <= set(points)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_any_point_costs_nothing(undisturbed, tmp_path, shard):
    points, expected = points_of(undisturbed), crashing.outcome(undisturbed)
    for number in range(shard + 1, len(points) + 1, SHARDS):
        survivors = kill_and_resume(tmp_path, points[:number], expected, everything=True)
        assert survivors or points[number - 1] != "in the middle of a step"
        # Where loopd had no living child, that was also the kill of loopd alone.
        if survivors:
            kill_and_resume(tmp_path, points[:number], expected, everything=False)


def kill_and_resume(folder, points, expected, everything):
    """Kills loopd at the last of `points`. Returns the processes that outlived it."""
    project = staged(folder / "case")
    try:
        tripwire = Tripwire(project.control, fatal=len(points))
        assert crashing.complete(project, crashing.RUN, tripwire) == -signal.SIGKILL
        assert points_of(project) == points
        survivors, may_repeat = project.processes(), []
        if everything and survivors:
            project.reboot()
            may_repeat.append(crashing.in_flight(project))
        (project.control / "hold").unlink(missing_ok=True)
        assert crashing.complete(project, crashing.carry_on(project)) == 0
        crashing.check(project, expected, may_repeat)
    except AssertionError as error:
        error.add_note(f"killed at point {len(points)}, {points[-1]}; everything: {everything}")
        error.add_note((project.root / "output.log").read_text())
        raise
    finally:
        project.reboot()
    shutil.rmtree(project.root)
    return survivors
