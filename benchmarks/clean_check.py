"""A run with a slow setup and gate, against one call of each. The clean check repeats both."""

from functools import partial

from measuring import Measurement, medians
from whole_jobs import default_project, run_loopd, run_script

CHECK_SECONDS = 2
NECESSARY = ["setup", "implement", "gate", "review"]


def measure(folder):
    project = default_project(folder)
    project.configure(setup=[["env", "LOOPD_PHASE=setup", str(project.agent_script)]])
    project.script(**dict.fromkeys(["setup", "gate"], f"sleep {CHECK_SECONDS}"))
    seconds, baseline = medians(partial(run, project), partial(calls_alone, project), times=3)
    figures = f"{seconds:.1f} s, against {baseline:.1f} s for setup, coder, gate and reviewer"
    yield Measurement("A run with the clean check", figures, seconds / baseline, 1.15)


def run(project):
    calls = run_loopd(project, "run", "-t", "Add a file", "-y")
    assert sorted(calls) == sorted([*NECESSARY, "setup", "gate"]), calls


def calls_alone(project):
    for phase in NECESSARY:
        run_script(project, phase)
