"""Formats numbers and times compactly, for both the terminal and the dashboard."""

from datetime import datetime
from typing import TYPE_CHECKING

from loopd.common.text import dollars, duration, one_line
from loopd.queries.run_view import PullView, RunView
from loopd.statemachine import states
from loopd.storage import clock

if TYPE_CHECKING:  # `status` loads this module
    from loopd.queries.stats.merges import MergeStats

UNKNOWN = "-"
STATUS_ORDER: tuple[states.RunStatus, ...] = (
    "running",
    "interrupted",
    "blocked",
    "paused",
    "waiting",
    "queued",
    "done",
    "cancelled",
)
_DAY_SECONDS = 86400
_CHECKS = {
    "none": "no checks",
    "pending": "checks pending",
    "passed": "checks passed",
    "failed": "checks failed",
}
_REVIEWS = {"approved": "approved", "changes_requested": "changes requested"}


def money(amount: float | None) -> str:
    """Format a budget. What is spent is a `Cost`, which formats itself."""
    return UNKNOWN if amount is None else dollars(amount)


def share(part: float | None) -> str:
    return UNKNOWN if part is None else f"{part:.0%}"


def merged_share(merges: "MergeStats") -> str:
    return f"{merges.merged:,} of {merges.delivered:,} ({share(merges.merged_share)})"


def compact(number: float | None) -> str:
    """Format a number with three digits and a unit, as in `1.25M`."""
    if number is None:
        return UNKNOWN
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"


def span(seconds: float) -> str:
    """Format a duration, in whole days if it is two days or more."""
    if seconds >= 2 * _DAY_SECONDS:
        return f"{seconds // _DAY_SECONDS:.0f}d"
    return duration(round(max(seconds, 0)))


def since(stamp: str) -> str:
    return span((clock.now() - datetime.fromisoformat(stamp)).total_seconds())


def until(stamp: str) -> str:
    return span((datetime.fromisoformat(stamp) - clock.now()).total_seconds())


def position(run: RunView) -> str:
    """Return the phase, the scope and the round, as in `review 2/3 r1`."""
    if run.status == states.DONE or not run.phase:
        return ""
    parts = [run.phase]
    if run.scope and run.scope_title:
        parts.append(f"{run.scope}/{run.scopes or '…'}")
    if run.round:
        parts.append(f"r{run.round}")
    return " ".join(parts)


def pull_words(pull: PullView) -> list[str]:
    """Return the pull request's state, and what the forge has said of its checks and review.

    Pending checks are left out once it has ended, since loopd will never learn their result.
    """
    is_outdated = pull.state != "open" and pull.checks == "pending"
    checks = None if is_outdated else _CHECKS.get(pull.checks or "")
    return list(filter(None, (pull.state, checks, _REVIEWS.get(pull.review or ""))))


def pull_summary(pull: PullView | None, note: str | None) -> str:
    """Return one line on a pull request, or nothing if there is none."""
    if pull is None:
        return ""
    state = f"pull request {', '.join(pull_words(pull))}"
    return one_line(f"{state}. {note}" if note else state, 400)
