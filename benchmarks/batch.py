"""A batch of simple tasks, on the host and in bubblewrap, against its agents' calls alone."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from measuring import Measurement, medians
from whole_jobs import default_project, run_loopd, run_script

from support import sandboxes

TASKS, JOBS = 20, 4


def measure(folder):
    bare, host, sandboxed = (default_project(folder / name) for name in ("bare", "host", "sandbox"))
    sandboxes.turn_on(sandboxed)
    jobs = partial(calls_alone, bare), partial(batch, host), partial(batch, sandboxed)
    baseline, on_host, inside = medians(*jobs, times=1)
    for place, seconds, target in (("on the host", on_host, 1.15), ("in bubblewrap", inside, 1.2)):
        yield Measurement(
            f"{TASKS} tasks, {JOBS} at once, {place}",
            f"{seconds:.1f} s, against {baseline:.1f} s for two calls a task",
            seconds / baseline,
            target,
        )


def calls_alone(project):
    def task(_):
        run_script(project, "implement")
        run_script(project, "review")

    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(task, range(TASKS)))


def batch(project):
    tasks = project.root / "tasks"
    project.write({f"task-{n:02}.md": f"Add file number {n}.\n" for n in range(TASKS)}, tasks)
    calls = run_loopd(project, "batch", tasks, "--jobs", str(JOBS), "-y")
    # The gate runs in the workspace, and again in the clean check.
    assert Counter(calls) == {"implement": TASKS, "review": TASKS, "gate": 2 * TASKS}, calls
