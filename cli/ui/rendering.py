"""Fills the templates. Every value is escaped, with its secrets masked."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from loopd.cli.terminal import formatting, run_summary, screen
from loopd.common.text import count, missing_checks, one_line, shorten
from loopd.statemachine.records import storable
from loopd.storage import clock

# A template's variables, by name.
TemplateContext = dict[str, object]


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def page_number(asked: Mapping[str, str]) -> int:
    text = asked.get("page", "")
    return max(int(text), 1) if text.isdecimal() and len(text) < 9 else 1


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return storable(screen.safe(value))
    return "" if value is None else value


def _moment(stamp: str, seconds: bool = False) -> str:
    """As short as is clear today."""
    then, now = datetime.fromisoformat(stamp).astimezone(), clock.now().astimezone()
    days = abs((then.date() - now.date()).days)
    day = "" if days == 0 else "%a " if days < 6 else "%Y-%m-%d "
    return f"{then:{day}%H:%M{':%S' * seconds}}"


def _address(query: Mapping[str, str], **changes: object) -> str:
    given = {key: value for key, value in {**query, **changes}.items() if value}
    return f"?{urlencode(given, errors='replace')}"


_TEMPLATES = Environment(
    loader=PackageLoader("loopd.cli.ui"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS: dict[str, Any] = {
    **{
        name: getattr(formatting, name)
        for name in "money share compact span since until position".split()
    },
    "address": _address,
    "counted": count,
    "folder": lambda repo: PurePosixPath(repo).name.removesuffix(".git"),
    "missing_checks": missing_checks,
    "moment": _moment,
    "one_line": one_line,
    "scope": run_summary.format_scope,
    "shorten": shorten,
    "standing": run_summary.format_branch_status,
}
_TEMPLATES.filters.update(_FILTERS)
