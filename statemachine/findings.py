"""Follows each blocking finding from round to round: its id, its answer and its status."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from loopd.statemachine import answers
from loopd.statemachine.answers import FindingAnswer
from loopd.statemachine.kinds import FindingStatus
from loopd.statemachine.progress import Progress, Round, Waiver
from loopd.statemachine.states import PLAN_REVIEW, REVIEW_DRAFT
from loopd.statemachine.verdict import Finding, Verdict

# For a reviewer that gives no ids: the share of words that makes two findings the same.
SIMILAR = 0.8
# The share of words that lets a waiver cover a finding that comes back under its id.
STILL_THE_SAME = 0.5
MAX_COMPARED = 100

# What has become of a finding, in words for people, and the status that this counts as.
_STATUSES: dict[str, FindingStatus] = {
    "open": "open",
    "waived": "waived",
    "fixed": "fixed",
    "dropped after a change": "fixed",
    "dropped after a change to other files": "fixed",
    "rebutted": "rebutted",
    "partly fixed": "rebutted",
    "dropped with no sign of a fix": "rebutted",
}


@dataclass(frozen=True)
class TrackedFinding:
    finding: Finding
    """The finding as it was last worded."""
    phase: str
    outcome: str
    times: int
    """How many verdicts have raised it."""
    answer: str | None
    """The coder's latest answer to it, or else its whole response."""
    own_answer: str | None = None
    """What the coder last said of this very finding."""

    @property
    def status(self) -> FindingStatus:
        return _STATUSES[self.outcome]


def numbered(verdict: Verdict, progress: Progress, phase: str) -> Verdict:
    """Give each blocking finding the id that it had before, or else the run's next one."""
    past = (round for stage in progress.stages for round in stage.rounds)
    used = [int(id[1:]) for id in _by_id([*past, *progress.rounds])]
    fresh = (f"F{number}" for number in itertools.count(max(used, default=0) + 1))
    earlier = _by_id(progress.shown_to(phase))
    # Ids that the reviewer gave go first, so that a similar finding cannot take one.
    ids: list[str | None] = []
    for finding in verdict.blocking:
        ids.append(finding.id if finding.id in earlier else None)
        earlier.pop(finding.id or "", None)
    blocking = []
    for finding, given in zip(verdict.blocking, ids, strict=True):
        id = given or _most_similar(finding, earlier) or next(fresh)
        earlier.pop(id, None)
        blocking.append(finding.replace(id=id))
    return verdict.replace(blocking=tuple(blocking))


def waivable(progress: Progress) -> dict[str, Finding]:
    """Return the open findings by id. A plan's format errors cannot be waived."""
    errors = progress.proposal.errors if progress.proposal else None
    ids = {finding.id for finding in errors.blocking} if errors else set()
    found = (tracked.finding for tracked in all_findings(progress) if tracked.status == "open")
    return {finding.id: finding for finding in found if finding.id and finding.id not in ids}


def waived(progress: Progress, ids: Sequence[str] = (), by: str = "") -> Progress:
    """Return the progress with these waivers added, and all waivers applied to the rounds.

    A waiver covers a finding with its id and a similar text, since a reviewer may misuse an id.
    """
    known = waivable(progress) if ids else {}
    waivers = (*progress.waivers, *(Waiver(finding=known[id], by=by) for id in ids if id in known))

    def covered(round: Round) -> Iterator[str]:
        for id, finding in _by_id([round]).items():
            same = (waiver.finding for waiver in waivers if waiver.finding.id == id)
            if any(_similarity(finding, earlier) >= STILL_THE_SAME for earlier in same):
                yield id

    rounds = tuple(round.replace(waived=tuple(covered(round))) for round in progress.rounds)
    return progress.replace(waivers=waivers, rounds=rounds)


def all_findings(progress: Progress) -> list[TrackedFinding]:
    """Return every finding about the code, and those about a plan that is still being judged."""
    stages = [
        *([r for r in stage.rounds if r.phase != PLAN_REVIEW] for stage in progress.stages),
        [round for round in progress.rounds if round.phase != REVIEW_DRAFT],
    ]
    return [tracked for rounds in stages for tracked in track_findings(rounds)]


