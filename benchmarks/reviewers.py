"""A run with four reviewers, against the same run with one."""

from functools import partial

from measuring import Measurement, medians
from whole_jobs import APPROVES, default_project, run_loopd

REVIEWERS = ["review", "security", "api-compat", "test-quality"]


def measure(folder):
    runs = [partial(run, reviewed_by(folder / str(n), REVIEWERS[:n]), n) for n in (1, 4)]
    one, four = medians(*runs, times=3)
    figures = f"{four:.1f} s, against {one:.1f} s with one"
    yield Measurement("A run with four reviewers", figures, four / one, 1.25)


def reviewed_by(folder, reviewers):
    project = default_project(folder)
    project.configure(phases=["implement", "gate", *reviewers, "address", "docs", "git"])
    project.script(**dict.fromkeys(reviewers, APPROVES))
    return project


def run(project, reviewers):
    calls = run_loopd(project, "run", "-t", "Add a file", "-y")
    assert sorted(calls) == sorted(["implement", "gate", "gate", *REVIEWERS[:reviewers]]), calls
