"""Drives a run in a process of its own, which outlives the caller and its terminal.

The new process creates or claims the run itself, so the run never changes hands. Until then the
caller waits, and gets its warnings and errors. Later ones go to `detached.log`.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, BinaryIO, Literal

from loopd.common.errors import InputError, LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.runner.base.observer import Observer
from loopd.runner.operations import issue_sync
from loopd.runner.operations.drafts import RunDraft
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground, retries
from loopd.scheduler.daemon import Daemon
from loopd.scheduler.dispatcher import DEFAULT_JOBS
from loopd.scheduler.errors import report_error
from loopd.scheduler.notifications import delivery
from loopd.statemachine.events import Entry, RunCreated, RunResumed
from loopd.statemachine.run import Run
from loopd.statemachine.table import InvalidTransition
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user
from loopd.storage.stop_requests import StopRequest

logger = get_logger(__name__)

# After the fork it is nobody's child, so the caller need not reap it, and a program that ends the
# caller's process tree does not find it.
_PROGRAM = f"import os\nif not os.fork():\n from {__name__} import main\n main()"
_Reply = Literal["warning", "error", "ready"]


class Caller(Observer):
    """The process that waits for the detached one, as that one sees it."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self.run_id: str | None = None
        self.is_waiting = True

    def release(self, result: object = None) -> None:
        """Let the caller return with this result. The work goes on."""
        self._reply("ready", result)

    def warn(self, text: str) -> None:
        is_sent = self._reply("warning", text)
        if not is_sent:
            self.note(text)

    def fail(self, error: LoopdError) -> bool:
        """Raise the error in the caller, and return whether that was still there."""
        return self._reply("error", (error.exit_code, str(error)))

    def note(self, text: str) -> None:
        logger.warning("%s", f"run {self.run_id}: {text}" if self.run_id else text)

    def entry(self, entry: Entry, run: Run) -> None:
        if self.is_waiting and isinstance(entry.event, RunResumed):
            self.run_id = run.id
            self.release()

    def _reply(self, kind: _Reply, value: object) -> bool:
        if not self.is_waiting:
            return False
        self.is_waiting = kind == "warning"
        try:
            self._pipe.write(pickle.dumps((kind, value)))
        except BrokenPipeError:
            return False
        return True


Job = Callable[[Database, Caller], None]


def start(draft: RunDraft, *, wait: bool = True) -> RunCreated:
    """Create a run and have it driven. Return its first event, as soon as it exists."""
    created: RunCreated = launch(draft.home, partial(_start, replace(draft), wait=wait))
    return created


def resume(
    home: Home, run_id: str, changes: Overrides, *, wait: bool = True, now: bool = False
) -> None:
    """Have a run resumed. Return as soon as that is journaled, or there proves to be no need."""
    unattended = replace(changes, interactive=False, warn=logger.warning)
    launch(home, partial(_resume, run_id, unattended, wait=wait, now=now), changes.warn)


def run_batch(home: Home, batch: str, lock: BinaryIO, *, wait: bool) -> None:
    """Have a batch's queued runs driven. The process inherits the lock that keeps daemons away."""
    launch(home, partial(_run_batch, batch, wait=wait), inherit=[lock.fileno()])


def launch(
    home: Home, job: Job, warn: Callable[[str], None] = logger.warning, inherit: Sequence[int] = ()
) -> Any:
    """Call the job in a new process, and return what it gives to `Caller.release`.

    The job is pickled, and so keeps its secrets out of files and command lines.
    """
    home.create()
    with home.detached_log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=inherit,
            start_new_session=True,
        )
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError, EOFError), process:
        with process.stdin:
            pickle.dump((home, job), process.stdin)
        while True:
            kind, value = pickle.load(process.stdout)
            if kind == "ready":
                return value
            if kind == "error":
                raise _error(*value)
            warn(value)
    raise LoopdError(
        f"the detached process ended before it had begun. See {home.detached_log} for the cause, "
        "and `loopd status` for a run to resume."
    )


def main() -> None:
    """Carry out the job that `launch` sends."""
    caller = Caller(os.fdopen(os.dup(1), "wb", buffering=0))
    os.dup2(2, 1)
    logging.basicConfig(format="%(asctime)s, process %(process)d: %(message)s")
    home, job = pickle.load(sys.stdin.buffer)

    def pause(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        caller.request = StopRequest("pause_now", user())

    signal.signal(signal.SIGTERM, pause)
    try:
        with closing(Database(home)) as database:
            _carry_out(job, database, caller)
    except Exception as error:
        _report(error, home, caller)


def _carry_out(job: Job, database: Database, caller: Caller) -> None:
    try:
        job(database, caller)
    except Exception as error:
        message = _report(error, database.home, caller)
        if caller.run_id and not isinstance(error, OwnedError):
            # Nobody is watching, so `status` and a notification have to tell of it.
            with suppress(LoopdError, InvalidTransition):
                retries.block(database, caller.run_id, message, Observer())
    caller.release()
    if caller.run_id:
        delivery.deliver(database, caller.warn)
        issue_sync.update_comments(database.home, [caller.run_id], caller.warn)


def _report(error: Exception, home: Home, caller: Caller) -> str:
    """Tell the caller of an error, or else the log, and return its message."""
    message = report_error(error, home)
    is_sent = caller.fail(error if isinstance(error, LoopdError) else LoopdError(message))
    if not is_sent:
        caller.note(message)
    return message


def _error(exit_code: int, message: str) -> LoopdError:
    """Rebuild an error of the other process. Not every subclass survives being pickled."""
    kinds = {kind.exit_code: kind for kind in (InputError, OwnedError)}
    error = kinds.get(exit_code, LoopdError)(message)
    error.exit_code = exit_code
    return error


def _start(draft: RunDraft, database: Database, caller: Caller, *, wait: bool) -> None:
    journal = draft.create(database)
    caller.run_id = journal.run.id
    caller.release(journal.run.created)
    foreground.start(journal, caller, wait=wait)


def _resume(
    run_id: str, changes: Overrides, database: Database, caller: Caller, *, wait: bool, now: bool
) -> None:
    changes = replace(changes, warn=caller.warn)
    foreground.resume(database, run_id, changes, caller, wait=wait, now=now)


def _run_batch(batch: str, database: Database, caller: Caller, *, wait: bool) -> None:
    jobs = run_queries.find_batch(database.home, batch).jobs or DEFAULT_JOBS
    daemon = Daemon(database, caller, jobs, batch)

    def pause_if_asked() -> None:
        if caller.request:
            daemon.request_shutdown("stop")

    caller.release()
    daemon.run_batch(wait=wait, each_tick=pause_if_asked)
