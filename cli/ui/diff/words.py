"""Finds the words that differ between removed lines and the lines that replace them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from loopd.cli.ui.diff.syntax import Span

_WORD = re.compile(r"\w+| {2}|.")
# These bound the time of a comparison, which is cubic where many words repeat.
_MAX_WORDS = 400
_MAX_MATCHES = 1000
_CANDIDATES = 8
# In lines that have less in common, marks would only be noise.
_MIN_LIKENESS = 0.5


def changed(
    removed: Sequence[str], added: Sequence[str]
) -> tuple[list[list[Span]], list[list[Span]]]:
    """Return the spans to mark in each removed line, and in each added line."""
    old_marks: list[list[Span]] = [[] for _ in removed]
    new_marks: list[list[Span]] = [[] for _ in added]
    if removed and added:
        old = [_WORD.findall(line) for line in removed]
        new = [_WORD.findall(line) for line in added]
        for i, j in _pairs(old, new):
            differing = _differences(old[i], new[j])
            old_marks[i] = _spans(old[i], [ends[:2] for ends in differing])
            new_marks[j] = _spans(new[j], [ends[2:] for ends in differing])
    return old_marks, new_marks


def _differences(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """Return the start and the end of each difference, in the old words and in the new."""
    counts = Counter(old)
    if sum(counts[word] for word in new) > _MAX_MATCHES:
        start = _common_start(old, new)
        end = _common_start(old[start:][::-1], new[start:][::-1])
        return [(start, len(old) - end, start, len(new) - end)]
    opcodes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]


def _common_start(old: list[str], new: list[str]) -> int:
    differing = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _pairs(old: list[list[str]], new: list[list[str]]) -> Iterator[tuple[int, int]]:
    """Pair each old line with the new line that is most like it, keeping their order."""
    start = skipped = 0
    for i, words in enumerate(old):
        ahead = start + skipped  # where its partner is if the lines between were rewritten
        near = {*range(start, start + _CANDIDATES), *range(ahead, ahead + _CANDIDATES)}
        scores = {j: _likeness(words, new[j]) for j in sorted(near) if j < len(new)}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] < _MIN_LIKENESS:
            skipped += 1
        else:
            yield i, best
            start, skipped = best + 1, 0


def _likeness(old: list[str], new: list[str]) -> float:
    if max(len(old), len(new)) > _MAX_WORDS:
        return 0
    one, other = ({word for word in words if not word.isspace()} for words in (old, new))
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def _spans(words: list[str], ranges: list[tuple[int, int]]) -> list[Span]:
    """Turn ranges of words into spans, and join those that only a space separates."""
    offsets = [0, *accumulate(map(len, words))]
    spans: list[Span] = []
    previous = 0
    for first, end in ranges:
        if first < end:
            is_joined = spans and not "".join(words[previous:first]).strip()
            spans.append((spans.pop()[0] if is_joined else offsets[first], offsets[end], "word"))
            previous = end
    return spans
