"""SIGKILL before and after every effect of a run, sent to loopd alone and to all processes.

A first run records its points. Case k then kills one run at the k-th point of every stage, and
resumes it after each kill. So a longer run makes the cases longer, but makes no more of them.

`make crashes` runs every case. To stay quick, `make test` does that for the first scenario only,
on SQLite.
"""

import shutil
import signal
from collections import Counter
from itertools import groupby, zip_longest
from typing import NamedTuple

import pytest

from crash import helpers
from crash.scenarios import SCENARIOS
from crash.tripwire import MERGING, MIDDLE, Point, Tripwire
from support.project import Project, wait_until
from support.team import Team


class KillCase(NamedTuple):
    everything: bool
    """Whether all processes are killed, and not only loopd."""
    kills: list[Point]


class Matrix:
    """A scenario's undisturbed run, and the cases that follow from it."""

    def __init__(self, scenario, project):
        self.scenario = scenario
        self.project = project
        scenario.arrange(project)
        self.calls_before = len(project.calls())
        self.entries_before = count_entries(project)
        tripwire = Tripwire(project)
        code = helpers.complete(project, scenario.command, tripwire)
        assert code == scenario.code, (project.root / "output.log").read_text()
        self.points = tripwire.passed()
        self.calls_of_steps = tripwire.calls_of_steps()
        facts, calls = helpers.outcome(project, scenario.result)
        self.outcome = facts, calls - Counter(gate=helpers.needless_checks(project))
        self.entries = count_entries(project)
        project.closing.close()

    def points_to_kill_at(self):
        stages = self.scenario.stages
        return [point for point in self.points if stages is None or point.stage in stages]

    def cases(self):
        points = self.points_to_kill_at()
        # A lost host prepares the run again, and a resume finds side steps ended or lost. Both
        # shift the later points.
        is_one_kill = self.scenario.loses_the_host or self.scenario.has_side_steps
        cases = [KillCase(True, kills) for kills in grouped(points, is_one_kill=is_one_kill)]
        # Outside a step loopd has no child process, so the two kinds of kill are the same.
        in_steps = [point for point in points if point.in_step]
        of_loopd = grouped(in_steps, is_one_kill=self.scenario.has_side_steps)
        return cases + [KillCase(False, kills) for kills in of_loopd]

    def sampled_cases(self):
        """Return every case that kills right after a known effect, and a sample of the rest."""
        every = self.scenario.sample
        crucial = {f"after {effect}" for effect in self.scenario.effects}
        return [
            case
            for number, case in enumerate(self.cases())
            if number % every == every // 2 or crucial & {point.name for point in case.kills}
        ]

    def run_case(self, project, case):
        scenario = self.scenario
        lost = []
        if scenario is not SCENARIOS[0]:
            project.with_database()
        scenario.arrange(project)
        for point in case.kills:
            tripwire = self._kill_at(project, point)
            if case.everything and point.in_step and not scenario.loses_the_host:
                project.reboot()
                lost += self._calls_cut_short(project, point, len(lost))
            tripwire.release_step()
            if case.everything and scenario.loses_the_host:
                lost += lose_the_host(project)
        code = helpers.complete(project, scenario.next_command(project, scenario.command))
        assert code == scenario.code
        if scenario.has_side_steps:
            lost += ["gate"] * helpers.needless_checks(project)
        helpers.check(project, self.outcome, lost, scenario.result)

    def _kill_at(self, project, point):
        tripwire = Tripwire(project, fatal=point)
        command = self.scenario.next_command(project, self.scenario.command)
        assert helpers.complete(project, command, tripwire) == -signal.SIGKILL, point
        self._check_points_not_shifted(tripwire.passed(), point)
        if point.in_step:
            # In the middle of its `exec`, a supervisor shows no environment.
            wait_until(project.processes)
        elif self._may_interrupt_delivery(project, point):
            # Another thread may have had a notifier or git running. Those end by themselves.
            wait_until(lambda: not project.processes())
        else:
            assert not project.processes(), point
        return tripwire

    def _check_points_not_shifted(self, passed, fatal):
        """Check that the last recovery has left each thread's points in this stage as they were."""
        in_stage = [point for point in passed if point.stage == fatal.stage]
        if fatal.thread != MERGING:  # a resume may have added a merge step
            in_stage = [point for point in in_stage if point.thread != MERGING]
        assert fatal in in_stage
        # A thread's points are numbered without gaps, so this also checks their order.
        assert [point for point in in_stage if point not in self.points] == []

    def _may_interrupt_delivery(self, project, point):
        has_delivery_thread = any(other.thread == "notifications" for other in self.points)
        if not has_delivery_thread or point.thread == "notifications":
            return False
        return bool(project.sql("SELECT 1 FROM notices"))

    def _calls_cut_short(self, project, point, repeated):
        """Return the calls that the step in flight has made. A spare one could hide a repeat."""
        running = helpers.running_steps(project)
        if not running:
            return []
        if self.scenario.has_side_steps:  # each makes one call, and only the newest may not have
            started = [*running.values()]
            if len(project.calls()) < len(list(project.home.glob("runs/*/steps/*/job.json"))):
                started.pop()
            return ["gate" if phase == "clean_check" else phase for phase in started]
        step = sum(other < point and other.name == MIDDLE for other in self.points)
        earlier = self.calls_before + repeated + sum(map(len, self.calls_of_steps[:step]))
        return self.calls_of_steps[step][: len(project.calls()) - earlier]


