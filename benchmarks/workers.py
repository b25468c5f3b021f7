"""The throughput of four workers against that of one, and what a run asks of the database.

make bench-workers
"""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from support import postgres_server
from support.night import Night
from support.project import approve, reject, wait_until
from support.team import Team, on_a_remote

# A real server's settings, but for a smaller cache. Each commit is synced.
SETTINGS = tuple(setting for setting in postgres_server.SETTINGS if not setting.startswith("fsync"))
SIZE = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relname IN ('runs', 'journal', 'tails')"""


class Meter:
    """Commits that write, bytes of WAL, bytes stored and the server's CPU, from its creation."""

    def __init__(self, team):
        self._team = team
        self._began = self._read()

    def since(self):
        return {name: value - self._began[name] for name, value in self._read().items()}

    def _read(self):
        [(writes, log)] = self._team.sql(
            "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,"
            " (pg_current_wal_insert_lsn() - '0/0')::bigint"
        )
        cpu = _cpu_seconds(psutil.Process(self._team.server.pid))
        stored = self._team.sql(SIZE)[0][0]
        return {"writes": writes, "log": log, "stored": stored, "cpu": cpu, "wall": time.time()}


def _cpu_seconds(server):
    """Return the CPU time of the server and its backends. Count again if one exits meanwhile."""
    while server.is_running():
        with suppress(psutil.NoSuchProcess):
            own = sum(server.cpu_times()[:4])
            return own + sum(sum(child.cpu_times()[:2]) for child in server.children())
    raise RuntimeError("the database server has exited")


def create_team(folder, server, runs, **scripts):
    team = Team(folder, server)
    night = Night(team)
    team.configure(phases=None, setup=[[str(team.agent_script)]])
    team.script(**scripts)
    for number in range(runs):
        (night.tasks / f"task-{number}.md").write_text(f"Task {number}. {os.urandom(1000).hex()}")
    return team, night, on_a_remote(team)


def wait_until_done(team, runs):
    done = "SELECT count(*) FROM runs WHERE state IN ('done', 'blocked')"
    while team.sql(done) != [(runs,)]:
        time.sleep(1)
    assert team.sql("SELECT DISTINCT state FROM runs") == [("done",)]


def runs_per_minute(folder, server, workers, runs, sleep):
    """Return the throughput, from when the batch is queued until its last run ends."""
    pause = f"sleep {sleep}"
    scripts = {"implement": f"{pause}; echo two > app.txt", "review": f"{pause}; {approve()}"}
    team, night, url = create_team(folder, server, runs, **scripts)
    team.configure(phases=["implement", "review"], setup=None)
    on_a_remote(team)
    try:
        for number in range(workers):
            team.host(f"worker{number}").serve("--jobs", "2")
        night.batch("--queue", "--repo", url)
        wait_until_done(team, runs)
        [span] = team.sql("SELECT max(created_at), max(updated_at) FROM runs")
    finally:
        team.reboot()
    first, last = map(datetime.fromisoformat, span)
    return runs * 60 / (last - first).total_seconds()


def print_costs(folder, server, runs=40):
    """Print the database cost of a run: two rounds, a 2 kB task and 4 kB of output per step."""
    noise = "head -c 3000 /dev/urandom | base64 -w 100"
    team, night, url = create_team(
        folder, server, runs,
        implement=f"{noise}; echo two > app.txt", gate=noise, address=f"{noise}; echo 3 > app.txt",
        review=f"{noise}; if grep -q 3 app.txt; then {approve()}; else {reject()}; fi",
        docs=f"{noise}; echo docs > README.md",
    )  # fmt: skip
    try:
        worker = team.host("worker").serve("--jobs", str(runs))
        idle = _usage_per_second(team, 30)
        meter = Meter(team)
        night.batch("--queue", "--repo", url, "--jobs", "2")
        wait_until_done(team, runs)
        each = {name: value / runs for name, value in meter.since().items()}
        [(entries,)] = team.sql("SELECT count(*) FROM journal")
        team.script(implement=f"while :; do {noise} | head -1; sleep 1; done")
        night.batch("--queue", "--repo", url)
        wait_until(lambda: team.sql("SELECT count(*) FROM tails WHERE step = 2") == [(2 * runs,)])
        live = {
            name: (value - idle[name]) / runs for name, value in _usage_per_second(team, 30).items()
        }
        assert worker.daemon.poll() is None
    finally:
        team.reboot()
    print(f"a whole run: {_describe(each)}")
    print(f"  it leaves {entries / runs:.0f} entries, and {each['stored'] / 1e3:.0f} kB in all")
    print(f"each second of a live run: {_describe(live)}")
    print(f"each second of an idle worker: {_describe(idle)}")


def _usage_per_second(team, seconds):
    meter = Meter(team)
    time.sleep(seconds)
    used = meter.since()
    return {name: value / used["wall"] for name, value in used.items()}


def _describe(used):
    log, cpu = used["log"] / 1e3, used["cpu"] * 1e3
    return f"{used['writes']:.2f} commits, {log:.2f} kB of WAL, {cpu:.1f} ms of the server's CPU"


def main():
    options = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    options.add_argument("--runs", type=int, default=24)
    options.add_argument("--sleep", type=float, default=10, help="seconds, for each of two agents")
    given, folder = options.parse_args(), Path(tempfile.mkdtemp(prefix="loopd-bench-"))
    with postgres_server.Postgres(SETTINGS) as server:
        one, four = (
            runs_per_minute(folder / str(n), server, n, given.runs, given.sleep) for n in (1, 4)
        )
        print(f"one worker: {one:.1f} runs a minute; four: {four:.1f}; ratio {four / one:.2f}")
        print_costs(folder / "costs", server)
    shutil.rmtree(folder)
    return int(four / one < 3.5)


if __name__ == "__main__":
    raise SystemExit(main())
