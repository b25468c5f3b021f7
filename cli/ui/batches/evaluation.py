"""The page of an evaluation: its progress, its comparisons, and each task's runs."""

from collections.abc import Mapping

from loopd.cli.terminal import eval_text
from loopd.cli.ui.rendering import TemplateContext
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns
from loopd.scheduler.evaluation import results, runs
from loopd.scheduler.evaluation.paired import FEWEST_TO_DIFFER
from loopd.storage import locks, run_queries


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    evaluation = runs.find(home, params["evaluation"])
    found = results.of(home, evaluation)
    batch = run_queries.find_batch(home, evaluation.id)
    attempts = [attempt for task in found.tasks for attempt in task.results]
    return {
        "evaluation": evaluation,
        "results": found,
        "totals": {each.config: each for each in found.configs},
        "batch": batch,
        "limits": wait_reasons.reached(batch).values(),
        "scored": sum(attempt.solved is not None for attempt in attempts),
        "running": sum(attempt.status == "running" for attempt in attempts),
        "is_attended": locks.is_held(home.foreground_lock(evaluation.id)),
        "fewest_to_differ": FEWEST_TO_DIFFER,
        "words": eval_text,
    }
