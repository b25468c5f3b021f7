"""Measures the CPU use of a daemon whose runs all wait for the end of a usage limit."""

import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import psutil
from measuring import Measurement
from sqlalchemy import insert

from loopd.statemachine.fold import fold
from loopd.storage import chain, projection, tables
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.night import Night, limit_once
from support.project import Project

RUNS, SECONDS = 1000, 25


def measure(folder):
    project = Project(folder)
    night = Night(project)
    del project.env["LOOPD_CLOCK"]  # each reading of that clock reads a file
    night.task("job", limit_once("job", (datetime.now(UTC) + timedelta(hours=8)).isoformat()))
    assert project.spawn("batch", night.tasks, "--queue").wait() == 0
    with serving(project):
        night.wait_for(job="waiting")
    copy_run(project)
    with serving(project) as process:
        wait_until_idle(process)
        before = busy_seconds(process)
        time.sleep(SECONDS)
        share = (busy_seconds(process) - before) / SECONDS
        assert project.sql("SELECT state, count(*) FROM runs GROUP BY 1") == [("waiting", RUNS)]
    figures = f"{share:.2%} of a core over {SECONDS} s"
    yield Measurement(f"An idle daemon with {RUNS:,} waiting runs", figures, share * 100, 1)


@contextmanager
def serving(project):
    daemon = project.spawn("serve")
    try:
        yield psutil.Process(daemon.pid)
        assert daemon.poll() is None, daemon.log.read_text()
    finally:
        daemon.terminate()
        daemon.wait()


def copy_run(project):
    """Copy the one real run under other names, each with a valid journal, in the same batch."""
    [(real, batch)] = project.sql("SELECT id, batch FROM runs")
    with closing(Database(Home(project.home))) as database, database.writing() as connection:
        links = chain.read_rows(connection, real)
        for run_id in (f"r{number:07}" for number in range(1, RUNS)):
            run, copies = None, []
            for link in links:
                data = link.data.replace(real, run_id).replace("loopd/job", f"loopd/{run_id}")
                link = link._replace(run_id=run_id, data=data, prev_hash=run.hash if run else "")
                link = link._replace(hash=link.digest())
                copies.append(link)
                run = fold(run, link.entry())
            columns = {"id": run_id, "epoch": 1, "batch": batch}
            member = {"batch": batch, "run_id": run_id}
            connection.execute(insert(tables.runs), projection.summary(run) | columns)
            connection.execute(insert(tables.journal), [link._asdict() for link in copies])
            connection.execute(insert(tables.members), member)


def wait_until_idle(process):
    """Wait until the daemon has replayed each run, which it does once when it starts."""
    while process.cpu_percent(interval=1.5) > 10:
        pass


def busy_seconds(process):
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system
