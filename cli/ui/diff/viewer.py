"""Gathers the diff for the page of a run, and serves the files that load later."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from loopd.cli.ui.diff import files, subject
from loopd.cli.ui.diff.files import FileCard
from loopd.cli.ui.diff.model import DiffRange, Subject
from loopd.cli.ui.diff.patch import LineSelection, Patch, PatchBuilder
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import page_route
from loopd.common.errors import InputError, LoopdError
from loopd.queries.changes import Changes
from loopd.queries.live import LiveRuns, RunHistory
from loopd.storage import chain, run_queries
from loopd.storage.rows import RunRow

# The page itself has the lines of the first files, up to these limits, and of all files with
# notes. The browser asks for the others as they come into view.
FIRST_FILES = 8
FIRST_LINES = 300
FIRST_BYTES = 100_000

_ROWS = re.compile(r"(\d{1,9})-(\d{1,9})")
_LINE = re.compile(r"(old|new)-(\d{1,9})")


@dataclass(frozen=True)
class Diff:
    range: DiffRange
    files: list[FileCard]
    patches: dict[str, Patch]
    """By the file's id."""
    strays: dict[str, list[object]]
    problem: str = ""

    @property
    def added(self) -> int:
        return sum(file.change.added for file in self.files)

    @property
    def removed(self) -> int:
        return sum(file.change.removed for file in self.files)

    @property
    def folders(self) -> list[tuple[str, list[FileCard]]]:
        groups = groupby(self.files, lambda file: file.name.rpartition("/")[0])
        return [(folder, list(inside)) for folder, inside in groups]


def context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    """Return the variables of the diff. If git cannot give it, they say why."""
    run = history.run
    assert run
    try:
        changes = Changes.of(live_runs.database.home, run, history.secrets)
        with subject.opened(changes, history, params.get("range", "")) as shown:
            cards = files.cards(shown, run.created.base)
            patches = {card.id: _patch(shown, card, LineSelection()) for card in _first(cards)}
            return {**shown.context, "diff": Diff(shown.range, cards, patches, files.strays(shown))}
    except LoopdError as error:
        whole = DiffRange(run.created.base, run.progress.newest)
        return {"diff": Diff(whole, [], {}, {}, str(error))}


def file_page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    """Return the variables of one file's page, from which diff.js also takes its lines."""
    home = live_runs.database.home
    row = run_queries.find(home, params["run"])
    history = live_runs.history(row)
    if not history.run:
        raise chain.DamagedJournal(row.id, 1, "the first entry is missing or changed")
    changes = Changes.of(home, history.run, history.secrets)
    with subject.opened(changes, history, params.get("range", "")) as shown:
        cards = files.cards(shown, history.run.created.base, only=params.get("file", ""))
        if not cards:
            raise InputError(f"the diff of {row.name} has no such file. Reload the run's page.")
        card = cards[0]
        is_readable = "text" in params or not card.change.is_binary
        has_patch = is_readable and not card.is_too_large
        patches = {card.id: _patch(shown, card, _selection(params))} if has_patch else {}
        return {"run": row, "diff": Diff(shown.range, cards, patches, {})}


def _first(cards: list[FileCard]) -> Iterator[FileCard]:
    """Yield the files whose lines are in the page itself."""
    count = lines = size = 0
    for card in cards:
        if card.has_lines and not card.is_folded:
            count += 1
            lines += card.change.added + card.change.removed
            size += card.change.size
        fits = count <= FIRST_FILES and size <= FIRST_BYTES and (lines <= FIRST_LINES or count == 1)
        if card.annotations:
            if not (card.change.is_binary or card.is_too_large):
                yield card
        elif fits and card.has_lines and not card.is_folded:
            yield card


def _patch(shown: Subject, card: FileCard, selection: LineSelection) -> Patch:
    return PatchBuilder(shown.changes, card.change, card.annotations).build(selection)


def _selection(params: Mapping[str, str]) -> LineSelection:
    window, asked = (_ROWS.fullmatch(params.get(name, "")) for name in ("rows", "show"))
    line = _LINE.fullmatch(params.get("line", ""))
    return LineSelection(
        range(int(window[1]), int(window[2])) if window else LineSelection.window,
        range(int(asked[1]), int(asked[2])) if asked else LineSelection.asked,
        ("old" if line[1] == "old" else "new", int(line[2])) if line else None,
    )


ROUTES = [page_route("/diffs/{run}", "diff/file_page.html", file_page)]
