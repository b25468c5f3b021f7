"""Compares the memory of a daemon with a hundred runs at once to that of a daemon with one."""

import os
import sys

import psutil
from measuring import Measurement

from support.night import Night
from support.project import Project, wait_until

RUNS = 100
# It sleeps until the pipe has a line for it.
AGENT = '#!/bin/sh\necho two > app.txt; touch "$0.in-$LOOPD_RUN_ID"; read -r _ < "$0.pipe"\n'
# RSS counts the pages of Python and its libraries again for each supervisor. PSS shares them out.
KINDS = ("pss", "rss") if sys.platform == "linux" else ("rss",)


def measure(folder):
    (one, _), (many, done) = serve(folder / "one", 1), serve(folder / "crowd", RUNS)
    yield Measurement(
        f"{RUNS} runs at once: those that finish", f"{done} of {RUNS}", done, RUNS, False
    )
    for kind in KINDS:
        figures = f"{many[kind]:.0f} MB for the daemon and supervisors, against {one[kind]:.0f} MB"
        each = (many[kind] - one[kind]) / (RUNS - 1)
        yield Measurement(
            f"{RUNS} runs at once: MB of {kind.upper()} for each further run", figures, each, 15
        )


def serve(root, runs):
    """Return the megabytes used while all agents sleep, and how many runs then finish."""
    project = Project(root)
    night = Night(project)
    project.agent_script.write_text(AGENT)
    pipe = project.agent_script.with_suffix(".pipe")
    os.mkfifo(pipe)
    for number in range(runs):
        night.task(f"task-{number}")
    night.batch("--queue", "--jobs", str(runs))
    with pipe.open("r+b", buffering=0) as wakeup:
        daemon = project.spawn("serve", "--until-idle", "--jobs", str(runs))
        try:
            wait_until(lambda: len(list(project.control.glob("*.in-*"))) == runs, 300)
            used = megabytes(psutil.Process(daemon.pid))
            wakeup.write(b"\n" * runs)
            daemon.wait(300)
        finally:
            project.reboot()
    return used, list(night.states().values()).count("done")


def megabytes(daemon):
    """Return the memory of the daemon and its children, the supervisors. Agents do not count."""
    used = [process.memory_full_info() for process in (daemon, *daemon.children())]
    return {kind: sum(getattr(info, kind) for info in used) / 1e6 for kind in KINDS}
