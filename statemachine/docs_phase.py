"""Decides whether the reviewers have saved the run its `docs` step."""

from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS


def reviews_before(run: Run) -> list[str]:
    """Return the review phases that come before `docs`. Without that phase, there are none."""
    names = run.pipeline.names()
    earlier = names[: names.index(DOCS)] if DOCS in names else []
    return [name for name in run.pipeline.names("review") if name in earlier]


def depends_on(run: Run, review: str) -> bool:
    """Return whether `docs` would follow this review's approval.

    The review of one scope cannot speak for a `docs` step that is about the whole plan.
    """
    follows = run.progress.scope is None or DOCS in run.pipeline.per_scope
    return follows and review in reviews_before(run) and DOCS not in run.progress.finished


def is_unneeded(run: Run) -> bool:
    """Return whether each review before `docs` approves this tree with `docs_needed: false`."""
    verdicts = [run.progress.verdict(review) for review in reviews_before(run)]
    return bool(verdicts) and all(each and each.docs_needed is False for each in verdicts)


def may_be_skipped(run: Run) -> bool:
    """Return whether the run is at an unneeded `docs` step, which has nothing else to do."""
    progress = run.progress
    is_wanted = progress.unfinished_phase or progress.has_unfinished_work
    return run.state == DOCS and is_unneeded(run) and not (is_wanted or progress.has_new_guidance)


def is_skipped(run: Run) -> bool:
    """Return whether `docs` was skipped on the word of verdicts that still stand."""
    return run.progress.docs_skipped and DOCS not in run.progress.finished and is_unneeded(run)
