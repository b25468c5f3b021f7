"""Runs inside loopd's process: notes each point that a run passes, and dies at one.

The points are not listed. They lie around each database write, each git command that is not known
to only read, each file of the user's that is replaced, each change on a forge and each launch of a
step, so a new effect is covered by itself.
"""

import json
import os
import signal
import sqlite3
import traceback
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from loopd.storage import log_tails, raw_sql
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.workers import Registration
from loopd.workspace import steps
from loopd.workspace.forges import Forge
from loopd.workspace.git import Git
from support.project import wait_until

READ_ONLY = (
    "config diff diff-index diff-tree for-each-ref log ls-files ls-remote "
    "merge-base patch-id rev-list rev-parse status var "
    # These only add objects, which nothing refers to yet.
    "commit-tree merge-tree mktree write-tree"
).split()
# Every step's script has this in the middle of its work. A sandboxed agent may write in $CONTROL.
BUSY = 'touch "$CONTROL/busy"; while [ -e "$CONTROL/hold" ]; do sleep 0.01; done'
# These only inform others, and come when a timer says, so a kill could not be aimed at them.
BY_THE_CLOCK = {log_tails.save.__code__, Registration.show.__code__}
MIDDLE = "in the middle of a step"


class Point(NamedTuple):
    stage: int
    """How many phases the journal has as completed."""
    number: int
    """Its place in the stage. A resume adds effects only to the stage in which it begins."""
    name: str
    in_step: bool
    """Whether a supervisor lives."""


class Tripwire:
    def __init__(self, project, fatal=None):
        self.control, self.database = project.control, project.home / "loopd.db"
        self.repo, self.url = project.repo.resolve(), project.env.get("LOOPD_DATABASE_URL")
        self.stage = None
        self.fatal, self.counts, self.supervisor = fatal, Counter(), None
        (self.control / "points").write_text("")

    def passed(self):
        lines = (self.control / "points").read_text().splitlines()
        return [Point(*json.loads(line)) for line in lines]

    def let_go(self):
        (self.control / "hold").unlink(missing_ok=True)

    def __call__(self):
        writing, run_git, launch, replace = Database.writing, Git._run, steps.launch, os.replace

        @contextmanager
        def watched_writing(database, **how):
            if any(frame.f_code in BY_THE_CLOCK for frame, _ in traceback.walk_stack(None)):
                with writing(database, **how) as connection:
                    yield connection
                return
            with self._around("write"):
                with writing(database, **how) as connection:
                    yield connection
                self.stage = None

        def watched_git(git, args, *rest):
            if args[0] in READ_ONLY:
                return run_git(git, args, *rest)
            with self._around(f"git {args[0]}"):
                return run_git(git, args, *rest)

        def watched_forge(forge, method, *rest, **fields):
            with nullcontext() if method == "GET" else self._around(f"forge {method}"):
                return ask_forge(forge, method, *rest, **fields)

        def watched_replace(source, target):
            if not Path(target).resolve().is_relative_to(self.repo):
                return replace(source, target)
            with self._around("file"):
                return replace(source, target)

        def watched_launch(*args):
            (self.control / "busy").unlink(missing_ok=True)
            (self.control / "hold").touch()
            with self._around("launch"):
                self.supervisor = launch(*args)
            wait_until((self.control / "busy").exists)
            self._pass(MIDDLE)
            self.let_go()
            return self.supervisor

        Database.writing, Git._run, steps.launch = watched_writing, watched_git, watched_launch
        ask_forge, Forge._api, os.replace = Forge._api, watched_forge, watched_replace

    @contextmanager
    def _around(self, effect):
        self._pass(f"before {effect}")
        yield
        self._pass(f"after {effect}")

    def _pass(self, name):
        stage = self.stage = self._stage() if self.stage is None else self.stage
        in_step = self.supervisor is not None and self.supervisor.poll() is None
        point = Point(stage, self.counts[stage], name, in_step)
        self.counts[stage] += 1
        with (self.control / "points").open("a") as points:
            print(json.dumps(point), file=points)
        if self.fatal and (stage, point.number) == (self.fatal.stage, self.fatal.number):
            os.kill(os.getpid(), signal.SIGKILL)

    def _stage(self):
        completed = "SELECT count(*) AS n FROM journal WHERE event = 'phase_completed'"
        if self.url:
            return sum(row["n"] for row in raw_sql.select(Home(), completed))
        if not self.database.exists():
            return 0
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(completed).fetchone()[0]
