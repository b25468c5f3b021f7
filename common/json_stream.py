"""Parses a user's JSON: one value, JSON lines, or several indented values as jq prints them."""

import json
import re
from typing import Any, NamedTuple

from loopd.common.errors import InputError

_SPACE = re.compile(r"[ \t\n\r\x1e]*+")  # `jq --seq` starts each value with \x1e
_OPENING = re.compile(r"\s*+(?:\[\s*+)?\{")
# The fix for an error, by the text at the position where the parser stopped.
_FIXES = {
    r"\Z": "It ends too early. Check that all of it was written",
    r",\s*[\]}]|[\]}]": "Take out the comma or the bracket that is too many",
    ",": "Take out that comma, or put [ and ] around all the tasks",
    "['\u2018-\u201e]": 'Use straight double quotes, as in "text"',
    "[\xa0\u2000-\u200d\u202f\u3000\ufeff]": (
        "There is a non-breaking or invisible space there. Replace it with a plain one"
    ),
    "```|~~~": "Take out the lines of the Markdown code fence",
    "<{7}|={7}|>{7}": "Resolve the merge conflict there",
    r"//|/\*|#": "Take out the comment, since JSON has none",
    r"(?:True|False|None)\b": "Write true, false or null",
    "\x1b": "It has colour codes. Give jq the option -M",
    r"[\n\t]": r"Close the text with a quote, or write a line break as \n and a tab as \t",
    r"\\": "Write a backslash twice",
    r"[^\W\d]": 'Put keys and text in double quotes, as in {"task": "What to do"}',
}


class JsonValue(NamedTuple):
    line: int
    value: Any


class _RepeatedKey(Exception):
    pass


def opens_an_object(text: str) -> bool:
    """Return whether the text starts as an object or an array of objects, which no TOML does."""
    return bool(_OPENING.match(text))


def parse(text: str, source: str) -> list[JsonValue]:
    """Return the values, without the keys whose value is null.

    A fraction stays text, so that the id 1.10 is not read as 1.1.
    """
    decoder = json.JSONDecoder(object_pairs_hook=_without_nulls, parse_float=str)
    values: list[JsonValue] = []
    line, start, end = 1, 0, 0
    while True:
        space = _SPACE.match(text, end)
        previous, start = start, space.end() if space else end
        if start == len(text):
            return values
        line += text.count("\n", previous, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(_syntax_error(error, source)) from None
        except _RepeatedKey as error:
            raise InputError(
                f"{source}: an object at or after line {line} has `{error}` twice. Keep one."
            ) from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{source}: the JSON at line {line} is nested too deeply, or has a number with "
                "thousands of digits. Correct that."
            ) from None
        values.append(JsonValue(line, value))


def kind_of(value: object) -> str:
    kinds = {type(None): "null", bool: "true or false", str: "text", list: "a list"}
    return kinds.get(type(value), "a number")


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = {}
    for key, value in pairs:
        if key in values:
            raise _RepeatedKey(key)
        if value is not None:
            values[key] = value
    return values


def _syntax_error(error: json.JSONDecodeError, source: str) -> str:
    """Describe an error. It never quotes the line, which may hold a secret."""
    rest = "" if error.msg.startswith("Unterminated") else error.doc[error.pos :]
    fixes = (fix for pattern, fix in _FIXES.items() if re.match(pattern, rest))
    fix = next(fixes, "Look for a comma, a quote or a bracket that is missing before it")
    return f"{source} is not valid JSON, at line {error.lineno}, column {error.colno}. {fix}."
