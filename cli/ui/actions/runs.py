"""Carries out the dashboard's buttons, as `resume --queue`, `pause` and `cancel` do."""

import shlex
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from loopd.cli.ui.forms import Form, Outcome
from loopd.cli.ui.routing import action_route
from loopd.common.errors import InputError
from loopd.config.loader import Flags
from loopd.runner.base.observer import Observer
from loopd.runner.operations import stop
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground
from loopd.storage import run_queries
from loopd.storage.database import Database


class FormField(NamedTuple):
    label: str
    parse: Callable[[str], Any] = str


# The options of `resume` that a stopped run may need.
FIELDS = {
    "max_rounds": FormField("Total rounds", int),
    "max_scopes": FormField("Total scopes", int),
    "budget_usd": FormField("Budget in dollars", float),
    "budget_tokens": FormField("Budget in tokens", int),
    "budget_time": FormField("Budget in time"),
    "from": FormField("Start again from"),
    "onto": FormField("Rebase onto"),
}


def suggested_fields(remedy: str) -> dict[str, str]:
    """Return the fields that a stopped run needs to continue, each with a sufficient value."""
    try:
        words = shlex.split(remedy)
    except ValueError:
        return {}
    values = {flag[2:].replace("-", "_"): value for flag, value in pairwise(words)}
    return {name: values[name] for name in FIELDS if name in values}


def resume(database: Database, form: Form) -> Outcome:
    run_id = run_queries.find(database.home, form.params["run"]).id
    texts = {name: form.text(name) for name in FIELDS}
    values = {name: _parse_field(name, text) for name, text in texts.items() if text}
    changes = Overrides(
        message=form.text("message") or None,
        from_phase=values.pop("from", None),
        onto=values.pop("onto", None),
        allow=form.all("allow"),
        waive=form.all("waive"),
        flags=Flags(**values),
    )
    before = run_queries.find(database.home, run_id)
    now = "now" in form
    foreground.enqueue(database, run_id, changes, now=now, ignore_after=now)
    if run_queries.find(database.home, run_id).seq == before.seq:
        hint = " Describe the further change in the message." if before.state == "done" else ""
        raise InputError(f"this run is {before.state}, so nothing was queued.{hint}")
    return Outcome("The run is queued.", runs=(run_id,))


def pause(database: Database, form: Form) -> Outcome:
    run_id = run_queries.find(database.home, form.params["run"]).id
    stop.stop_run(database, run_id, "pause_now" if "now" in form else "pause", Observer())
    return Outcome("The run pauses.", runs=(run_id,))


def cancel(database: Database, form: Form) -> Outcome:
    run_id = run_queries.find(database.home, form.params["run"]).id
    stop.stop_run(database, run_id, "cancel", Observer())
    return Outcome("The run is cancelled.", runs=(run_id,))


def _parse_field(name: str, text: str) -> Any:
    try:
        return FIELDS[name].parse(text)
    except ValueError:
        raise InputError(f"“{FIELDS[name].label}” takes a number, not {text!r}.") from None


ROUTES = [
    action_route(f"/runs/{{run}}/{action.__name__}", action, page="/runs/{run}")
    for action in (resume, pause, cancel)
]
