"""Pauses and cancels a run, whether it has an owner or not."""

import time
from collections.abc import Collection
from contextlib import suppress

from loopd.common.errors import DatabaseUnavailable, LoopdError, OwnedError
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import Driver
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.operations.resume import record_without_driving
from loopd.statemachine import states
from loopd.statemachine.events import RunCancelled, RunPaused
from loopd.storage import reserve, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal, user
from loopd.storage.stop_requests import StopRequest

# How long `pause --now` and `cancel` wait for the run's owner to stop it.
OWNER_TIMEOUT_SECONDS = 15


def stop_run(
    database: Database, run_id: str, kind: stop_requests.StopKind, observer: Observer
) -> None:
    """Leave a request for the owner. If there is none, become the owner and carry it out."""
    request = StopRequest(kind, user())
    reserve.make_room(database.home, to_stop=True)
    row = run_queries.find(database.home, run_id)
    state = row.state
    if kind != "cancel" and state == states.BLOCKED and row.reason == "login" and row.managed:
        request_stop(database, [run_id], request)  # for the worker that would resume it
    if state in states.ENDED or (kind != "cancel" and state in (states.PAUSED, states.BLOCKED)):
        return
    is_stored = request_stop(database, [run_id], request)
    if is_stored:
        with suppress(DatabaseUnavailable, OSError):  # the request stays pending
            carry_out(database, run_id, request, observer)


def request_stop(database: Database, run_ids: Collection[str], request: StopRequest) -> bool:
    """Leave a request for each run, and return whether the database has taken them.

    If it has not, they stay pending in the home, which is enough for runs on this host.
    """
    home = database.home
    is_left = stop_requests.leave(home, run_ids, request)
    if request.urgent and is_left:
        _stop_steps(database, run_ids)
    try:
        stop_requests.add(database, run_ids, request)
    except DatabaseUnavailable:
        if home.shared or not is_left:
            raise
        return False
    if request.urgent and not is_left:
        _stop_steps(database, run_ids)
    return True


def _stop_steps(database: Database, run_ids: Collection[str]) -> None:
    """Stop the steps at once, even if an owner is suspended or a journal is damaged."""
    for run_id in run_ids:
        StepProcess(database.home, run_id).ask_to_stop()


def carry_out(database: Database, run_id: str, request: StopRequest, observer: Observer) -> None:
    """Stop the run for a stored request, unless it has an owner that will do so."""
    deadline = time.monotonic() + OWNER_TIMEOUT_SECONDS
    while True:
        try:
            journal = Journal.claim(database, run_id, seconds=0.3)
            break
        except OwnedError:
            if not request.urgent or time.monotonic() > deadline:
                return
    with journal:
        if journal.run.host != database.home.host:
            _stop_on_other_host(journal, request, observer)
            return
        # With no owner, nobody would be there to pause the run after its step.
        observer.request = request if request.urgent else request._replace(kind="pause_now")
        try:
            Driver(journal, observer).drive()
        except LoopdError:
            if (
                request.kind != "cancel"
                or journal.run.stop.reason != "fault"
                or journal.run.open_steps
            ):
                raise
            # An error that prevents driving the run must not prevent cancelling it.
            record_without_driving(journal, RunCancelled(), observer, request.actor)


def _stop_on_other_host(journal: Journal, request: StopRequest, observer: Observer) -> None:
    """Journal the stop. If a step is still running on that host, its next daemon ends the step."""
    state = journal.run.state
    if request.kind == "cancel" and state not in states.ENDED:
        record_without_driving(journal, RunCancelled(), observer, request.actor)
    elif state not in (*states.ENDED, states.PAUSED, states.BLOCKED):
        record_without_driving(journal, RunPaused(), observer, request.actor)
