"""Numbers and times in few characters, alike in the terminal and on the dashboard."""

from datetime import datetime
from typing import Any

from loopd.common.text import dollars, duration
from loopd.queries.run_view import RunView
from loopd.statemachine import states
from loopd.storage import clock

UNKNOWN = "-"


def money(amount: float | None) -> str:
    return UNKNOWN if amount is None else dollars(amount)


def share(part: float | None) -> str:
    return UNKNOWN if part is None else f"{part:.0%}"


def compact(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"


def span(seconds: float) -> str:
    return duration(round(max(seconds, 0))) if seconds < 172800 else f"{seconds // 86400:.0f}d"


def since(stamp: str) -> str:
    return span((clock.now() - datetime.fromisoformat(stamp)).total_seconds())


def until(stamp: str) -> str:
    return span((datetime.fromisoformat(stamp) - clock.now()).total_seconds())


def place(run: RunView) -> str:
    """The phase, the scope and the round, as in `review 2/3 r1`."""
    if run.status == states.DONE or not run.phase:
        return ""
    parts = [run.phase]
    if run.scope and run.scope_title:
        parts.append(f"{run.scope}/{run.scopes or '…'}")
    if run.round:
        parts.append(f"r{run.round}")
    return " ".join(parts)


def engine_and_model(line: dict[str, Any]) -> str:
    return "/".join(filter(None, (line["engine"], line["model"]))) or "loopd"
