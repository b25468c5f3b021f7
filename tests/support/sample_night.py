"""Simulates an overnight batch at high speed, and takes screenshots of the dashboard.

`make screenshots` runs it. The daemon, git, the gate, the crash and the outage are real. The agents
are scripts, and their prices are invented.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from loopd.workspace.steps import Exit
from support import forking, past_commits, plans, sample_shop, screenshots
from support.browser import dashboard
from support.night import Night
from support.project import Project, wait_until

START = "2030-03-04T21:59:00+00:00"
PATIENCE_SECONDS = 900
# The pages that show something of their own. One of every other kind is found by its link.
PAGES = (
    "/",
    "/?status=needs_you",
    "/batches/nightly",
    "/batches/eval",
    "/integrate?run=invoice-numbers&run=stock-alerts",
    "/runs/nightly-integration",
    "/runs/fix-pagination",
    "/runs/upgrade-sqlalchemy",
    "/runs/retry-webhooks",
    "/runs/rotate-api-keys",
    "/runs/refund-partial",
    "/missing",
)


def scale_step_times():
    """Make steps report their duration by the simulated clock. It runs inside the daemon."""
    speed = float(os.environ["SPEED"])
    Exit.seconds = property(lambda exit: round(sum(exit.times) * speed))


def set_up_project(project):
    site = project.root / "site"
    entry = "[loopd.engines]\nscripted = scripted:Scripted\n"
    package = {
        "scripted.py": sample_shop.ENGINE,
        "scripted-1.dist-info/entry_points.txt": entry,
        "scripted-1.dist-info/METADATA": "Name: scripted\nVersion: 1\n",
    }
    project.write(package, site)
    agent = shutil.copy(Path(__file__).with_name("sample_agent.py"), project.root)
    for name in ("scripted", "pytest"):
        project.write(
            {f"bin/{name}": f'#!/bin/sh\nexec {sys.executable} -IS {agent} "$@"\n'}, project.root
        )
        (project.root / "bin" / name).chmod(0o755)
    project.env |= {"PYTHONPATH": str(site), "CONTROL": str(project.control)}
    project.repo = project.repo.rename(project.root / "shop")
    project.commit(sample_shop.files())
    for name, (text, _) in sample_shop.PAST.items():
        module = name.replace("-", "_")
        files = {f"shop/{module}.py": "ON = True\n", f"tests/test_{module}.py": "assert True\n"}
        past_commits.commit(project, text, files)
    project.write(
        {"scenarios.json": json.dumps(sample_shop.scenarios()), "plan.md": plans.queue(None, None)},
        project.control,
    )
    models = {"default": "large", "docs": "small", "security": "medium"}
    project.write({".loop/prompts/security.md": "Look for security flaws. {{TASK}}"})
    project.configure(
        phases=["implement", "gate", "review", "security", "address", "docs"],
        gate=["pytest -q"],
        adapters=None,
        phase={"security": {"kind": "review"}},
        engines={role: {"name": "scripted", "model": model} for role, model in models.items()},
    )


def add_tasks(night, tasks):
    for old in night.tasks.iterdir():
        old.unlink()
    for number, (name, (text, scenario)) in enumerate(tasks.items()):
        keys = {key: scenario[key] for key in ("plan", "after") if key in scenario}
        keys["priority"] = -number
        front_matter = "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items())
        (night.tasks / f"{name}.md").write_text(f"---\n{front_matter}---\n{text}\n")


@contextmanager
def fast_clock(night, speed):
    stop, began = threading.Event(), time.time()
    start = datetime.fromisoformat(START).timestamp()

    def advance():
        while not stop.wait(0.02):
            now = start + (time.time() - began) * speed
            night.set_clock(datetime.fromtimestamp(now).isoformat())

    thread = threading.Thread(target=advance, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def serve(project):
    log = project.root / "daemon.log"
    options = {"env": project.env, "cwd": project.repo, "stdout": log, "stderr": log}
    daemon = forking.Background(forking.start(["serve"], prelude=scale_step_times, **options))
    project.started.append(daemon)
    return daemon


def simulate_night(project, speed):
    """Run the night's batch to its end, and return while the morning's runs are still running."""
    night = Night(project, "2030-03-04T17:00:00+00:00")
    set_up_project(project)
    project.env["SPEED"] = "5000"  # the clock is not yet fast, so these runs take only seconds
    project.loopd("eval", "--last", len(sample_shop.PAST), "--jobs", "4", "-y")
    project.env["SPEED"] = str(speed)
    night.set_clock(START)
    add_tasks(night, sample_shop.TASKS)
    source = ("--batch", night.tasks)
    limits = ("--until", "07:00", "--budget-usd", "80", "--jobs", "4", "--integrate")
    project.loopd("schedule", "add", "nightly", "--cron", "0 22 * * 1-5", *source, *limits)
    project.loopd("schedule", "add", "dependencies", "--cron", "0 6 * * 6", *source)

    def wait_for_done(number):
        def done():
            return sum(night.states().get(name) == "done" for name in sample_shop.TASKS)

        wait_until(lambda: done() >= number, PATIENCE_SECONDS)

    daemon = serve(project)
    with fast_clock(night, speed):
        wait_for_done(2)
        daemon.send_signal(signal.SIGKILL)
        time.sleep(20 * 60 / speed)
        serve(project)
        wait_for_done(5)
        away = project.repo.rename(project.root / "unmounted")
        time.sleep(25 * 60 / speed)
        away.rename(project.repo)
        ended = "SELECT 1 FROM batches WHERE schedule = 'nightly' AND ended_at IS NOT NULL"
        wait_until(lambda: project.sql(ended), PATIENCE_SECONDS)
        add_tasks(night, sample_shop.MORNING)
        morning = shutil.copytree(night.tasks, project.root / "morning")
        project.loopd("batch", morning, "--queue", "--jobs", "4")
        project.loopd("cancel", "loyalty-points")
        wait_until(lambda: len(list(project.control.glob("staying-*"))) == 2, PATIENCE_SECONDS)
        night.wait_for(**{"invoice-numbers": "done", "stock-alerts": "done"})
    (project.root / "env.json").write_text(json.dumps(project.env))


def load_night(project, kept):
    """Give the project a copy of a kept night's home, so that it can be used again and again."""
    shutil.copytree(kept / "state", project.home, symlinks=True)
    project.env = json.loads((kept / "env.json").read_text()) | {"LOOPD_HOME": str(project.home)}
    project.repo = kept / "shop"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    option = parser.add_argument
    option("folder", type=Path, help="where the screenshots go")
    option("--keep", type=Path, metavar="DIR", help="keep the night here, or use the one that is")
    option("--page", action="append", metavar="PATH", help="take only this page; repeatable")
    option("--speed", type=float, default=200, help="of the clock; lower it on a busy machine")
    option("--stay", action="store_true", help="print the link, and serve until Ctrl-C")
    return parser.parse_args()


def main():
    args = parse_arguments()
    kept = args.keep and args.keep.resolve()
    is_simulated = kept and (kept / "env.json").exists()
    if kept and kept.exists() and not is_simulated:
        sys.exit(f"{kept} has no finished night. Give --keep a folder that does not exist yet.")
    is_temporary = is_simulated or not kept
    project = Project(Path(tempfile.mkdtemp(prefix="night-")) if is_temporary else kept)
    args.folder.mkdir(parents=True, exist_ok=True)
    try:
        if is_simulated:
            load_night(project, kept)
        else:
            simulate_night(project, args.speed)
        link = dashboard(project)
        screenshots.take(link, args.page or PAGES, args.folder, follow_links=not args.page)
        screenshots.take_timeline(link, "/batches/nightly", args.folder / "night.png")
        if args.stay:
            print(" ".join(f"{name}={value}" for name, value in project.env.items()))
            print(link, flush=True)
            signal.pause()
    finally:
        project.reboot()
    if is_temporary:
        shutil.rmtree(project.root)


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    main()