def track_findings(rounds: Sequence[Round]) -> Iterator[TrackedFinding]:
    """Yield each finding of these rounds with its status.

    Only the reviewer closes a finding, by leaving it out. The coder's answer just says how.
    """
    for phase in dict.fromkeys(round.phase for round in rounds):
        own = [round for round in rounds if round.phase == phase]
        found: dict[str, TrackedFinding] = {}
        for round, following in zip(own, [*own[1:], None], strict=True):
            said = answers.read(round.answer or "", tuple(_by_id([round])))
            for id, finding in _by_id([round]).items():
                before = found.get(id) or TrackedFinding(finding, phase, "open", 0, None)
                answer = said[id].text if id in said else None
                found[id] = replace(
                    before,
                    finding=finding,
                    outcome=_outcome(finding, round, following, said),
                    times=before.times + 1,
                    answer=answer or round.answer or before.answer,
                    own_answer=answer,
                )
        yield from found.values()


def is_same(one: Finding, other: Finding) -> bool:
    """Return whether two findings say the same."""
    return _similarity(one, other) >= SIMILAR


def deadlock(rounds: Sequence[Round], limit: int) -> str | None:
    """Return why one reviewer's rounds make no progress, if they make none."""
    approvals = [n for n, round in enumerate(rounds) if round.verdict.approved]
    rounds = rounds[max(approvals, default=-1) + 1 :]
    if not limit or len(rounds) < limit:
        return None
    worst = max(
        (tracked for tracked in track_findings(rounds) if tracked.status == "open"),
        key=lambda tracked: tracked.times,
        default=None,
    )
    if worst and worst.times >= limit:
        return f"{worst.finding.id} has been raised in {worst.times} rounds"
    counts = [len(round.verdict.blocking) for round in rounds]
    if len(counts) > limit and min(counts[-limit:]) >= min(counts[:-limit]):
        return f"the number of findings is not falling ({', '.join(map(str, counts[-10:]))})"
    return None


def _by_id(rounds: Sequence[Round]) -> dict[str, Finding]:
    return {f.id: f for round in rounds for f in round.review.verdict.blocking if f.id}


def _most_similar(finding: Finding, earlier: dict[str, Finding]) -> str | None:
    """Return the id of the earlier finding that says the same, if one does."""

    def similarity(id: str) -> float:
        return _similarity(finding, earlier[id])

    best = max(itertools.islice(earlier, MAX_COMPARED), key=similarity, default=None)
    return best if best and similarity(best) >= SIMILAR else None


def _similarity(one: Finding, other: Finding) -> float:
    """Return the share of words that two findings about the same file have in common."""
    if one.file != other.file:
        return 0
    words, others = _words(one.issue[:1000]), _words(other.issue[:1000])
    return len(words & others) / len(words | others) if words else 1


@lru_cache(maxsize=2 * MAX_COMPARED)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower()))


def _outcome(
    finding: Finding, round: Round, following: Round | None, said: dict[str, FindingAnswer]
) -> str:
    """Return what has become of a finding in `round`, unless a later round raises it again."""
    if finding.id in round.waived:
        return "waived"
    if following is None:
        return "open"
    answer = said.get(finding.id or "")
    stance = answer.stance if answer else None
    has_changed = following.review.tree != round.review.tree or round.phase == PLAN_REVIEW
    if stance == "declined":
        return "rebutted"
    if stance and has_changed:
        return "fixed" if stance == "fixed" else "partly fixed"
    if not has_changed:
        return "rebutted" if answer and not stance else "dropped with no sign of a fix"
    if round.answer is None:  # no coder has had it, so the change is a person's own
        return "fixed"
    # The change may be explained by another finding, of which the coder does claim a fix.
    is_explained = any(
        said[id].stance in ("fixed", "partly") and finding.file in (None, other.file)
        for id, other in _by_id([round]).items()
        if id in said
    )
    is_elsewhere = finding.id in following.review.untouched
    if is_explained or (is_elsewhere and any(each.stance for each in said.values())):
        return "dropped with no sign of a fix"
    return "dropped after a change to other files" if is_elsewhere else "dropped after a change"
