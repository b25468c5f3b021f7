"""Simulates an overnight batch at 500 times the speed, and takes screenshots of the dashboard.

`make screenshots` runs it. The daemon, git, the gate and the crash are real. The agents are
scripts, and their prices are invented.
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
from datetime import datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from loopd.workspace.steps import Exit
from support import forking, plans
from support.browser import chromium, dashboard
from support.night import Night
from support.project import Project, wait_until

SPEED = 500
START = "2030-03-04T21:59:00+00:00"
ENGINE = """
import json
from datetime import timedelta
from loopd.storage import clock
from loopd.providers.engine import Command, Engine, Outcome, Usage

class Scripted(Engine):
    executable, reports = "scripted", "cost"

    def command(self, call):
        return Command([self.program(call.role), call.model])

    def outcome(self, transcript):
        last = [*transcript.stdout()][-1:]
        if not (last and last[0].startswith("{")):
            return Outcome("fault", "it was cut off")
        result = json.loads(last[0])
        if "limit" in result:
            return Outcome("limit", retry_at=clock.now() + timedelta(minutes=result["limit"]))
        usage = Usage(tokens=result["tokens"], cost_usd=result["cost"])
        return Outcome("finished", "Done.", transcript.result_file, usage)

    def describe(self, line):
        return [] if line.startswith("{") else [line]
