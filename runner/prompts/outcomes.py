"""What still holds of a run's reviews: the approvals that describe the change, and the nits."""

import re
from functools import cache

from loopd.statemachine import findings
from loopd.statemachine.progress import Progress, Round
from loopd.statemachine.run import Run
from loopd.statemachine.states import PLAN_REVIEW
from loopd.statemachine.verdict import Finding
from loopd.workspace.git import Git

_MOST_NITS = 200


def standing_rounds(progress: Progress, phase: str) -> list[Round]:
    """Return the rounds whose summaries describe the change as it is, oldest first.

    Those are the approvals since the change last took another course, and the latest round. The
    first is about the whole change, while a later one may be only about what was added to it.
    """
    latest = progress.latest(phase)
    if latest is None or not latest.verdict.approved:
        return [latest] if latest else []
    approvals = [
        round
        for round in progress.rounds[progress.rounds_before_rework or 0 :]
        if round.phase == phase and round.review.verdict.approved and round.review.verdict.summary
    ]
    return [*(round for round in approvals if round is not latest), latest]


def open_nits(git: Git, run: Run) -> list[str]:
    """Return the nits that nothing shows to be settled.

    A reviewer need not repeat a nit. So one goes only if it came with a rejection, which the coder
    has worked on, and its file has changed since.
    """
    progress, changed_since = run.progress, cache(lambda tree: _changed(git, tree, run))
    stages = [*(stage.rounds for stage in progress.stages if stage.scope), progress.rounds]
    kept: list[tuple[Finding, str]] = []
    for rounds in reversed(stages):
        for round in reversed(rounds):
            last = next(each for each in reversed(rounds) if each.phase == round.phase)
            is_unworked = round is last or round.verdict.approved
            for nit in () if round.phase == PLAN_REVIEW else reversed(round.review.verdict.nits):
                if len(kept) >= _MOST_NITS or any(findings.is_same(nit, old) for old, _ in kept):
                    continue
                if not _is_touched(nit, changed_since(round.review.tree)):
                    kept.append((nit, ""))
                elif is_unworked:
                    kept.append(
                        (nit, f" ({'that file' if nit.file else 'code'} has changed since)")
                    )
    return [f"{nit}{note}" for nit, note in reversed(kept)]


def untouched_findings(git: Git, run: Run) -> tuple[str, ...]:
    """Return the ids of the current reviewer's last findings whose file has not changed since."""
    latest = run.progress.latest(run.state)
    placed = [each for each in latest.review.verdict.blocking if each.file] if latest else []
    if not (latest and placed) or run.state == PLAN_REVIEW:
        return ()
    changed = _changed(git, latest.review.tree, run)
    return tuple(each.id for each in placed if each.id and not _is_touched(each, changed))


def _changed(git: Git, tree: str, run: Run) -> list[str] | None:
    """Return the paths that have changed since the tree, or None if this host does not have it."""
    if tree == run.progress.tree:
        return []
    is_here = git.ask("rev-parse", "--verify", "-q", f"{tree}^{{tree}}")
    return git.changed_paths(tree, run.progress.tree) if is_here else None


def _is_touched(finding: Finding, changed: list[str] | None) -> bool:
    """Return whether the finding's place may have changed. A reviewer may word a path loosely."""
    if changed is None or not finding.file:
        return changed != []
    place = "/" + re.sub(r"^\./|:[\d:-]+$", "", finding.file).strip("/")
    return any(place.endswith(f"/{path}") or f"{place}/" in f"/{path}/" for path in changed)
