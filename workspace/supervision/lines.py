"""Watches an agent's JSON lines for its result, and for periods in which it may be silent."""

import json

MAX_LINE_LENGTH = 4 * 1024 * 1024

Fields = dict[str, object]


class LineWatcher:
    def __init__(self, last_lines: list[Fields], busy_lines: list[list[Fields]]) -> None:
        self.has_result = False
        self._last_lines, self._busy_lines = last_lines, busy_lines
        self._open_periods = [0] * len(busy_lines)
        self._partial = b""

    @property
    def is_busy(self) -> bool:
        return any(self._open_periods)

    def feed(self, data: bytes) -> None:
        if self.has_result or not (self._last_lines or self._busy_lines):
            return
        *lines, rest = (self._partial + data).split(b"\n")
        # An overlong line is dropped. The dash keeps its remainder from being parsed as JSON.
        self._partial = rest if len(rest) < MAX_LINE_LENGTH else b"-"
        for line in lines:
            if any(_has_fields(line, fields) for fields in self._last_lines):
                self.has_result = True
            for index, (opening, closing) in enumerate(self._busy_lines):
                if _has_fields(line, opening):
                    self._open_periods[index] += 1
                elif self._open_periods[index] and _has_fields(line, closing):
                    self._open_periods[index] -= 1


def _has_fields(line: bytes, fields: Fields) -> bool:
    """Return whether a line is a JSON object with these fields. Most lines need no parsing."""
    words = (value.encode() for value in fields.values() if isinstance(value, str))
    if not line.startswith(b"{") or not all(word in line for word in words):
        return False
    try:
        return _contains(json.loads(line), fields)
    except (ValueError, RecursionError):
        return False


def _contains(value: object, pattern: object) -> bool:
    """Return whether a JSON value has all that the pattern has, at any depth."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        return all(key in value and _contains(value[key], part) for key, part in pattern.items())
    return value == pattern
