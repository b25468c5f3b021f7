"""Runs inside loopd's process, records each point that a run passes, and kills loopd at one.

There is no list of points. They lie around each database write, each git command that is not known
to be read-only, each replacement of a user's file, each change on a forge and each launch or stop
of a step. A new effect is therefore covered without a change here.

Each thread numbers its own points, because threads interleave differently from run to run.
"""

import json
import os
import signal
import sqlite3
import threading
import traceback
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from functools import partialmethod
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from loopd.runner.driver.step_process import StepProcess
from loopd.storage import log_tails, raw_sql
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.workers import Registration
from loopd.workspace import steps
from loopd.workspace.forges.gitea import Gitea
from loopd.workspace.forges.program import ProgramForge
from loopd.workspace.git import Git
from support.project import wait_until

READ_ONLY = (
    "cat-file config diff diff-index diff-tree for-each-ref grep log ls-files ls-remote ls-tree "
    "pack-objects merge-base patch-id rev-list rev-parse show-index status var "
    # These only add objects, which nothing refers to yet.
    "commit-tree hash-object merge-file merge-tree mktree write-tree"
).split()
# Every step's script has this in the middle of its work. A sandboxed agent may write in $CONTROL.
BUSY = 'true > "$CONTROL/busy"; while [ -e "$CONTROL/wait" ]; do sleep 0.01; done'
# A side step also waits until loopd follows it, so that it is running at the same points each time.
HELD = BUSY + '; while [ -e "$CONTROL/hold.{}" ]; do sleep 0.01; done'
# These writes are only for display, and a timer decides when they happen, so they are no points.
TIMED_WRITES = {log_tails.save.__code__, Registration.publish.__code__}
DAEMON_THREADS = ("worker", "notifications")
# A resumed integration adds a merge step to look at its base. So that this shifts no other
# points, those of merge steps are numbered as if they had a thread of their own.
MERGING = "merging"
COUNT_MERGING = "SELECT count(*) AS n FROM runs WHERE state = 'merge'"
COUNT_STAGES = (
    "SELECT count(*) AS n FROM journal WHERE event IN ('phase_completed', 'commit_probed')"
)
MIDDLE = "in the middle of a step"


class Point(NamedTuple):
    stage: int
    """How many phases and probes the journal has as completed."""
    thread: str
    number: int
    """Its position in the stage and thread. A resume adds effects only to its first stage."""
    name: str
    in_step: bool
    """Whether a supervisor is alive."""

    @property
    def position(self):
        return self.stage, self.thread, self.number


class Tripwire:
    """A prelude for `forking.start`. With `fatal`, loopd dies at that point."""

    def __init__(self, project, fatal=None):
        self.control = project.control
        self.database = project.home / "loopd.db"
        self.url = project.env.get("LOOPD_DATABASE_URL")
        self.repo = project.repo.resolve()
        self.fatal = fatal
        self.counts = Counter()
        self.supervisors = {}
        # Lists, since an append is atomic.
        self._writes_begun, self._writes_ended = [], []
        self._known_counts = {}
        (self.control / "points").write_text("")
        (self.control / "launches").write_text("")

    def passed(self):
        """Return the points that loopd has passed, in an order that is the same in every run."""
        lines = (self.control / "points").read_text().splitlines()
        return sorted(Point(*json.loads(line)) for line in lines)

    def calls_of_steps(self):
        """Return the calls of the scripts that each launched step has made."""
        starts = list(map(int, (self.control / "launches").read_text().split()))
        return [self._calls()[start:end] for start, end in pairwise([*starts, None])]

    def release_step(self):
        for path in (self.control / "wait", *self.control.glob("hold.*")):
            path.unlink(missing_ok=True)

    def __call__(self):
        writing = Database.writing
        run_git = Git._run
        replace = os.replace

        @contextmanager
        def watched_writing(database, **options):
            timed = any(frame.f_code in TIMED_WRITES for frame, _ in traceback.walk_stack(None))
            points = nullcontext() if timed else self._around("write")
            with points, self._noting_write(), writing(database, **options) as connection:
                yield connection

        def watched_git(git, args, *rest):
            if args[0] in READ_ONLY:
                return run_git(git, args, *rest)
            with self._around(f"git {args[0]}"):
                return run_git(git, args, *rest)

        def watched_forge(forge, call_forge, method, *rest, **fields):
            with nullcontext() if method == "GET" else self._around(f"forge {method}"):
                return call_forge(forge, method, *rest, **fields)

        def watched_replace(source, target):
            if not Path(target).resolve().is_relative_to(self.repo):
                return replace(source, target)
            with self._around("file"):
                return replace(source, target)

        Database.writing = watched_writing
        Git._run = watched_git
        for kind in (ProgramForge, Gitea):
            kind._api = partialmethod(watched_forge, kind._api)
        os.replace = watched_replace
        self._watch_steps()

    def _watch_steps(self):
        launch, ask_to_stop, follow = steps.launch, steps.ask_to_stop, StepProcess.follow

        def watched_launch(folder, job, env, *rest):
            (self.control / "busy").unlink(missing_ok=True)
            (self.control / "wait").touch()
            (self.control / f"hold.{env['LOOPD_PHASE']}").touch()
            with (self.control / "launches").open("a") as launches:
                print(len(self._calls()), file=launches)
            with self._around("launch"):
                self.supervisors[folder] = launch(folder, job, env, *rest)
            wait_until((self.control / "busy").exists)
            self._pass(MIDDLE)
            (self.control / "wait").unlink()
            return self.supervisors[folder]

        def watched_stop(folder):
            with self._around("stop"):
                ask_to_stop(folder)
                if folder in self.supervisors:
                    self.supervisors[folder].wait()

        def watched_follow(process, step, *rest, **options):
            (self.control / f"hold.{step.phase}").unlink(missing_ok=True)
            return follow(process, step, *rest, **options)

        steps.launch, steps.ask_to_stop = watched_launch, watched_stop
        StepProcess.follow = watched_follow

    def _calls(self):
        path = self.control / "calls"
        return path.read_text().split() if path.exists() else []

    @contextmanager
    def _around(self, effect):
        self._pass(f"before {effect}")
        yield
        self._pass(f"after {effect}")

    @contextmanager
    def _noting_write(self):
        self._writes_begun.append(None)
        try:
            yield
        finally:
            self._writes_ended.append(None)

    def _pass(self, name):
        stage = self._count(COUNT_STAGES)
        thread = threading.current_thread().name
        if thread not in DAEMON_THREADS:
            # `run` drives in the main thread, and `resume` in a pool while the main thread waits.
            thread = MERGING if self._count(COUNT_MERGING) else "command"
        in_step = any(each.poll() is None for each in list(self.supervisors.values()))
        point = Point(stage, thread, self.counts[stage, thread], name, in_step)
        self.counts[stage, thread] += 1
        with (self.control / "points").open("a") as points:
            print(json.dumps(point), file=points)
        if self.fatal and point.position == self.fatal.position:
            os.kill(os.getpid(), signal.SIGKILL)

    def _count(self, query):
        """Return a count. It is read again if any thread may have written since the last time."""
        ended = len(self._writes_ended)
        if len(self._writes_begun) > ended:
            return self._read(query)
        if (query, ended) not in self._known_counts:
            self._known_counts[query, ended] = self._read(query)
        return self._known_counts[query, ended]

    def _read(self, query):
        if self.url:
            return sum(row["n"] for row in raw_sql.select(Home(), query))
        if not self.database.exists():
            return 0
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchone()[0]
