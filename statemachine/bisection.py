"""Finds the first merge that makes an integration's branch red, from the results so far."""

from typing import NamedTuple

from loopd.statemachine.events.merges import CulpritFound
from loopd.statemachine.integration import Repair
from loopd.statemachine.run import Run


class Point(NamedTuple):
    """A commit of the branch that can be checked: its start, or the end of a member's part."""

    commit: str
    tree: str
    member: str | None = None


def next_move(run: Run) -> Point | CulpritFound:
    """Return the commit to check next, or what to repair once that is known. The tip is red.

    Only the culprit, which may be the base, is checked twice. If it is green then, the search
    continues after it.
    """
    integration, points = run.progress.integration, _points(run)
    assert integration is not None
    tip = len(points) - 1
    low = max((n for n in range(tip) if points[n].tree in integration.green), default=None)
    if low is None:
        if tip and points[0].tree not in integration.confirmed:
            return points[0]
        on_base = points[0].commit == run.created.base
        return CulpritFound(repair=Repair(tree=points[tip].tree, base_is_red=on_base))
    high = next((n for n in range(low + 1, tip) if points[n].tree in integration.red), tip)
    if high > low + 1:
        return points[(low + high) // 2]
    culprit = points[high]
    if high < tip and culprit.tree not in integration.confirmed:
        return culprit
    rewind_to = culprit.commit if high < tip else None
    return CulpritFound(
        repair=Repair(tree=culprit.tree, member=culprit.member, rewind_to=rewind_to),
        name=integration.member(culprit.member).name if culprit.member else "",
    )


def _points(run: Run) -> list[Point]:
    """Return the points from the last commit that has to stay, up to the tip."""
    points = [Point(run.created.base, run.created.base_tree)]
    for addition in run.progress.additions:
        point = Point(addition.commit, addition.tree, addition.member)
        if addition.permanent:
            points = [point._replace(member=None)]
        elif addition.member and not addition.merged and len(points) > 1:
            points[-1] = point  # a repair belongs to the merge before it
        else:
            points.append(point)
    return points
