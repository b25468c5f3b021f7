"""SIGKILL before and after every effect of a run, to loopd alone and to everything.

A first run records its points. Case k then kills one run at the k-th point of every stage, and
resumes it after each kill. So a longer run makes the cases longer, but makes no more of them.

`make crashes` plays every case. To stay quick, `make test` does that for the first scenario only,
on SQLite.
"""

import os
import shutil
import signal
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import pytest

from crash import crashing
from crash.tripwire import BUSY, MIDDLE, Point, Tripwire
from support.fake_forge import FakeForge
from support.night import Night
from support.plans import WRITE_SCOPE, queue
from support.project import Project, answer, approve, reject, wait_until
from support.team import Team, on_a_remote, on_remote

SHARDS = 3
SAMPLE = 1 if os.environ.get("EVERY_KILL") else 12


@dataclass(frozen=True)
class Scenario:
    name: str
    arrange: Callable[[Project], None]
    """Each step's script must hold `BUSY`, and do the same again if it is repeated."""
    command: tuple[str, ...] = crashing.RUN
    """It must name its run `job`."""
    code: int = 0
    result: Callable[[Project], object] = crashing.delivered_tree
    """Reads what the run has made, which kills must not change."""
    stages: Container[int] | None = None
    """Those to kill in, if not all. Stage n begins when n phases are completed."""
    again: Callable[[Project, tuple[str, ...]], tuple[str, ...]] = crashing.carry_on
    """What is typed after a kill."""
    effects: tuple[str, ...] = ()
    """Some that the run is known to have, to show that the tripwire sees them."""
    sample: int = SAMPLE
    """One in so many cases is played."""
    postgres: bool = False
    loses_the_host: bool = False
    """After a kill of everything, the home is deleted too."""


def two_rounds(project):
    crashing.stage(project, BUSY)
    # `docs` would only repeat the effects of the other coders' phases. The soak test has it.
    project.configure(phases=["implement", "gate", "review", "address", "git"])


def tree_after_two_rounds(project):
    assert project.sql("SELECT round FROM runs") == [(2,)]
    return crashing.delivered_tree(project)


def planned(project):
    project.commit({"task.md": "Build two parts."})
    project.configure(phases=["implement", "review", "address"], gate=[])
    project.script(
        plan=f"{BUSY}; {answer(queue(None, None))}",
        plan_review=f"{BUSY}; {approve()}",
        implement=f"{BUSY}; {WRITE_SCOPE}",
        review=f"{BUSY}; {approve()}",
    )


def tree_after_two_scopes(project):
    assert project.events().count("scope_completed") == 2
    return crashing.delivered_tree(project)


def plan_and_backups(project):
    return {path.name: path.read_text() for path in project.repo.glob("task.md*")}


def commit_to_review(project):
    project.commit({"app.txt": "two\n"})
    project.script(review_draft=f"{BUSY}; {reject()}", review_judge=f"{BUSY}; {reject()}")


def work_item(project):
    project.commit({"item.md": "---\nstatus: TODO\n---\nMake it two\n"})
    project.configure(phases=["review"], preset="work-item")
    project.script(review=f"{BUSY}; {approve()}")


def item_without_ids(project):
    text = (project.repo / "item.md").read_text()
    assert text.count("APPROVED") == text.count("UNDER REVIEW") == 1
    return [line for line in text.splitlines() if not line.startswith(("<!--", "###"))]


def scheduled(project):
    night = Night(project)
    night.notify()
    project.script(implement=f"{BUSY}; echo two > app.txt")
    project.write({"job.md": "---\nrepeat: true\n---\nMake it two"}, night.tasks)
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    night.set_clock("2030-03-04T23:00:00Z")


def one_firing_and_its_notice(project):
    assert project.sql("SELECT outcome FROM firings") == [("fired",)]
    assert "nightly has ended: 1 done" in (project.root / "inbox").read_text()
    return crashing.delivered_tree(project)


def published(project, kind="gitlab"):
    project.forge = project.closing.enter_context(FakeForge(project, kind))
    project.configure(phases=["implement", "address"], publish=kind, squash=True)
    two_commits = "grep -q one app.txt && echo 1 > app.txt && git commit -qam One"
    project.script(implement=f"{two_commits}; {BUSY}; echo two > app.txt")


def one_pull_request(project):
    run, forge = project.status(), project.forge
    [pull] = (pull for pull in forge.pulls if pull["state"] == "open")
    assert (pull["url"], forge.tip(run["branch"])) == (run["pr_url"], run["head"])
    return len(forge.pulls), project.git("log", "--format=%an %T", f"main..{run['branch']}")


