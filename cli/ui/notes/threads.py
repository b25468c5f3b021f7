"""Gathers the findings, the nits and the sent comments of a run, each with what was said of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loopd.cli.ui.notes import ranges
from loopd.cli.ui.notes.revisions import Revisions
from loopd.statemachine import answers, feedback, findings
from loopd.statemachine.feedback import NumberedComment
from loopd.statemachine.findings import TrackedFinding
from loopd.statemachine.kinds import DiffSide
from loopd.statemachine.plans.model import Scope
from loopd.statemachine.progress import Round
from loopd.statemachine.run import Run
from loopd.statemachine.verdict import Finding

MAX_NITS = 200
_NO_ANSWER = "(It has written no answer to this one.)"


class Place(NamedTuple):
    """Where something was said. The path is as its author spelled it."""

    commit: str
    path: str
    line: int | None
    side: DiffSide = "new"
    first_line: int | None = None


class Post(NamedTuple):
    author: str
    when: str
    text: str
    is_reply: bool = False


@dataclass(frozen=True)
class Thread:
    id: str
    """Such as F1, C2 or N3."""
    kind: Literal["finding", "nit", "comment"]
    tone: str
    outcome: str
    posts: tuple[Post, ...]
    places: tuple[Place, ...] = ()
    """One for each time that it was raised at a file, oldest first."""
    no_such_file: bool = False
    url: str = ""
    quoted: str = ""
    """The code that came with a comment."""
    is_from_a_forge: bool = False
    """`quoted` is then the part of the diff that ends at its line."""

    @property
    def is_open(self) -> bool:
        return self.tone == "open"


def of(revisions: Revisions) -> list[Thread]:
    run = revisions.run
    threads = [
        _finding(run, scope, rounds, tracked)
        for scope, rounds in _code_rounds(run)
        for tracked in findings.track_findings(rounds)
    ]
    return [*threads, *_comments(revisions), *_nits(run)]


def own_answer(round: Round, id: str | None) -> str:
    """Return what the coder's response says of one finding, or "" if it speaks only of others."""
    ids = tuple(each.id for each in round.review.verdict.blocking if each.id)
    found = answers.read(round.answer or "", ids)
    said = found.get(id or "")
    if found and not said:
        return ""
    return (said and said.text) or round.answer or ""


def _code_rounds(run: Run) -> Iterator[tuple[Scope | None, list[Round]]]:
    for scope, _, rounds in ranges.stages(run.progress):
        yield scope, list(filter(ranges.is_about_code, rounds))


def _finding(
    run: Run, scope: Scope | None, rounds: Sequence[Round], tracked: TrackedFinding
) -> Thread:
    id, posts, places, wording = tracked.finding.id or "", [], [], None
    for round in rounds:
        raised = next((each for each in round.review.verdict.blocking if each.id == id), None)
        if raised is None or round.phase != tracked.phase:
            continue
        text = "Raised again, in the same words." if raised.issue == wording else raised.issue
        wording = raised.issue
        posts.append(_by_reviewer(run, scope, round, text))
        places += _place(round, raised)
        if round.answer and id not in round.waived:
            posts.append(_by_coder(own_answer(round, id) or _NO_ANSWER))
    outcome = tracked.outcome
    if tracked.status == "waived":
        by = [waiver.by for waiver in run.progress.waivers if waiver.finding.id == id]
        outcome = f"waived by {by[-1] or 'the user'}"
    no_such_file = tracked.finding.no_such_file
    return Thread(id, "finding", tracked.status, outcome, tuple(posts), tuple(places), no_such_file)


def _nits(run: Run) -> Iterator[Thread]:
    """Yield each nit once, as it was last worded. loopd does not track what becomes of one."""
    raised = [
        (scope, round, nit)
        for scope, rounds in _code_rounds(run)
        for round in rounds
        for nit in round.review.verdict.nits
    ]
    groups: list[list[tuple[Scope | None, Round, Finding]]] = []
    for scope, round, nit in raised[-MAX_NITS:]:
        # Within one verdict, the same words are about different lines.
        earlier = (group for group in groups if group[-1][1] is not round)
        same = [group for group in earlier if findings.is_same(group[-1][2], nit)]
        if not same:
            same = [[]]
            groups += same
        same[0].append((scope, round, nit))
    for number, group in enumerate(groups, start=1):
        scope, round, nit = group[-1]
        places = tuple(place for _, each, said in group for place in _place(each, said))
        posts = (_by_reviewer(run, scope, round, nit.issue),)
        yield Thread(f"N{number}", "nit", "nit", "nit", posts, places, nit.no_such_file)


def _by_reviewer(run: Run, scope: Scope | None, round: Round, text: str) -> Post:
    when = ranges.title(scope, round, with_phase=len(run.pipeline.names("review")) > 1)
    return Post(f"Reviewer {round.review.reviewer}".strip(), when, text)


def _by_coder(text: str) -> Post:
    return Post("The coder", "", text, is_reply=True)


def _place(round: Round, finding: Finding) -> list[Place]:
    return [Place(round.review.head, finding.file, finding.line or None)] if finding.file else []


def _comments(revisions: Revisions) -> Iterator[Thread]:
    progress = revisions.run.progress
    indexes = (index for index, each in enumerate(progress.feedback) for _ in each.comments)
    for index, numbered in zip(indexes, feedback.numbered(progress), strict=True):
        comment = numbered.comment
        posts = [Post(comment.author, "" if comment.is_local else "on the forge", comment.body)]
        if numbered.answer:
            tone, outcome = "fixed", "answered"
            posts.append(_by_coder(numbered.answer))
        elif progress.feedback[index].answer is None:
            tone, outcome = "open", "not answered yet"
        else:
            tone, outcome = "rebutted", "no answer"
        yield Thread(
            numbered.label,
            "comment",
            tone=tone,
            outcome=outcome,
            posts=tuple(posts),
            places=_comments_place(revisions, index, numbered),
            url=comment.url,
            quoted=comment.code,
            is_from_a_forge=not comment.is_local,
        )


def _comments_place(revisions: Revisions, index: int, sent: NumberedComment) -> tuple[Place, ...]:
    comment = sent.comment
    if not comment.path:
        return ()
    if comment.is_local:
        commit = comment.base if comment.side == "old" else comment.commit
        return (Place(commit, comment.path, comment.line, comment.side, comment.start_line),)
    about = revisions.commented.get(index)
    if about is None:  # a fork has inherited it
        return (Place("", comment.path, comment.line),)
    if comment.code.rpartition("\n")[2].startswith("-"):
        return (Place(about.base or "", comment.path, comment.line, "old"),)
    return (Place(about.commit, comment.path, comment.line),)
