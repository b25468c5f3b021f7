"""`status --json` and `--help` with a full database, beside an interpreter that only imports."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

from measuring import Measurement, medians

from support.project import LOOPD, Project, approve, reject

RUNS, EVENTS_EACH = 100_000, 20
BARE = (sys.executable, "-c", "import click, json, sqlite3")
COUNT = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
# What differs between the copies of a real run. One in a hundred is blocked.
VARYING_COLUMNS = {
    "id": "printf('r%07d', n)",
    "name": "'job-' || n",
    "branch": "'loopd/job-' || n",
    "state": "iif(n % 100, 'done', 'blocked')",
    "created_at": "strftime('%Y-%m-%dT%H:%M:%f000+00:00', '2025-01-01', n || ' minutes')",
}


def measure(folder):
    project = Project(folder)
    project.script(review=[reject(), approve()], address="echo three > app.txt")
    assert project.spawn("run", "-t", "Make it two", "-y").wait() == 0
    fill(project.home / "loopd.db")

    def call(*command):
        return subprocess.run(command, env=project.env, check=True, capture_output=True).stdout

    assert len(json.loads(call(LOOPD, "status", "--json"))) == 20
    commands = ("status --json", "--help")
    calls = (partial(call, LOOPD, *command.split()) for command in commands)
    bare, *taken = medians(partial(call, *BARE), *calls, times=31)
    for command, seconds in zip(commands, taken, strict=True):
        yield Measurement(
            f"`{command}`, with {RUNS:,} runs and {RUNS * EVENTS_EACH:,} events stored",
            f"{seconds * 1000:.0f} ms, against {bare * 1000:.0f} ms for `{BARE[-1]}`",
            seconds / bare,
            1.6,
        )


def fill(path):
    """Add copies of the real run. Their events repeat one real event, and form no valid chain."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode=OFF")
        columns = [name for _, name, *_ in database.execute("PRAGMA table_info(runs)")]
        values = ", ".join(VARYING_COLUMNS.get(name, name) for name in columns)
        database.execute(f"{COUNT} INSERT INTO runs SELECT {values} FROM runs, numbers", [RUNS])
        database.execute(
            f"""{COUNT} INSERT INTO journal
            SELECT runs.id, n, at, event, from_state, to_state, actor, data, prev_hash, step.hash
            FROM (SELECT * FROM journal WHERE event = 'step_started' LIMIT 1) AS step
            CROSS JOIN runs CROSS JOIN numbers WHERE runs.id != step.run_id""",
            [EVENTS_EACH],
        )
        database.commit()
        database.execute("PRAGMA journal_mode=WAL")
