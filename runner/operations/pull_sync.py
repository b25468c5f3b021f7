"""Journals what is new on a run's pull request, and does what `follow` allows.

The forge is read before the run is claimed, so a poll that finds nothing keeps nobody out. One
event both marks something as handled and queues the work for it, so a crash cannot part the two.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from loopd.common.errors import OwnedError
from loopd.common.text import count
from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff
from loopd.runner.driver.loop import SCHEDULER
from loopd.runner.forge import comments, posts, reading
from loopd.runner.forge.reading import Reading
from loopd.runner.forge.session import ForgeSession
from loopd.statemachine import feedback, states
from loopd.statemachine.event_parts import QueueEntry, Stop
from loopd.statemachine.events import Event
from loopd.statemachine.events.forge import (
    FollowUpDropped,
    FollowUpLimitHit,
    FollowUpQueued,
    PullRequestChanged,
    PullRequestRead,
)
from loopd.statemachine.forge_parts import FollowUp
from loopd.statemachine.run import Run
from loopd.statemachine.table import next_state
from loopd.storage import chain, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal
from loopd.workspace.forges import PullRequest
from loopd.workspace.git import GitError

_CLAIM_SECONDS = 0.3


@dataclass(frozen=True)
class SyncResult:
    seq: int
    """The run's last entry afterwards."""
    is_settled: bool = False
    """Nothing more is to be done until the run, the pull request or its base changes."""
    follows: bool = False


def sync_pull(
    database: Database, run_id: str, session: ForgeSession, observer: Observer
) -> SyncResult:
    """Bring a run up to date with its pull request."""
    with database.reading() as connection:
        run = chain.load(connection, run_id)
    assert run.pr_url is not None
    pull = session.forge.pull(run.pr_url)
    if not _may_record(run, pull):
        return SyncResult(run.seq, is_settled=True)
    context = Context(database.home, run)
    context.workspace.give_up = session.git.give_up
    if context.config.follow and not context.git.commit_of(run.progress.head):
        handoff.fetch(context)
    found = reading.read(context, session, pull)
    _hold_back_if_in_use(context, found)
    sync = _Sync(context, session, pull, found, observer)
    if sync.has_work():
        with suppress(OwnedError), Journal.claim(database, run_id, _CLAIM_SECONDS) as journal:
            if journal.run.seq == run.seq:
                sync.carry_out(journal)
        if context.run.seq == run.seq:
            return SyncResult(run.seq)
    if found.new_base and session.forge.pull(run.pr_url).base == found.new_base:
        return sync_pull(database, run_id, session, observer)
    return SyncResult(context.run.seq, not found.is_unsettled, context.config.follow)


def _may_record(run: Run, pull: PullRequest) -> bool:
    """A run that is on its way gets only the pull request's end, which may save it the work."""
    if run.state in (states.QUEUED, states.WAITING):
        return pull.state != "open"
    return run.stopped


def _hold_back_if_in_use(context: Context, found: Reading) -> None:
    """Start no follow-up under the user's hands, since it would push their unfinished edits."""
    reason = _why_in_use(context) if found.follow_up else None
    notes = found.notes
    if reason:
        notes = [*notes, f"A follow-up is due, and waits, since {reason}."]
        found.follow_up, found.is_unsettled = None, True
    found.status = found.status.replace(note=" ".join(notes)).masked(context.secrets)


def _why_in_use(context: Context) -> str | None:
    run, home = context.run, context.home
    branch = run.created.branch
    if run_queries.branches(home, run.created.repo)[branch] != run.id:
        return f"a later run has the branch {branch}"
    if context.is_elsewhere:
        return None
    if branch_status.is_edited(home, run_queries.find(home, run.id), context.repository):
        return f"the run was changed by hand. `loopd resume {run.id}` takes that in"
    try:
        context.branch.refuse_if_checked_out_elsewhere()
    except GitError:
        return f"the branch {branch} is checked out. Switch to another one"
    return None


