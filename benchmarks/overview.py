"""The dashboard's first page with 10,000 runs stored, beside the same page with 100."""

import json
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial

from measuring import Measurement, medians

from support.browser import Client
from support.project import Project

FEW, MANY = 100, 10_000
# The runs of one night. Its integration is the last, and carries all the done ones but the first.
NIGHT = ["done"] * 16 + ["blocked", "cancelled", "cancelled", "done"]
QUEUED = 6
MERGED_PULL = {"pr_state": "merged", "pr_url": "https://forge.localhost/shop/pulls/1"}


def measure(folder):
    with ExitStack() as stack:
        loads, first_seconds = [], []
        for runs in (FEW, MANY):
            project = Project(folder / str(runs))
            stack.callback(project.reboot)
            fill(project, runs // len(NIGHT))
            loads.append(partial(load, Client(project)))
            began = time.perf_counter()
            while "still being compared" in loads[-1]():
                pass
            first_seconds.append(time.perf_counter() - began)
        few, many = medians(*loads, times=41)
    yield Measurement(
        f"The overview with {MANY:,} runs in {MANY // len(NIGHT)} batches",
        f"{many * 1000:.0f} ms, against {few * 1000:.0f} ms with {FEW} runs. The first complete "
        f"page took {first_seconds[1]:.1f} s, against {first_seconds[0]:.1f} s",
        many / few,
        2,
    )


def load(client):
    response = client.request("/")
    assert response.status == 200, response.text
    assert "merge --ff-only" in response.text
    return response.text


def fill(project, nights):
    """Add copies of two real runs, one merged and one not. They have branches, and no journals."""
    project.run()
    project.git("merge", "-q", "loopd/job")
    project.script(implement="echo three > app.txt")
    project.loopd("run", "-t", "Make it three", "-n", "fresh", "-y")
    branches = []
    with closing(sqlite3.connect(project.home / "loopd.db")) as database, database:
        database.row_factory = sqlite3.Row
        merged, fresh = map(dict, database.execute("SELECT * FROM runs ORDER BY created_at"))
        for age in range(nights):
            began = datetime.now(UTC) - timedelta(days=age, hours=9)
            batch = {"id": f"b{age:07}", "name": "nightly", "path": "", "created_at": stamp(began)}
            insert(database, "batches", batch)
            for row in night_of(merged if age else fresh, age, began):
                insert(database, "runs", row | {"batch": batch["id"]})
                spent = {"batch": batch["id"], "run_id": row["id"], "cost_usd": 1.5}
                insert(database, "members", spent)
                if not row["cleaned"]:
                    branches.append(f"create refs/heads/{row['branch']} {row['head']}\n")
    git = ["git", "-C", project.repo, "update-ref", "--stdin"]
    subprocess.run(git, input="".join(branches), text=True, env=project.env, check=True)


def night_of(real, age, began):
    """Yield a night's rows. The last night is unmerged, and has runs that are still queued.

    Of the others, a third were merged by hand, a third also cleaned, and a third merged on a forge.
    """
    members = []
    for number, state in enumerate(NIGHT + ["queued"] * (0 if age else QUEUED)):
        id, at = f"r{age:04}{number:03}", stamp(began + timedelta(minutes=number))
        row = real | {"id": id, "name": id, "branch": f"loopd/{id}", "state": state}
        row |= {"created_at": at, "updated_at": at, "cost_usd": 1.5}
        if state == "done" and age:
            row |= [MERGED_PULL, {}, {"cleaned": True}][age % 3]
        elif state == "blocked":
            row |= {"reason": "round_limit", "detail": "the reviewer still has findings"}
        elif state == "queued":
            row |= {"phase": None, "managed": True}
        if number == len(NIGHT) - 1:
            row |= {"product": "integration", "members": json.dumps(members)}
        elif state == "done" and number:
            member = {"id": id, "name": id, "status": "merged", "head": real["head"]}
            members.append(member | {"reason": None, "next": None, "summary": "It is right."})
        yield row


def insert(database, table, row):
    marks = ", ".join("?" * len(row))
    database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()])


def stamp(moment):
    return moment.isoformat(timespec="microseconds")
