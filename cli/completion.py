"""What the shell offers for a run or a batch."""

import re
from collections.abc import Callable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from loopd.common.errors import LoopdError
from loopd.storage import run_queries
from loopd.storage.home import Home

# The shell puts a word into the command line as it is. For any other name, the id is offered.
_SAFE = re.compile(r"\w[\w.+-]*")
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _of(table: run_queries.NamedTable) -> Completer:
    def complete(
        context: click.Context, parameter: click.Parameter, typed: str
    ) -> list[CompletionItem]:
        words: dict[str, None] = {}
        with suppress(LoopdError, OSError):
            for id, name in run_queries.names(Home(), table, typed):
                fits = name.startswith(typed) and _SAFE.fullmatch(name)
                words[name if fits else id] = None
        return [CompletionItem(word) for word in words if word.startswith(typed)]

    return complete


runs, batches = _of("runs"), _of("batches")
