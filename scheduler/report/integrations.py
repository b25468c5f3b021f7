"""Says in a report's headline how its integrations stand."""

from collections import Counter
from collections.abc import Sequence

from loopd.common.text import count
from loopd.queries.sections import Section
from loopd.scheduler.report.model import ReportedRun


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
    if run.pr and run.pr.state == "closed":
        return "closed"
    left_out = sum(member.status == "left_out" for member in run.members)
    return f"ready without {count(left_out, 'run')}" if left_out else "ready"
