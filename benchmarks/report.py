"""`report` with a run whose diff is huge, beside `history` of that run."""

import json
import subprocess
from functools import partial

from measuring import Measurement, medians

from support.project import LOOPD, Project

LINES, FILES = 5_000_000, 50


def measure(folder):
    project = Project(folder)
    rows = f"seq -f 'row %.0f' {LINES} | split -l {LINES // FILES} - data_"
    project.script(implement=f"echo two > app.txt; {rows}")
    assert project.spawn("run", "-t", "Add the data", "--name", "job", "-y").wait() == 0

    def call(*args):
        return subprocess.run([LOOPD, *args], env=project.env, check=True, capture_output=True)

    [run] = json.loads(call("report", "--json").stdout)["done"]
    assert (run["added"], run["damage"]) == (LINES + 1, [])
    report, history = medians(partial(call, "report"), partial(call, "history", "job"), times=5)
    yield Measurement(
        f"`report`, with a run whose diff has {LINES:,} lines",
        f"{report:.2f} s, against {history:.2f} s for `history` of that run",
        report / history,
        3,
    )
