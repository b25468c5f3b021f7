"""The options of `resume` as the fields of a form. None of them takes a path or a command."""

import shlex
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from loopd.cli.ui.forms import Form, OutdatedForm
from loopd.common.digest import file_digest
from loopd.common.errors import InputError
from loopd.config.loader import Flags
from loopd.runner.operations.overrides import Overrides
from loopd.statemachine import states
from loopd.storage.rows import RunRow


class FormField(NamedTuple):
    label: str
    parse: Callable[[str], Any] = str
    example: str = ""


LIMITS = {
    "max_rounds": FormField("Total rounds", int),
    "max_scopes": FormField("Total scopes", int),
    "budget_usd": FormField("Budget in dollars", float),
    "budget_tokens": FormField("Budget in tokens", int),
    "budget_time": FormField("Budget in time", example="2h"),
}
FIELDS = LIMITS | {
    "from": FormField("Start again from"),
    "onto": FormField("Rebase onto", example="a branch"),
    "engine": FormField("Engine", example="coder=codex"),
}


def suggested(remedy: str) -> dict[str, str]:
    """Return the fields that a stopped run needs to continue, each with a sufficient value."""
    try:
        words = shlex.split(remedy)
    except ValueError:
        return {}
    values = {flag[2:].replace("-", "_"): value for flag, value in pairwise(words)}
    return {name: values[name] for name in FIELDS if name in values}


def changed_config(row: RunRow) -> Path | None:
    """Return the file that a stopped run has read its config from, if that has changed since."""
    if row.status not in (states.BLOCKED, states.PAUSED) or row.elsewhere or not row.config_path:
        return None
    path = Path(row.config_path)
    return None if file_digest(path) in ("", row.config_digest) else path


def overrides(row: RunRow, form: Form) -> Overrides:
    config = changed_config(row)
    if config and "shown" in form and "offers_config" not in form:
        raise OutdatedForm(
            f"{config.name} has changed since the form was shown. Nothing was done. The form now "
            "offers the new config."
        )
    values = {name: _parse(name, form.text(name)) for name in FIELDS if form.text(name)}
    return Overrides(
        message=form.text("message") or None,
        from_phase=values.pop("from", None),
        onto=values.pop("onto", None),
        update="update" in form,
        allow=form.all("allow"),
        waive=form.all("waive"),
        config=config if "new_config" in form else None,
        flags=Flags.parse(**values),
        warn=form.warn,
    )


def _parse(name: str, text: str) -> Any:
    try:
        return FIELDS[name].parse(text)
    except ValueError:
        raise InputError(f"“{FIELDS[name].label}” takes a number, not {text!r}.") from None
