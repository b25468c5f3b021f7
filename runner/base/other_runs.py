"""Reads the runs that one run builds on or merges."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from loopd.common import titles
from loopd.common.text import one_line
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS
from loopd.storage import chain, raw_sql
from loopd.storage.home import Home

_JOURNAL = "SELECT * FROM journal WHERE run_id = ? ORDER BY seq"


def load(home: Home, run_id: str) -> Run | None:
    """Return the run, or None if this home does not have it. Its hash chain is checked."""
    runs = [run for _entry, run in replay(home, run_id)]
    return runs[-1] if runs else None


def replay(home: Home, run_id: str) -> Iterator[tuple[Entry, Run]]:
    """Yield each entry of the run's journal, with the run after it."""
    rows = [chain.JournalRow(**row) for row in raw_sql.select(home, _JOURNAL, [run_id])]
    if rows:
        yield from chain.replay(rows)


def summary(run: Run) -> str:
    """Return what the run has done in one line: its coder's account, or else its task's title."""
    summaries = run.progress.summaries
    account = next((text for phase, text in summaries.items() if text and phase != DOCS), None)
    return one_line(account or titles.title(run.frozen_inputs.task), 400)


def flags(home: Home, run_id: str) -> dict[str, Any]:
    """Return the flags that a run was given, or none if its journal is damaged."""
    with suppress(chain.DamagedJournal):
        run = load(home, run_id)
        return run.frozen_inputs.flags if run else {}
    return {}
