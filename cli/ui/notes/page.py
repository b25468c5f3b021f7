"""The variables of a run's page for the evidence, the verdicts and the checks. It needs no git."""

from collections.abc import Mapping
from functools import partial

from loopd.cli.ui.notes import evidence, placing, records, revisions, threads
from loopd.cli.ui.rendering import TemplateContext
from loopd.queries.live import LiveRuns, RunHistory
from loopd.storage.rows import RunRow


def context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    replayed = revisions.replay(history.entries)
    found = threads.of(replayed)
    checks = records.check_cards(live_runs, row, history)
    return {
        "evidence_for": partial(evidence.of, replayed),
        "threads": found,
        # For a page that has no diff to put them in.
        "unplaced": [placing.unplaced(thread) for thread in found],
        "rounds": list(records.round_cards(replayed.run)),
        "checks": checks,
        "outputs": {card.outcome.key: card.step.step for card in reversed(checks) if card.output},
    }
