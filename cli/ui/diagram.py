"""Lays out a run's state diagram, with the path that the run took.

The phases form a column. A jump curves past them on the right, and the stopped states are on the
left.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from loopd.cli.ui.timeline import tone
from loopd.statemachine import states
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run

ROW_HEIGHT, HALF_HEIGHT = 46, 14
_COLUMN, _HALF_WIDTH, _SIDE, _SIDE_HALF_WIDTH = 186, 56, 44, 41
_STOPPED_STATES = (*states.SUSPENDED, states.CANCELLED)


class DiagramNode(NamedTuple):
    name: str
    tone: str
    x: float
    y: float
    half_width: float
    visits: int
    current: bool


class DiagramEdge(NamedTuple):
    source: str
    dest: str
    path: str
    times: int


class Diagram(NamedTuple):
    height: int
    nodes: list[DiagramNode]
    edges: list[DiagramEdge]
    path: list[str]


def draw(run: Run, entries: Sequence[Entry]) -> Diagram:
    path = [states.QUEUED, *(entry.dest for entry in entries if entry.source != entry.dest)]
    visits, taken = Counter(path), Counter(pairwise(path))
    # A new config may have dropped a phase that the run has been in.
    planned = [phase.name for phase in run.pipeline.working_phases]
    phases = dict.fromkeys([*planned, *(s for s in path if s not in states.STATUSES)])
    column = [
        states.QUEUED,
        states.PREPARE,
        *(p for p in phases if p != states.PREPARE),
        states.DONE,
    ]
    height = ROW_HEIGHT * len(column)

    def node(name: str, x: float, y: float, half_width: float) -> DiagramNode:
        return DiagramNode(
            name, tone(run.pipeline, name), x, y, half_width, visits[name], name == run.state
        )

    nodes = {
        name: node(name, _COLUMN, ROW_HEIGHT * (n + 0.5), _HALF_WIDTH)
        for n, name in enumerate(column)
    }
    for n, name in enumerate(_STOPPED_STATES, start=1):
        nodes[name] = node(name, _SIDE, round(height * n / 5), _SIDE_HALF_WIDTH)
    pairs = dict.fromkeys([*(pair for pair in pairwise(column) if pair not in taken), *taken])
    edges = [DiagramEdge(a, b, _edge_path(nodes[a], nodes[b]), taken[a, b]) for a, b in pairs]
    return Diagram(height, list(nodes.values()), edges, path)


def _edge_path(source: DiagramNode, dest: DiagramNode) -> str:
    """Return the SVG path of an edge."""
    if source.x != dest.x:  # the edges of the two directions are drawn slightly apart
        side = 1 if source.x < dest.x else -1
        start, end = source.x + side * source.half_width, dest.x - side * (dest.half_width + 2)
        top, bottom, middle = source.y + 5 * side, dest.y + 5 * side, (start + end) / 2
        return f"M{start},{top} C{middle},{top} {middle},{bottom} {end},{bottom}"
    rows = (dest.y - source.y) / ROW_HEIGHT
    if rows == 1:
        return f"M{source.x},{source.y + HALF_HEIGHT} V{dest.y - HALF_HEIGHT - 2}"
    edge, offset = source.x + source.half_width, 5 if rows > 0 else -5
    bulge = 14 + 18 * abs(rows)
    if rows < 0:
        bulge += 8  # so that a backward jump does not cover the forward one
    reach = edge + min(bulge, 98)
    top, bottom = source.y + offset, dest.y - offset
    return f"M{edge},{top} C{reach},{top} {reach},{bottom} {edge + 2},{bottom}"
