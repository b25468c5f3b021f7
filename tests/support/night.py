"""A project with a settable clock and a folder of tasks, each of which scripts its own coder."""

import json
import os
import shutil
import time
from collections import Counter
from datetime import datetime

from support.project import toml, wait_until

# A task's lines that start with "$ " are what its coder does. Without any, it adds one file.
CODER = """
echo "start $LOOPD_RUN_ID $LOOPD_PHASE $LOOPD_SLOT" >> "$CONTROL/log"
echo work >> "$LOOPD_RUN_ID.txt"
eval "$(sed -n 's/^\\$ //p' "$LOOPD_RUN_DIR/task.md")"
echo "end $LOOPD_RUN_ID $LOOPD_PHASE" >> "$CONTROL/log"
"""
NOTIFIER = ["/bin/sh", "-c", '{ echo "== $LOOPD_EVENT"; cat; } >> "$0"']


def wait_for_release(name):
    """Return a command that waits until the test calls `release(name)`."""
    return f"touch $CONTROL/in-{name}; until [ -e $CONTROL/go-{name} ]; do sleep 0.05; done"


def limit_once(name, until):
    """Return a command that reports a usage limit the first time that it runs."""
    report = f"echo '{json.dumps({'retry_at': until})}' > $LOOPD_RESULT_FILE"
    return f"if mkdir $CONTROL/limit-{name}; then {report}; exit 75; fi"


class Night:
    def __init__(self, project, now="2030-03-04T22:00:00+00:00"):
        self.project = project
        self.tasks = project.root / "tasks"
        self.tasks.mkdir()
        project.env |= {"LOOPD_CLOCK": str(project.root / "clock"), "TZ": "UTC"}
        self.set_clock(now)
        project.configure(phases=["implement"])
        project.script(implement=CODER, address=CODER)

    def set_clock(self, now):
        draft = self.project.root / "clock.new"
        draft.write_text(str(datetime.fromisoformat(now).timestamp() - time.time()))
        draft.replace(self.project.root / "clock")

    def task(self, name, /, *commands, **keys):
        front = "".join(f"{key}: {toml(value)}\n" for key, value in keys.items())
        body = "".join(f"$ {command}\n" for command in commands)
        text = f"Do {name}.\n{body}"
        if keys:
            text = f"---\n{front}---\n{text}"
        (self.tasks / f"{name}.md").write_text(text)

    def second_repo(self, name):
        return str(shutil.copytree(self.project.repo, self.project.root / name))

    def batch(self, *args, code=0):
        if code != 2 and "--dry-run" not in args:  # those must leave no home
            self.project.with_database()
        found = self.project.loopd("batch", self.tasks, "--json", *args, code=code).json
        return {run["name"]: run for run in found}

    def serve(self, *args):
        return self.project.loopd("serve", "--until-idle", *args).out

    def daemon(self, *args):
        process = self.project.fork("serve", *args)
        wait_until(lambda: "serving" in process.log.read_text() or process.poll() is not None)
        return process

    def runs(self):
        """Return the newest run of each name."""
        found = self.project.loopd("status", "--all", "--json").json
        return {run["name"]: run for run in reversed(found)}

    def states(self):
        return dict(self.project.sql("SELECT name, state FROM runs ORDER BY created_at"))

    def wait_for(self, **states):
        wait_until(lambda: states.items() <= self.states().items())

    def wait_until_in(self, *names):
        """Wait until a coder is in `wait_for_release(name)`, for each of the names."""
        wait_until(lambda: all((self.project.control / f"in-{name}").exists() for name in names))

    def release(self, *names):
        for name in names:
            (self.project.control / f"go-{name}").touch()

    def log(self):
        """Return what the coders did, as (start or end, the run's name, phase, slot)."""
        names = dict(self.project.sql("SELECT id, name FROM runs"))
        path = self.project.control / "log"
        lines = map(str.split, path.read_text().splitlines() if path.exists() else [])
        return [(what, names[run_id], *rest) for what, run_id, *rest in lines]

    def started(self):
        return [name for what, name, *_ in self.log() if what == "start"]

    def finished(self):
        return Counter((name, phase) for what, name, phase, *_ in self.log() if what == "end")

    def notify(self, *others):
        inbox = os.fspath(self.project.root / "inbox")
        self.project.configure(notify=[*others, {"command": [*NOTIFIER, inbox]}])

    def inbox(self):
        path = self.project.root / "inbox"
        return path.read_text().split("== ")[1:] if path.exists() else []