"""
APP = '''"""Lists orders a page at a time."""

PAGE_SIZE = 50


def paginate(orders, page, size=PAGE_SIZE):
    start = page * size
    return orders[start : start + size + 1]
'''
# A task's name and text, then its scenario. `findings` has a list for each round.
TASKS = {
    "fix-pagination": (
        "The last order of each page shows again on the next. Fix it, and refuse a page below 1.",
        {
            "findings": [
                [
                    "A size of 0 is accepted, and gives empty pages for ever.",
                    "No test covers the last, partial page.",
                ],
                [],
            ]
        },
    ),
    "export-csv": ("Add a CSV export of orders, with a header row.", {"red": 1}),
    "split-billing": (
        "Move billing out of the orders module.",
        {
            "plan": True,
            "findings": [["The old import path is gone, and two jobs still use it."], []],
        },
    ),
    "retry-webhooks": (
        "Retry failed webhooks with backoff.",
        {
            "findings": [
                ["A retry can deliver twice: there is no idempotency key."],
                ["The backoff has no upper bound."],
                ["Retries are lost when the process restarts."],
            ]
        },
    ),
    "request-tracing": (
        "Log a request id with each line.",
        {"findings": [["The id is not passed on to background jobs."], []]},
    ),
    "tracing-docs": ("Document the tracing flags.", {"after": "request-tracing"}),
    "cache-prices": (
        "Cache price lookups for a minute.",
        {"findings": [["The cache key leaves out the currency."], []]},
    ),
    "rotate-api-keys": (
        "Let a customer rotate an API key.",
        {"question": "Should the old key stay valid for a grace period, or stop at once?"},
    ),
    "upgrade-sqlalchemy": ("Move to SQLAlchemy 2's query style.", {"red": 2}),
    "dark-mode-emails": ("Make the receipt emails readable in dark mode.", {}),
    "speed-up-search": (
        "Order search takes four seconds. Add the index that it needs.",
        {
            "limit": 70,
            "findings": [["The migration locks the table; build the index concurrently."], []],
        },
    ),
    "validate-vat-ids": ("Check the format of VAT ids at checkout.", {}),
    "timezone-in-reports": (
        "Show reports in the shop's time zone.",
        {"findings": [["Days around a clock change have the wrong length."], []]},
    ),
    "remove-legacy-api": ("Remove /v1, which nobody has called since May.", {}),
}
MORNING = {
    "refund-partial": ("Allow refunds of part of an order.", {"stays_in": "implement"}),
    "audit-log-filter": ("Filter the audit log by user.", {"stays_in": "review"}),
    "refund-docs": ("Document partial refunds.", {"after": "refund-partial"}),
}


def scale_step_times():
    """Make steps report their duration by the simulated clock. It runs inside the daemon."""
    Exit.seconds = property(lambda exit: round(sum(exit.times) * SPEED))


def set_up_project(project):
    site = project.root / "site"
    entry = "[loopd.engines]\nscripted = scripted:Scripted\n"
    info = {"scripted-1.dist-info/METADATA": "Name: scripted\nVersion: 1\n"}
    project.write(
        {"scripted.py": ENGINE, "scripted-1.dist-info/entry_points.txt": entry} | info, site
    )
    agent = Path(__file__).with_name("sample_agent.py")
    for name in ("scripted", "pytest"):
        project.write(
            {f"bin/{name}": f'#!/bin/sh\nexec {sys.executable} -IS {agent} "$@"\n'}, project.root
        )
        (project.root / "bin" / name).chmod(0o755)
    project.env |= {"PYTHONPATH": str(site), "CONTROL": str(project.control), "SPEED": str(SPEED)}
    project.repo = project.repo.rename(project.root / "shop")
    project.commit({"shop/orders.py": APP})
    scenarios = dict((TASKS | MORNING).values())
    project.write(
        {"scenarios.json": json.dumps(scenarios), "plan.md": plans.queue(None, None)},
        project.control,
    )


def add_tasks(night, tasks):
    for old in night.tasks.iterdir():
        old.unlink()
    for number, (name, (text, scenario)) in enumerate(tasks.items()):
        keys = {key: scenario[key] for key in ("plan", "after") if key in scenario}
        keys["priority"] = -number
        front_matter = "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items())
        (night.tasks / f"{name}.md").write_text(f"---\n{front_matter}---\n{text}\n")


def simulate_night(project):
    """Run the night's batch to its end, and return while the morning's runs are still running."""
    night = Night(project, START)
    stop_clock = threading.Event()
    set_up_project(project)
    engines = {
        "default": {"name": "scripted", "model": "large"},
        "docs": {"name": "scripted", "model": "small"},
    }
    phases = ["implement", "gate", "review", "security", "address", "docs"]
    project.write({".loop/prompts/security.md": "Look for security flaws. {{TASK}}"})
    project.configure(
        phases=phases, gate=["pytest -q"], adapters=None, phase={"security": {"kind": "review"}},
        engines=engines | {"security": {"name": "scripted", "model": "medium"}},
    )  # fmt: skip
    add_tasks(night, TASKS)
    batch_options = (
        "--batch",
        night.tasks,
        "--until",
        "07:00",
        "--budget-usd",
        "60",
        "--jobs",
        "3",
    )
    project.loopd("schedule", "add", "nightly", "--cron", "0 22 * * 1-5", *batch_options)
    project.loopd("schedule", "add", "dependencies", "--cron", "0 6 * * 6", *batch_options[:2])

    def advance_clock():
        began = time.time()
        start = datetime.fromisoformat(START).timestamp()
        while not stop_clock.wait(0.02):
            night.set_clock(
                datetime.fromtimestamp(start + (time.time() - began) * SPEED).isoformat()
            )

    def serve():
        log = project.root / "daemon.log"
        options = {"env": project.env, "cwd": project.repo, "stdout": log, "stderr": log}
        project.started.append(
            forking.Background(forking.start(["serve"], prelude=scale_step_times, **options))
        )

    serve()
    clock = threading.Thread(target=advance_clock, daemon=True)
    clock.start()
    wait_until(lambda: list(night.states().values()).count("done") >= 2, 120)
    project.started[-1].send_signal(signal.SIGKILL)
    serve()
    wait_until(lambda: project.sql("SELECT 1 FROM batches WHERE ended_at IS NOT NULL"), 240)
    add_tasks(night, MORNING)
    project.loopd("batch", night.tasks.rename(project.root / "morning"), "--queue")
    wait_until(lambda: len(list(project.control.glob("staying-*"))) == 2, 120)
    time.sleep(0.5)
    stop_clock.set()
    clock.join()


def take_screenshots(project, folder):
    link, pages = dashboard(project), ("", "batches/nightly", "stats")
    pages += tuple(
        f"runs/{name}" for name in ("fix-pagination", "retry-webhooks", "refund-partial")
    )
    with sync_playwright() as playwright, chromium(playwright) as browser:
        for theme, width in (("light", 1280), ("dark", 1280), ("light", 390)):
            page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=theme)
            page.goto(link)
            for path in pages:
                page.goto(link.partition("?")[0] + path)
                name = path.rpartition("/")[2] or "overview"
                page.screenshot(path=folder / f"{name}-{theme}-{width}.png", full_page=True)


def main():
    options = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    options.add_argument("folder", type=Path, help="where the screenshots go")
    options.add_argument("--stay", action="store_true", help="keep everything running until Ctrl-C")
    args = options.parse_args()
    project = Project(Path(tempfile.mkdtemp(prefix="night-")))
    args.folder.mkdir(parents=True, exist_ok=True)
    try:
        simulate_night(project)
        take_screenshots(project, args.folder)
        if args.stay:
            print(" ".join(f"{name}={value}" for name, value in project.env.items()), flush=True)
            signal.pause()
    finally:
        project.reboot()
    shutil.rmtree(project.root)


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    main()
