"""Recognises a long checklist, which is a plan to its author and a single scope to loopd."""

import re

from loopd.statemachine.plans import markdown

MANY_BOXES = 25
MANY_BOXES_IN_PARTS = 12
MANY_PARTS = 3
_OPEN_BOX = re.compile(r"^[ \t\xa0]*+(?:[-*+\u2022]|\d{1,9}[.)])[ \t\xa0]++\[[ \xa0]\]", re.M)
_NUMBERED_HEADING = re.compile(
    r"^#{1,6}[ \t\xa0*]++(?:(?:phase|step|part|stage|task|milestone)[ \xa0]++)?\d", re.M | re.I
)


def open_boxes_if_long(text: str) -> int | None:
    """Return the number of open boxes, if they are more than one task's acceptance criteria."""
    prose = markdown.without_fences(text)
    boxes = len(_OPEN_BOX.findall(prose))
    parts = sum(bool(_OPEN_BOX.search(part)) for part in _NUMBERED_HEADING.split(prose)[1:])
    return boxes if boxes >= (MANY_BOXES_IN_PARTS if parts >= MANY_PARTS else MANY_BOXES) else None
