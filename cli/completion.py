"""Completes the names and ids of runs and batches in the shell."""

import re
from collections.abc import Callable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from loopd.common.errors import LoopdError
from loopd.storage import run_queries
from loopd.storage.home import Home

# The shell inserts a completion unquoted, so for any other name the id is offered instead.
_SHELL_SAFE = re.compile(r"\w[\w.+-]*")
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _completer_for(table: run_queries.NamedTable) -> Completer:
    def complete(
        context: click.Context, parameter: click.Parameter, typed: str
    ) -> list[CompletionItem]:
        words: dict[str, None] = {}
        with suppress(LoopdError, OSError):
            for id, name in run_queries.names(Home(), table, typed):
                offer_name = name.startswith(typed) and _SHELL_SAFE.fullmatch(name)
                words[name if offer_name else id] = None
        return [CompletionItem(word) for word in words if word.startswith(typed)]

    return complete


runs = _completer_for("runs")
batches = _completer_for("batches")
