"""Time and peak memory for a usual job, and for one ten times as large.

Each job is a real command. What the same command takes for a job of size one is taken off both, so
that start-up hides nothing. Linear growth then gives about 10, and quadratic growth 100.
"""

import json
import resource
import statistics
import sys
from functools import partial
from itertools import product
from multiprocessing.util import Finalize

from measuring import Measurement

from support import forking
from support.night import Night
from support.plans import WRITE_SCOPE, queue
from support.project import Project

# Above 10, since the usual job's figure is a small difference between two noisy ones.
TARGET = 15
TURNS = 3
# A smaller difference than these is noise.
NOISE_FLOOR = {"s": 0.05, "MB": 2}


def queued_batch(project, tasks):
    night = Night(project)
    for number in range(tasks):
        night.task(f"task-{number}", priority=number % 3)
    return "batch", night.tasks, "--queue"


def finished_batch(project, tasks):
    return *queued_batch(project, tasks)[:2], "--jobs", "1", "-y"


def checked_plan(project, scopes):
    steps = "".join(
        f"  - Change `module_{n}.py`, and keep its callers working.\n" for n in range(80)
    )
    text = queue(*["true"] * scopes).replace("- Verification", f"{steps}- Verification")
    project.write({"plan.md": text}, project.root)
    return "run", "-f", project.root / "plan.md", "--dry-run"


def finished_plan(project, scopes):
    project.script(implement=WRITE_SCOPE)
    return "run", "-t", queue(*[None] * scopes), "-y"


def reviewed_diff(project, files):
    project.script(
        implement=f"seq -f 'def test_%.0f(): pass' {files * 400} | split -a 4 -l 400 - test_"
    )
    return "run", "-t", "Add tests", "-y"


def shown_log(project, lines):
    project.script(
        implement=f"seq -f 'line %.0f of what the agent says' {lines}; echo two > app.txt"
    )
    project.run()
    return "logs", "job"


JOBS = (
    ("A batch, checked and queued", queued_batch, 20, "tasks"),
    ("A batch, carried out", finished_batch, 20, "tasks"),
    ("A plan, checked", checked_plan, 20, "long scopes"),
    ("A plan, carried out", finished_plan, 5, "scopes"),
    ("A diff, committed and reviewed", reviewed_diff, 60, "files of 400 lines"),
    ("A log, shown", shown_log, 60_000, "lines"),
)


def measure(folder):
    for title, job, size, noun in JOBS:
        sizes = (1, size, 10 * size)
        costs = {n: [] for n in sizes}
        for turn, n in product(range(TURNS), sizes):
            costs[n].append(cost(folder / f"{job.__name__}-{n}-{turn}", job, n))
        for name, unit in (("processor time", "s"), ("peak memory", "MB")):
            one, usual, large = (statistics.median(each[unit] for each in costs[n]) for n in sizes)
            # The first of the job's units is in `one`, so the remainders are not exactly tenfold.
            scale = 10 * (size - 1) / (10 * size - 1)
            yield Measurement(
                f"{title}: {name} for ten times the job",
                f"{one:.2f}, {usual:.2f} and {large:.2f} {unit} "
                f"for 1, {size:,} and {10 * size:,} {noun}",
                scale * max(large - one, 0) / max(usual - one, NOISE_FLOOR[unit]),
                TARGET,
            )


def cost(root, job, size):
    project = Project(root)
    project.with_database()
    printed, figures = root / "printed", root / "figures"
    process = forking.start(
        job(project, size),
        env=project.env,
        cwd=project.repo,
        stdout=printed,
        stderr=printed,
        prelude=partial(record_at_exit, figures),
    )
    assert forking.finish(process) == 0, printed.read_text()[-2000:]
    return json.loads(figures.read_text())


def record_at_exit(path):
    """At exit, write the CPU time of loopd and its children, and loopd's own peak memory."""

    def record():
        own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        seconds = sum(usage.ru_utime + usage.ru_stime for usage in (own, children))
        peak = own.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        path.write_text(json.dumps({"s": seconds, "MB": peak}))

    Finalize(None, record, exitpriority=0)  # a forked process does not run `atexit`
