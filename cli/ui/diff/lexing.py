"""The program that runs Pygments for the dashboard. It answers each line of JSON with one.

It is a process of its own because a lexer's regular expression can take for ever on some text,
and no thread can be interrupted there.
"""

import json
import re
import signal
import sys
import time
from functools import lru_cache
from typing import Any

from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound

# Of CPU time. After this long the rest of a file stays plain, and after twice as long the
# kernel ends the process.
SECONDS = 1.5
# The first that fits counts. The values are CSS classes.
_CLASSES = (
    (Comment.Preproc, "k"),
    (Comment, "c"),
    (Keyword.Constant, "n"),
    (Keyword.Type, "t"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (String, "s"),
    (Number, "n"),
    (Name.Function, "f"),
    (Name.Decorator, "f"),
    (Name.Class, "t"),
    (Name.Exception, "t"),
    (Name.Tag, "t"),
    (Name.Builtin, "n"),
    (Name.Constant, "n"),
    (Name.Attribute, "n"),
    (Generic.Heading, "f"),
    (Generic.Subheading, "f"),
)
_INTERPRETER = re.compile(r"#!\S*/(?:env +(?:-\S+ +)*)?([a-z]+)")


def spans(name: str, text: str) -> list[list[tuple[int, int, str]]]:
    """Return the start, the end and the class of each coloured part, line by line."""
    lexer = _lexer_for_name(name) or _lexer_for_script(text)
    if not lexer:
        return []
    deadline = time.process_time() + SECONDS
    lines: list[list[tuple[int, int, str]]] = [[]]
    column = 0
    for number, (_, token, value) in enumerate(lexer().get_tokens_unprocessed(text)):
        css = _class_of(token)
        for index, part in enumerate(value.split("\n")):
            if index:
                lines.append([])
                column = 0
            start, column = column, column + len(part)
            if css and part:
                if lines[-1] and lines[-1][-1][1:] == (start, css):
                    start = lines[-1].pop()[0]
                lines[-1].append((start, column, css))
        if number % 64 == 0 and time.process_time() > deadline:
            break
    return lines


@lru_cache(maxsize=1024)
def _lexer_for_name(name: str) -> Any:
    return find_lexer_class_for_filename(name)


def _lexer_for_script(text: str) -> Any:
    found = _INTERPRETER.match(text)
    try:
        return found and find_lexer_class_by_name({"node": "js"}.get(found[1], found[1]))
    except ClassNotFound:
        return None


@lru_cache(maxsize=1024)
def _class_of(token: Any) -> str:
    return next((css for kind, css in _CLASSES if token in kind), "")


if __name__ == "__main__":
    for request in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, 2 * SECONDS)
        print(json.dumps(spans(*json.loads(request)), separators=(",", ":")), flush=True)
