"""What the buttons do: the same as `resume --queue`, `pause` and `cancel`."""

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


class Field(NamedTuple):
    label: str
    parse: Callable[[str], Any] = str


# The options of `resume` that a stop may call for.
FIELDS = {
    "max_rounds": Field("Rounds in all", int),
    "max_scopes": Field("Scopes in all", int),
    "budget_usd": Field("Budget in dollars", float),
    "budget_tokens": Field("Budget in tokens", int),
    "budget_time": Field("Budget in time"),
    "from": Field("Start again from"),
    "onto": Field("Replay onto"),
}


def suggested(remedy: str) -> dict[str, str]:
    """The fields that the run needs in order to go on, each with a value that would do."""
    try:
        words = shlex.split(remedy)
    except ValueError:
        return {}
    given = {flag[2:].replace("-", "_"): value for flag, value in pairwise(words)}
    return {name: given[name] for name in FIELDS if name in given}


def resume(database: Database, run_id: str, form: Form) -> None:
    given = {name: _parsed(name, text) for name in FIELDS if (text := _one(form, name))}
    changes = Overrides(
        message=_one(form, "message").replace("\r\n", "\n") or None,
        from_phase=given.pop("from", None),
        onto=given.pop("onto", None),
        allow=tuple(form.get("allow", ())),
        waive=tuple(form.get("waive", ())),
        flags=Flags(**given),
    )
    before, now = run_queries.find(database.home, run_id), "now" in form
    foreground.enqueue(database, run_id, changes, now=now, alone=now)
    if run_queries.find(database.home, run_id).seq == before.seq:
        hint = " Say in the message what more it is to do." * (before.state == "done")
        raise InputError(f"this run is {before.state}, so nothing was queued.{hint}")


def pause(database: Database, run_id: str, form: Form) -> None:
    stop.stop_run(database, run_id, "pause_now" if "now" in form else "pause", Observer())


def cancel(database: Database, run_id: str, form: Form) -> None:
    stop.stop_run(database, run_id, "cancel", Observer())


BY_NAME = {action.__name__: action for action in (resume, pause, cancel)}


def _one(form: Form, name: str) -> str:
    return form.get(name, [""])[0].strip()


def _parsed(name: str, text: str) -> Any:
    try:
        return FIELDS[name].parse(text)
    except ValueError:
        raise InputError(f"“{FIELDS[name].label}” takes a number, not {text!r}.") from None