def fixed_by_hand_while_main_moved(project):
    published(project, "github")
    project.configure(squash=None)
    project.script(implement="echo two > two.txt", address=f"{BUSY}; echo both > app.txt")
    worktree = Path(project.run()["worktree"])
    project.commit({"fix.txt": "by hand\n"}, worktree)
    project.write({"app.txt": "not even committed\n"}, worktree)
    project.commit({"app.txt": "on main\n"})
    project.git("push", "-q", "origin", "main")


def both_branches(project):
    assert project.show("app.txt") == "not even committed"
    assert project.show("fix.txt", "loopd/job-on-main") == "by hand"
    return one_pull_request(project)


def on_a_url(project):
    crashing.stage(project, BUSY)
    project.configure(phases=["implement", "gate"])
    project.script(implement=f"echo two > app.txt; {BUSY}; echo new > new.txt")
    project.git("config", "--global", f"url.{on_a_remote(project)}.insteadOf", URL)


def tree_on_the_remote(project):
    assert project.sql("SELECT head FROM runs") == [(on_remote(project, "rev-parse", "loopd/job"),)]
    return on_remote(project, "diff", "main", "loopd/job")


def until_journaled(project, command):
    resumed = project.sql("SELECT 1 FROM journal WHERE event = 'run_resumed'")
    return command[:2] if resumed else command


URL = "https://git.localhost/team/app.git"
SERVE = ("serve", "--until-idle")
SCENARIOS = [
    Scenario(
        "two rounds",
        two_rounds,
        result=tree_after_two_rounds,
        effects=("git worktree", "git commit", "git update-ref"),
        sample=1,
    ),
    # From the plan's acceptance, and from the end of each scope. `plan` has the stages before.
    Scenario(
        "scopes",
        planned,
        (*crashing.RUN, "--plan"),
        result=tree_after_two_scopes,
        stages=(3, 6, 9),
    ),
    Scenario(
        "plan",
        planned,
        ("plan", "task.md", "-n", "job"),
        result=plan_and_backups,
        effects=("file",),
    ),
    Scenario(
        "review",
        commit_to_review,
        ("review", "--last", "1", "-n", "job"),
        code=3,
        result=lambda project: project.status()["findings"],
    ),
    # From the firing to the worktree, and from the run's end to the notification.
    Scenario(
        "daemon",
        scheduled,
        SERVE,
        result=one_firing_and_its_notice,
        stages=(0, 3),
        again=lambda project, command: command,
    ),
    Scenario(
        "publish",
        published,
        result=one_pull_request,
        stages=(2,),
        effects=("git push", "forge POST"),
    ),
    Scenario(
        "reopen onto",
        fixed_by_hand_while_main_moved,
        ("resume", "job", "--message", "One more change", "--onto", "main"),
        result=both_branches,
        again=until_journaled,
        effects=("git push", "forge PATCH", "forge POST"),
    ),
    Scenario(
        "work item",
        work_item,
        ("run", "-f", "item.md", "-n", "job", "-y"),
        result=item_without_ids,
        effects=("file",),
    ),
]
SCENARIOS += [
    replace(scenario, name=f"{scenario.name}, postgresql", postgres=True, sample=SAMPLE, effects=())
    for scenario in SCENARIOS
    if SAMPLE == 1 or scenario.name in ("two rounds", "daemon")
]
SCENARIOS.append(
    Scenario(
        "lost host",
        on_a_url,
        (*crashing.RUN, "--repo", URL),
        result=tree_on_the_remote,
        effects=("git push",),
        postgres=True,
        loses_the_host=True,
    )
)


class Case(NamedTuple):
    everything: bool
    kills: list[Point]


