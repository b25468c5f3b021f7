"""Lists the parts of a run's change to which its diff can be narrowed. It needs no git."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from loopd.cli.ui.notes.revisions import Revision, Revisions
from loopd.runner.prompts import merges
from loopd.statemachine.plans.model import Scope
from loopd.statemachine.progress import Progress, Round
from loopd.statemachine.states import PLAN_REVIEW, REVIEW_DRAFT

WHOLE = ""


@dataclass(frozen=True)
class NamedRange:
    key: str
    """The value of the query parameter. It keeps its meaning as the run goes on."""
    label: str
    start: Revision | None
    """None for the base of `end`."""
    end: Revision
    about: str = ""
    automatic: str | None = None
    """For what was written for a merge, the tree as loopd alone has made it."""


def of(revisions: Revisions) -> list[NamedRange]:
    """Return the run's ranges, the whole change first."""
    run, newest = revisions.run, revisions.newest
    found = [NamedRange(WHOLE, "All changes", None, newest)]
    if revisions.asked:
        label = "Since you last asked for changes"
        found.append(NamedRange("asked", label, revisions.asked, newest))
    if run.pipeline.has_branch and not run.pipeline.is_integration:
        found += _rounds_and_scopes(revisions)
    return [*found, *_written_for_merges(revisions)]


def worth_offering(listed: list[NamedRange], chosen: NamedRange) -> list[NamedRange]:
    """Return the ranges, or none if the only other one is a first round that has everything."""
    whole, *others = listed
    is_all = [each.key for each in others] in ([], ["round-1"])
    return [] if is_all and chosen is whole else listed


def about(revisions: Revisions, chosen: NamedRange) -> str:
    """Return what a reader should know of the range, such as whose work is in it."""
    if not chosen.key or chosen.automatic:
        return chosen.about
    foreign = revisions.foreign_work(chosen.start, chosen.end)
    return (
        f"{chosen.about} It includes {' and '.join(foreign)}.".strip() if foreign else chosen.about
    )


def stages(progress: Progress) -> list[tuple[Scope | None, str, tuple[Round, ...]]]:
    """Return each stage's scope, its last commit if it is a finished scope, and its rounds."""
    past = [(stage.scope, stage.head, stage.rounds) for stage in progress.stages]
    return [*past, (progress.scope, "", progress.rounds)]


def is_about_code(round: Round) -> bool:
    """Return whether its findings count for the code. A draft's do only if the judge agrees."""
    return round.phase not in (PLAN_REVIEW, REVIEW_DRAFT)


def title(scope: Scope | None, round: Round, *, with_phase: bool) -> str:
    parts = [scope and f"scope {scope.label}", with_phase and round.phase, f"round {round.number}"]
    return ", ".join(part for part in parts if isinstance(part, str))


def _rounds_and_scopes(revisions: Revisions) -> Iterator[NamedRange]:
    """Yield what led up to each verdict. A further reviewer of the same commit adds no round."""
    run = revisions.run
    further_reviews = run.pipeline.names("review")[1:]
    rounds, scopes = count(1), count(1)
    last: Revision | None = None
    for scope, head, own in stages(run.progress):
        start, reviewers = last, set[str]()
        for round in filter(is_about_code, own):
            end = revisions.of(round.review.head)
            if end != last or round.phase in reviewers:
                label = title(scope, round, with_phase=round.phase in further_reviews)
                label = label[0].upper() + label[1:]
                yield NamedRange(f"round-{next(rounds)}", label, last, end)
                reviewers.clear()
            reviewers.add(round.phase)
            last = end
        if scope:
            end = revisions.of(head) if head else revisions.newest
            goal = f"Scope {scope.label}: {scope.title}."
            yield NamedRange(f"scope-{next(scopes)}", f"Scope {scope.label}", start, end, goal)
            last = end if head else last
    reviewed = last and revisions.checked.get(last.commit)
    is_same = reviewed and reviewed.progress.tree == run.progress.tree and not run.progress.draft
    if last and last != revisions.newest and not is_same:
        yield NamedRange("unreviewed", "Since the last review", last, revisions.newest)


def _written_for_merges(revisions: Revisions) -> Iterator[NamedRange]:
    run = revisions.run
    written = [each for each in run.progress.additions if each.is_written]
    for number, each in enumerate(written, start=1):
        what = "Only what loopd did not merge alone."
        if each.conflicts:
            what += " It goes from the files with conflict marks to the result."
        start, end = revisions.of(each.parent), revisions.of(each.commit)
        label = merges.describe(run, each)
        yield NamedRange(f"written-{number}", label, start, end, what, each.automatic)
