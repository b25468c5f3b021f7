"""Carries out the buttons of a run: `resume --queue`, `tell`, `pause` and `cancel`."""

from loopd.cli.ui.actions import resume_options
from loopd.cli.ui.forms import Confirmation, Form
from loopd.cli.ui.routing import action_route
from loopd.common.errors import InputError
from loopd.runner.base.observer import Observer
from loopd.runner.operations import stop
from loopd.runner.operations.overrides import Overrides
from loopd.runner.operations.resume import next_block
from loopd.scheduler import foreground, telling
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.rows import RunRow
from loopd.storage.stop_requests import StopKind


def resume(database: Database, form: Form) -> Confirmation:
    row = _run_of(database, form)
    form.require_unchanged(row)
    changes = resume_options.overrides(row, form)
    if "decide" in form and changes.message:
        raise InputError("you have typed an answer. Send it, or clear it to let the agent decide.")
    if row.state == states.BLOCKED and "decide" not in form:
        _require_unblocked(database, row, changes)
    _enqueue(database, row, changes, form)
    if "decide" in form:
        return Confirmation("The run was queued, and its agent will decide.", runs=(row.id,))
    given = {"your message": changes.message, "the changed config": changes.config}
    extras = " and ".join(name for name, value in given.items() if value)
    return Confirmation(
        f"The run was queued{f', with {extras}' if extras else ''}.", runs=(row.id,)
    )


def update(database: Database, form: Form) -> Confirmation:
    row = _run_of(database, form)
    form.require_unchanged(row)
    _enqueue(database, row, Overrides(update=True, warn=form.warn), form)
    return Confirmation(
        "The run was queued, to merge its base and be checked again.", runs=(row.id,)
    )


def tell(database: Database, form: Form) -> Confirmation:
    row = _run_of(database, form)
    form.require_not_ended_since(row)
    if telling.tell(database, row.id, form.text("message"), form.warn):
        return Confirmation("The run was reopened with your message.", runs=(row.id,))
    if row.status == states.RUNNING:
        return Confirmation("Your message was sent. A coder at work gets it, or else the next one.")
    return Confirmation("Your message was stored. The run keeps it until it goes on.")


def pause(database: Database, form: Form) -> Confirmation:
    row = _stop(database, form, "pause_now" if "now" in form else "pause")
    if row.state == states.PAUSED:
        return Confirmation("The run was paused.", runs=(row.id,))
    if row.state in (states.BLOCKED, *states.ENDED):
        return Confirmation(f"The run had stopped already: it was {row.state}.")
    return Confirmation("The run was asked to pause, and starts no further step.", runs=(row.id,))


def cancel(database: Database, form: Form) -> Confirmation:
    row = _stop(database, form, "cancel")
    if row.state == states.DONE:
        raise InputError("this run is done, so there is nothing to cancel.")
    if row.state == states.CANCELLED:
        return Confirmation("The run was cancelled.", runs=(row.id,))
    return Confirmation("The run was asked to end, and starts no further step.", runs=(row.id,))


def _run_of(database: Database, form: Form) -> RunRow:
    return run_queries.find(database.home, form.params["run"])


def _stop(database: Database, form: Form, kind: StopKind) -> RunRow:
    row = _run_of(database, form)
    form.require_not_ended_since(row)
    stop.stop_run(database, row.id, kind, Observer())
    return run_queries.find(database.home, row.id)


def _require_unblocked(database: Database, row: RunRow, changes: Overrides) -> None:
    """Raise if a blocked run's question is not answered, or its limit is not raised."""
    block = next_block(database, row.id, changes)
    if block and block.reason == "needs_input":
        raise InputError("the answer is empty. Type one, or press “Let the agent decide”.")
    if block and resume_options.suggested(block.remedy).keys() & resume_options.LIMITS:
        raise InputError(f"the run would stop again at once, so raise its limit: {block.detail}")


def _enqueue(database: Database, row: RunRow, changes: Overrides, form: Form) -> None:
    now = "now" in form
    foreground.enqueue(database, row.id, changes, now=now, ignore_after=now)
    after = run_queries.find(database.home, row.id)
    if after.seq == row.seq:
        raise InputError(" ".join([_why_not_queued(row), *form.warnings]))
    for warning in foreground.lifted_limits([after]):
        form.warn(warning)


def _why_not_queued(row: RunRow) -> str:
    if row.state != states.DONE:
        return f"this run is {row.state}, so nothing was queued."
    if row.members:
        return "neither the base nor a member has anything new, so nothing was queued."
    return "this run is done and has nothing new to work on, so nothing was queued."


ROUTES = [
    action_route(f"/runs/{{run}}/{action.__name__}", action, page="/runs/{run}")
    for action in (resume, update, tell, pause, cancel)
]
