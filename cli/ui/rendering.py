"""Renders the templates. Every value is escaped, and its secrets are masked."""

from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import PurePosixPath
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from loopd.cli.terminal import formatting, run_summary, screen
from loopd.common.text import about_tests, count, first_and_last, missing_checks, one_line, shorten
from loopd.common.urls import is_web_url
from loopd.statemachine.records import storable
from loopd.storage import clock

# A template's variables, by name.
TemplateContext = dict[str, object]


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def page_number(params: Mapping[str, str]) -> int:
    text = params.get("page", "")
    return max(int(text), 1) if text.isdecimal() and len(text) < 9 else 1


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return storable(screen.safe(value))
    return "" if value is None else value


def _sentence(text: str) -> str:
    """Capitalise the first letter. Secrets are masked first, since that would alter one."""
    safe = screen.safe(text)
    return safe[:1].upper() + safe[1:]


def _short_time(stamp: str, seconds: bool = False) -> str:
    """Format a time in the reader's zone, with a weekday or a date only if it is not today."""
    zone = clock.reader_zone.get()
    then, now = datetime.fromisoformat(stamp).astimezone(zone), clock.now().astimezone(zone)
    days = abs((then.date() - now.date()).days)
    time = f"{then:%H:%M:%S}" if seconds else f"{then:%H:%M}"
    if zone is None:
        time += f" {then:%Z}"
    if days == 0:
        return time
    return f"{then:%a} {time}" if days < 6 else f"{then:%Y-%m-%d} {time}"


def _now() -> datetime:
    return clock.now().astimezone(clock.reader_zone.get())


def _query_string(query: Mapping[str, str], **changes: object) -> str:
    merged = {key: value for key, value in {**query, **changes}.items() if value}
    return f"?{urlencode(merged, errors='replace')}"


_TEMPLATES = Environment(
    loader=PackageLoader("loopd.cli.ui"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS: dict[str, Callable[..., object]] = {
    "money": formatting.money,
    "share": formatting.share,
    "compact": formatting.compact,
    "span": formatting.span,
    "since": formatting.since,
    "until": formatting.until,
    "position": formatting.position,
    "query_string": _query_string,
    "counted": count,
    "folder": lambda repo: PurePosixPath(repo).name.removesuffix(".git"),
    "missing_checks": missing_checks,
    "about_tests": about_tests,
    "short_time": _short_time,
    "sentence": _sentence,
    "first_and_last": first_and_last,
    "one_line": one_line,
    "scope": run_summary.format_scope,
    "escalation": run_summary.format_escalation,
    "pull_words": run_summary.pull_words,
    "shorten": shorten,
    "branch_status": run_summary.format_branch_status,
}
_TEMPLATES.filters.update(_FILTERS)
_TEMPLATES.tests["web_url"] = is_web_url
_TEMPLATES.globals["now"] = _now
