"""Carries out the dashboard's buttons, as `resume --queue`, `pause` and `cancel` do."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from loopd.common.errors import InputError
from loopd.config.loader import Flags
from loopd.runner.base.observer import Observer
from loopd.runner.operations import stop
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground
from loopd.storage import run_queries
from loopd.storage.database import Database

Form = Mapping[str, Sequence[str]]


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


def resume(database: Database, run_id: str, form: Form) -> None:
    texts = {name: _first_value(form, name) for name in FIELDS}
    values = {name: _parse_field(name, text) for name, text in texts.items() if text}
    changes = Overrides(
        message=_first_value(form, "message").replace("\r\n", "\n") or None,
        from_phase=values.pop("from", None),
        onto=values.pop("onto", None),
        allow=tuple(form.get("allow", ())),
        waive=tuple(form.get("waive", ())),
        flags=Flags(**values),
    )
    before = run_queries.find(database.home, run_id)
    now = "now" in form
    foreground.enqueue(database, run_id, changes, now=now, ignore_after=now)
    if run_queries.find(database.home, run_id).seq == before.seq:
        hint = " Describe the further change in the message." if before.state == "done" else ""
        raise InputError(f"this run is {before.state}, so nothing was queued.{hint}")


def pause(database: Database, run_id: str, form: Form) -> None:
    stop.stop_run(database, run_id, "pause_now" if "now" in form else "pause", Observer())


def cancel(database: Database, run_id: str, form: Form) -> None:
    stop.stop_run(database, run_id, "cancel", Observer())


BY_NAME = {action.__name__: action for action in (resume, pause, cancel)}


def _first_value(form: Form, name: str) -> str:
    return form.get(name, [""])[0].strip()


def _parse_field(name: str, text: str) -> Any:
    try:
        return FIELDS[name].parse(text)
    except ValueError:
        raise InputError(f"“{FIELDS[name].label}” takes a number, not {text!r}.") from None