class _Sync:
    def __init__(
        self,
        context: Context,
        session: ForgeSession,
        pull: PullRequest,
        found: Reading,
        observer: Observer,
    ) -> None:
        self._context, self._session, self._pull = context, session, pull
        self._found, self._observer = found, observer

    @property
    def _run(self) -> Run:
        return self._context.run

    def has_work(self) -> bool:
        found = self._found
        is_new = found.status != self._run.pr
        return bool(
            is_new
            or found.new_base
            or found.landed_with
            or self._is_to_be_ready()
            or self._move()
            or self._notice()
        )

    def carry_out(self, journal: Journal) -> None:
        """Each change to the forge comes before its event, and does no harm if it is repeated."""
        found, forge, pull = self._found, self._session.forge, self._pull
        if found.status != self._run.pr:
            self._record(journal, PullRequestRead(status=found.status))
        if found.new_base:
            forge.retarget(pull, found.new_base)
            self._record(journal, PullRequestChanged(base=found.new_base))
            return
        if found.landed_with:
            self._close_as_landed(journal, found.landed_with)
            return
        move = self._move()
        if move:
            stop_requests.withdraw(journal.database, self._run.id)
            self._record(journal, move)
        if self._is_to_be_ready():
            if pull.is_draft:
                forge.mark_ready(pull)
            self._record(journal, PullRequestChanged(is_ready=True, keys=(self._ready_key,)))
        notice = self._notice()
        if notice:
            self._record(journal, self._post(*notice))

    def _close_as_landed(self, journal: Journal, integration: str) -> None:
        text = f"`{self._pull.base}` has this change, through loopd's integration `{integration}`."
        posted = self._post(f"landed:{integration}", f"{text} So loopd closes this pull request.")
        self._session.forge.close(self._pull)
        self._record(journal, posted.replace(landed_with=integration))
        closed = self._found.status.replace(state="closed", note=text)  # or it would look rejected
        self._record(journal, PullRequestRead(status=closed))
        if self._run.following.postponed and not self._has_message():
            self._record(journal, FollowUpDropped())

    def _record(self, journal: Journal, event: Event) -> None:
        dest = next_state(journal.run, event)
        entry = journal.append(event, dest, SCHEDULER, self._context.secrets)
        self._context.run = journal.run
        self._observer.entry(entry, journal.run)

    @property
    def _ready_key(self) -> str:
        return f"ready:{self._pull.number}"

    def _is_to_be_ready(self) -> bool:
        """Once: a person who makes it a draft again has a reason."""
        is_first_time = self._ready_key not in self._run.following.handled
        return self._found.is_ready and self._run.state == states.DONE and is_first_time

    def _has_message(self) -> bool:
        """Return whether `loopd tell` has given the run more to do than its follow-up."""
        return run_queries.find(self._context.home, self._run.id).pending_messages > 0

    def _move(self) -> Event | None:
        """Return the event that takes the run to another state, if one is due."""
        run, follow_up = self._run, self._found.follow_up
        following = run.following
        if follow_up is None:
            is_over = self._pull.state != "open" or (
                following.postponed and not self._found.is_unsettled
            )
            is_untouched = following.when_done and run.state in (states.QUEUED, states.BLOCKED)
            is_dropped = is_over and is_untouched and not self._has_message()
            return FollowUpDropped() if is_dropped else None
        limit = self._context.config.max_follow_ups
        if follow_up.is_from_a_person or following.count < limit:
            return self._queue(follow_up)
        if following.postponed and following.postponed.keys == follow_up.keys:
            return None
        detail = (
            f"`max_follow_ups` allows {count(limit, 'follow-up')} in a row, and one more is due, "
            f"for {feedback.describe(follow_up)}"
        )
        stop = Stop(reason="follow_up_limit", detail=detail)
        return FollowUpLimitHit(stop=stop, follow_up=follow_up)

    def _queue(self, follow_up: FollowUp) -> FollowUpQueued:
        """People comment after a batch's window has closed, so only its budget still applies."""
        run = self._run
        entry, batch = (
            run.queue_entry or QueueEntry(),
            run_queries.find(self._context.home, run.id).batch,
        )
        if batch:
            entry = entry.replace(
                exempt_from=tuple(sorted({*entry.exempt_from, f"{batch}:--until"}))
            )
        is_answer = run.stop.reason == "needs_input"
        return FollowUpQueued(
            follow_up=follow_up,
            message="See the newest comments on the pull request." if is_answer else None,
            queue_entry=entry,
            queue=True,
            interactive=False,
        )

    def _notice(self) -> tuple[str, str] | None:
        """Return the key and the text of a comment that tells people what is left to them."""
        run, context = self._run, self._context
        if not context.config.follow or self._pull.state != "open":
            return None
        if run.state == states.BLOCKED and run.stop.reason != "login":
            asks = run.stop.reason == "needs_input"
            start = "The coder has a question" if asks else "loopd needs a person"
            command = f"loopd resume {run.id} {run.stop.remedy}".strip()
            text = f"{start}:\n\n{posts.quoted(context, run.stop.detail)}\n\n"
            needs_command = run.open_steps or run.stop.reason == "budget"
            how = "Run" if needs_command else "Comment here to have it continue, or run"
            text += f"{how} `{command}`."
            subject = f"{run.steps} {run.stop.reason}"
        elif run.state == states.DONE and self._found.notes:
            subject = " ".join(self._found.notes)
            text = f"loopd leaves this to a person:\n\n{posts.quoted(context, subject)}"
        else:
            return None
        key = f"notice:{hashlib.sha256(ascii(subject).encode()).hexdigest()[:12]}"
        return None if key in run.following.handled else (key, text)

    def _post(self, key: str, text: str) -> PullRequestChanged:
        context, forge, pull = self._context, self._session.forge, self._pull
        trust = self._session.trust(context.config.trusted)
        found = posts.find(forge.comments(pull), self._run.id, key, trust)
        body = posts.compose(self._run.id, key, text, context.secrets)
        posted = found.id if found else forge.post(pull, body)
        return PullRequestChanged(keys=(key, comments.key_of(posted)))
