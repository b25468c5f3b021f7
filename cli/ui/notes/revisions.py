"""Replays a journal for what its last state has forgotten: each commit's base, and the requests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loopd.statemachine import events
from loopd.statemachine.events import Entry, Event
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.events.forge import ChangesRequested, FollowUpQueued
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import fold
from loopd.statemachine.results import Gated, Proof, Reviewed
from loopd.statemachine.run import Run
from loopd.statemachine.states import DONE

BY_A_PERSON = "changes that a person has made or pushed"
MEMBERS = "members that loopd has merged"


class Revision(NamedTuple):
    """A commit of the run, and the base that it had then."""

    commit: str
    base: str | None
    """None for a commit that a fork has inherited."""
    seq: int = 0
    """The entry from which on the run had it."""


@dataclass
class Revisions:
    run: Run
    by_commit: dict[str, Revision] = field(default_factory=dict)
    checked: dict[str, Run] = field(default_factory=dict)
    """By commit, the run after the last check or review of it."""
    asked: Revision | None = None
    """What the user had before them when they last asked for changes."""
    commented: dict[int, Revision] = field(default_factory=dict)
    """What each item of the run's feedback is about, by its index."""
    foreign: list[tuple[int, str]] = field(default_factory=list)
    """The entries that brought in work that is neither the coder's nor the base's."""

    @property
    def newest(self) -> Revision:
        return self.of(self.run.progress.newest)

    def of(self, commit: str) -> Revision:
        return self.by_commit.get(commit) or Revision(commit, None)

    def foreign_work(self, start: Revision | None, end: Revision) -> list[str]:
        since = start.seq if start else 0
        return list(dict.fromkeys(what for seq, what in self.foreign if since < seq <= end.seq))


def replay(entries: Sequence[Entry]) -> Revisions:
    found = Revisions(fold(None, entries[0]))
    _note_commits(found)
    was_done = False  # and no agent has been started since
    for entry in entries[1:]:
        before, event = found.run, entry.event
        shown, run = found.newest, fold(before, entry)
        was_done = (was_done or before.state == DONE) and not (before.step and before.step.engine)
        if _asks_for_changes(event, was_done):
            found.asked = shown
        if len(run.progress.feedback) > len(before.progress.feedback):
            pushed = event.follow_up.pushed if isinstance(event, FollowUpQueued) else None
            commit = pushed or before.progress.head
            found.commented[len(before.progress.feedback)] = shown._replace(commit=commit)
        found.foreign += [(entry.seq, what) for what in _foreign_work(before, event)]
        if _is_evidence(event):
            found.checked[run.progress.head] = run
        found.run = run
        _note_commits(found)
    return found


def _note_commits(found: Revisions) -> None:
    run, opened = found.run, found.run.progress.merging
    for commit in (run.progress.head, run.progress.newest):
        base = run.created.base
        # The run's base moves only once a conflict is resolved, but its code has the new one.
        if opened and opened.merged and opened.merged.kind == "base" and commit != opened.parent:
            base = opened.merged.commit
        known = found.by_commit.get(commit)
        found.by_commit[commit] = Revision(commit, base, known.seq if known else run.seq)


def _is_evidence(event: Event) -> bool:
    result = event.result if isinstance(event, events.PhaseCompleted) else None
    return isinstance(result, Gated | Proof | Reviewed) or isinstance(event, BaselineChecked)


def _asks_for_changes(event: Event, was_done: bool) -> bool:
    match event:
        case ChangesRequested():
            return True
        case FollowUpQueued():
            return event.follow_up.is_from_a_person
        case events.RunResumed() | MessageReceived():
            return was_done and bool(event.message)
    return False


def _foreign_work(before: Run, event: Event) -> list[str]:
    if isinstance(event, events.ChangesAdopted):
        return [BY_A_PERSON]
    if not isinstance(event, BranchMerged):
        return []
    new = [each for each in event.additions if each not in before.progress.additions]
    kinds = [each.merged.kind for each in (*new, event.merging) if each and each.merged]
    words = {"pushed": BY_A_PERSON, "member": MEMBERS}
    return [words[kind] for kind in kinds if kind in words]