class Matrix:
    """A scenario's undisturbed run, and the cases that follow from it."""

    def __init__(self, scenario, project):
        self.scenario, self.project = scenario, project
        scenario.arrange(self.project)
        self.calls_before, self.entries_before = len(self.project.calls()), entries(self.project)
        tripwire = Tripwire(self.project)
        code = crashing.complete(self.project, scenario.command, tripwire)
        assert code == scenario.code, (project.root / "output.log").read_text()
        self.points = tripwire.passed()
        self.outcome = crashing.outcome(self.project, scenario.result)
        self.entries = entries(project)
        self.project.closing.close()

    def chosen(self):
        """Every case that kills right after one of the known effects, and a sample of the rest."""
        every = self.scenario.sample
        crucial = {f"after {effect}" for effect in self.scenario.effects}
        return [
            case
            for number, case in enumerate(self.cases())
            if number % every == every // 2 or crucial & {point.name for point in case.kills}
        ]

    def cases(self):
        stages = self.scenario.stages
        points = [point for point in self.points if stages is None or point.stage in stages]
        # Outside a step loopd has no living child, so the two kills are the same.
        in_steps = [point for point in points if point.in_step]
        cases = [Case(True, kills) for kills in one_of_each_stage(points)]
        if self.scenario.loses_the_host:  # which begins the run's preparation anew
            cases = [Case(True, [point]) for point in points]
        cases += [Case(False, kills) for kills in one_of_each_stage(in_steps)]
        return cases

    def play(self, project, case):
        scenario, lost = self.scenario, []
        if scenario is not SCENARIOS[0]:
            project.with_database()
        scenario.arrange(project)
        for point in case.kills:
            tripwire = self._kill_at(project, point)
            if case.everything and point.in_step and not scenario.loses_the_host:
                project.reboot()
                # Only a call that was made may repeat, or a spare one could hide a repeat.
                if len(project.calls()) - len(lost) > self._steps_before(point):
                    lost.append(crashing.in_flight(project))
            tripwire.let_go()
            if case.everything and scenario.loses_the_host:
                lost += lose_the_host(project)
        code = crashing.complete(project, scenario.again(project, scenario.command))
        assert code == scenario.code
        crashing.check(project, self.outcome, lost, scenario.result)

    def _kill_at(self, project, point):
        tripwire = Tripwire(project, fatal=point)
        command = self.scenario.again(project, self.scenario.command)
        assert crashing.complete(project, command, tripwire) == -signal.SIGKILL, point
        # The last recovery has not shifted the points, and has left no process behind.
        way = [p for p in self.points if p.stage == point.stage and p.number <= point.number]
        assert tripwire.passed()[-len(way) :] == way
        if point.in_step:  # in the middle of its `exec`, a supervisor shows no environment
            wait_until(project.processes)
        assert bool(project.processes()) == point.in_step, point
        return tripwire

    def _steps_before(self, point):
        return self.calls_before + sum(p.name == MIDDLE for p in self.points if p < point)


def entries(project):
    return len(project.history()) if crashing.has_run(project) else 0


def lose_the_host(project):
    """Returns the steps that may then be repeated: setup, and one that had no outcome yet."""
    project.reboot()
    shutil.rmtree(project.home, ignore_errors=True)
    project.sql("DELETE FROM procrastinate_workers")  # as if the timeout had passed
    last = project.sql("SELECT event, to_state FROM journal ORDER BY seq DESC LIMIT 1")
    return ["prepare", *(state for event, state in last if event == "step_started")]


def one_of_each_stage(points):
    stages = [list(stage) for _, stage in groupby(points, lambda point: point.stage)]
    return [[point for point in row if point] for row in zip_longest(*stages)]


def check_the_points(matrix):
    """They cover every journal entry, step and known effect."""
    names = [point.name for point in matrix.points]
    assert names.count("after write") >= matrix.entries - matrix.entries_before
    assert names.count(MIDDLE) == len(matrix.project.calls()) - matrix.calls_before > 0
    assert {f"after {effect}" for effect in matrix.scenario.effects} <= set(names)
    assert all(point.in_step for point in matrix.points if point.name in ("after launch", MIDDLE))


def check_the_cases(matrix):
    """They kill at every point, in both ways."""
    kills = [(point, case.everything) for case in matrix.cases() for point in case.kills]
    stages = matrix.scenario.stages
    points = [point for point in matrix.points if stages is None or point.stage in stages]
    assert points
    assert sorted(point for point, everything in kills if everything) == points
    assert sorted(point for point, everything in kills if not everything) == [
        point for point in points if point.in_step
    ]


def shards():
    """A whole scenario is spread over the workers. A sample is not worth a run for each."""
    for scenario in SCENARIOS:
        parts = SHARDS if scenario.sample == 1 else 1
        for part in range(parts):
            yield pytest.param(scenario, slice(part, None, parts), id=f"{scenario.name}-{part}")


@pytest.mark.parametrize(("scenario", "shard"), list(shards()))
def test_a_kill_at_any_point_costs_nothing(tmp_path, request, scenario, shard):
    new = (
        partial(Team, server=request.getfixturevalue("postgres")) if scenario.postgres else Project
    )
    matrix = Matrix(scenario, new(tmp_path / "undisturbed"))
    check_the_points(matrix)
    check_the_cases(matrix)
    assert matrix.chosen()[shard]
    for case in matrix.chosen()[shard]:
        project = new(tmp_path / "case")
        try:
            matrix.play(project, case)
        except AssertionError as error:
            error.add_note(f"{case}\n{(project.root / 'output.log').read_text()}")
            raise
        finally:
            project.reboot()
            project.closing.close()
        shutil.rmtree(project.root)
