"""The integrations with which a report begins, and what they say of its other runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from loopd.common.text import count
from loopd.queries import run_view
from loopd.queries.run_view import MemberView, Section
from loopd.scheduler.report_model import Membership, ReportedRun
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


def find(home: Home, rows: Sequence[RunRow]) -> list[RunRow]:
    """Return the integrations among the rows, and the newest one of each other row, newest first.

    A cancelled one does not count, since it lands nothing.
    """
    if not rows:
        return []
    reported = {row.id for row in rows}
    unplaced = set(reported)
    found = []
    for row in reversed(run_queries.integrations(home, since=rows[0].created_at)):
        if row.status != states.CANCELLED and (row.id in reported or unplaced & {*row.member_ids}):
            found.append(row)
            unplaced -= {*row.member_ids}
    return found


def with_memberships(runs: list[ReportedRun], integrations: Sequence[RunRow]) -> list[ReportedRun]:
    """Return each run with its place in the newest integration that has it."""
    places = {
        member.id: (row, member)
        for row in reversed(integrations)
        for member in run_view.members_of(row)
    }
    return [_placed(run, *places[run.id]) if run.id in places else run for run in runs]


def _placed(run: ReportedRun, integration: RunRow, member: MemberView) -> ReportedRun:
    """Return the run with its place in the integration, as far as that still holds."""
    place = Membership(integration.id, integration.name, member.status, member.reason, member.next)
    has_changed = (
        member.head != run.head if member.head else run.updated_at > integration.updated_at
    )
    is_settled = member.status == "left_out" or integration.status == states.DONE
    if is_settled and has_changed and run.status == states.DONE:
        resume = f"loopd resume {integration.id}"
        place = replace(place, status="left_out", reason="it has changed since", next=resume)
    return replace(run, integration=place)


def headline(integrations: Sequence[ReportedRun], sections: Sequence[Section]) -> str:
    """Return how the integrations stand, given the section of each."""
    counts = Counter(map(_outcome, integrations, sections))
    parts = []
    for outcome, number in counts.items():
        subject = "integration" if len(integrations) == 1 else count(number, "integration")
        verb = "need you" if outcome == "needs you" and number > 1 else outcome
        parts.append(f"{subject} {verb}")
    return ", ".join(parts)


def _outcome(run: ReportedRun, section: Section) -> str:
    if section != "done":
        return section.replace("_", " ")
    if run.is_merged:
        return "merged"
    left_out = sum(member.status == "left_out" for member in run.members)
    return f"ready without {count(left_out, 'run')}" if left_out else "ready"