def count_entries(project):
    return len(project.history()) if helpers.has_run(project) else 0


def lose_the_host(project):
    """Delete the home, and return the steps that may repeat: setup, and one with no outcome yet."""
    project.reboot()
    shutil.rmtree(project.home, ignore_errors=True)
    project.sql("DELETE FROM procrastinate_workers")  # as if the timeout had passed
    last = project.sql("SELECT event, to_state FROM journal ORDER BY seq DESC LIMIT 1")
    in_flight = [state for event, state in last if event == "step_started"]
    return ["prepare", *(call for state in in_flight for call in helpers.calls_in(state))]


def grouped(points, *, is_one_kill):
    """Return the kills of each case: one point, or else one of each stage."""
    if is_one_kill:
        return [[point] for point in points]
    stages = [list(stage) for _, stage in groupby(points, lambda point: point.stage)]
    return [[point for point in row if point] for row in zip_longest(*stages)]


def check_points(matrix):
    """Check that the points cover every journal entry, step and known effect."""
    names = [point.name for point in matrix.points]
    assert names.count("after write") >= matrix.entries - matrix.entries_before
    assert names.count(MIDDLE) == len(matrix.calls_of_steps) > 0
    assert sum(map(len, matrix.calls_of_steps)) == len(matrix.project.calls()) - matrix.calls_before
    # Only the clean check makes several calls in one step.
    assert all(len(calls) == 1 or calls == ["prepare", "gate"] for calls in matrix.calls_of_steps)
    assert {f"after {effect}" for effect in matrix.scenario.effects} <= set(names)
    assert all(point.in_step for point in matrix.points if point.name in ("after launch", MIDDLE))


def check_cases(matrix):
    """Check that the cases kill at every point, in both ways."""
    kills = [(point, case.everything) for case in matrix.cases() for point in case.kills]
    points = matrix.points_to_kill_at()
    assert points
    assert sorted(point for point, everything in kills if everything) == points
    in_steps = [point for point in points if point.in_step]
    assert sorted(point for point, everything in kills if not everything) == in_steps


def shards():
    """Spread a whole scenario over the workers. A sample is not worth a first run for each."""
    for scenario in SCENARIOS:
        parts = scenario.shards if scenario.sample == 1 else 1
        for part in range(parts):
            yield pytest.param(scenario, slice(part, None, parts), id=f"{scenario.name}-{part}")


@pytest.mark.parametrize(("scenario", "shard"), list(shards()))
def test_a_kill_at_any_point_costs_nothing(tmp_path, request, scenario, shard):
    def new_project(name):
        if scenario.postgres:
            return Team(tmp_path / name, request.getfixturevalue("postgres"))
        return Project(tmp_path / name)

    matrix = Matrix(scenario, new_project("undisturbed"))
    check_points(matrix)
    check_cases(matrix)
    cases = matrix.sampled_cases()[shard]
    assert cases
    for case in cases:
        project = new_project("case")
        try:
            matrix.run_case(project, case)
        except AssertionError as error:
            error.add_note(f"{case}\n{(project.root / 'output.log').read_text()}")
            raise
        finally:
            project.reboot()
            project.closing.close()
        shutil.rmtree(project.root)
