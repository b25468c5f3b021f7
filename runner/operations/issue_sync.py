"""Keeps runs and their issues in step: withdrawn issues, answers, and loopd's comment."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import timedelta

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.markdown import SECTION, paragraphs
from loopd.common.text import listing, shorten
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.forge import issue_forge, issue_status, issue_task
from loopd.runner.operations import resume, stop
from loopd.runner.operations.issue_comment import IssueComment, load_context, runs_of
from loopd.runner.operations.overrides import Overrides
from loopd.statemachine import states
from loopd.statemachine.kinds import IssueState
from loopd.storage import batches, clock, forge_queries, issues, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.issues import IssueRecord
from loopd.storage.journal import Journal
from loopd.storage.rows import RunRow
from loopd.storage.stop_requests import StopRequest
from loopd.workspace.forges import Forge
from loopd.workspace.forges.forge import ForgeError, ForgeNotFound, ForgeUnavailable
from loopd.workspace.forges.model import Issue

# An issue's time of change is in whole seconds, so it can stay the same after a comment.
_SAME_VERSION = timedelta(seconds=1)


def watched(home: Home) -> list[RunRow]:
    """Return this host's runs that are unfinished, or have changed since their issue's comment."""
    return forge_queries.with_watched_issue(home)


def _needs_post(database: Database, row: RunRow) -> bool:
    """Return whether the run's comment is out of date. This does not use the network."""
    record = issues.load(database, row.id)
    # An ended run is watched until a pass has found its comment right.
    is_unconfirmed = row.state in states.ENDED and record.shown_seq != row.seq
    return is_unconfirmed or _is_outdated(database, row, record)


def forge_for(context: Context) -> Forge:
    """Return the forge of a run's issue, also if `publish` names none."""
    return issue_forge.connect(context.unmarked_git, context.config)


def sync_issues(
    database: Database, rows: Sequence[RunRow], forge: Forge, observer: Observer
) -> list[tuple[str, str]]:
    """Make one pass over runs of one repository, and return what was done to each.

    A forge's refusal for one issue is raised once the others have had their turn.
    """
    labels = {issues.load(database, row.id).label for row in rows if row.state not in states.ENDED}
    listed = {
        (label, issue.number): issue for label in labels if label for issue in forge.issues(label)
    }
    done: list[tuple[str, str]] = []
    errors = []
    for row in rows:
        try:
            for sentence in _IssuePass(database, row.id, forge).sync(listed, observer):
                done.append((row.id, sentence))
        except (ForgeUnavailable, DatabaseUnavailable):
            raise
        except ForgeError as error:
            errors.append(error)
        except LoopdError as error:  # such as a run that cannot be resumed now
            observer.note(f"{row.id}: {error}")
    if errors:
        raise errors[0]
    return done


def check_before_start(journal: Journal, observer: Observer) -> None:
    """Say on the issue that its run is at work, or leave its driver a request to cancel.

    A run that has started is not cancelled, and neither is a fork, which the user has asked for.
    """
    run, database = journal.run, journal.database
    if run.created.issue and (run.phase or run.created.origin):
        update_comments(database.home, [run.id], observer.note)
    elif run.created.issue:
        try:
            _IssuePass(database, run.id, forge_for(Context(database.home, run))).before_start()
        except (LoopdError, OSError) as error:  # a later pass pauses the run if it is withdrawn
            observer.note(f"{run.created.issue.url} could not be read or updated: {error}")


def update_comments(home: Home, ids: Iterable[str], warn: Callable[[str], None]) -> None:
    """Bring the comments of these runs up to date, and warn of those that cannot be."""
    rows = [
        row
        for row in run_queries.by_id(home, list(ids)).values()
        if row.issue_url and not row.cleaned and (row.portable or not row.elsewhere)
    ]
    if not rows:
        return
    forges: dict[str, Forge] = {}
    with closing(Database(home)) as database:
        for row in rows:
            try:
                if _needs_post(database, row):
                    if row.repo not in forges:
                        forges[row.repo] = forge_for(load_context(database, row.id))
                    _IssuePass(database, row.id, forges[row.repo]).update_comment()
            except (LoopdError, OSError) as error:
                warn(f"the comment on {row.issue_url} could not be updated: {error}")
                if isinstance(error, ForgeUnavailable | DatabaseUnavailable):
                    return  # each of the others would wait for it too


def _is_outdated(database: Database, row: RunRow, record: IssueRecord) -> bool:
    return record.shown != issue_status.digest(database.home, runs_of(database.home, row)[-1])


class _IssuePass:
    """One look at one run's issue."""

    def __init__(self, database: Database, run_id: str, forge: Forge) -> None:
        self._database, self._forge = database, forge
        self._row = run_queries.find(database.home, run_id)
        self._record = issues.load(database, run_id)
        self._began_at = clock.stamp()

    def sync(self, listed: Mapping[tuple[str, int], Issue], observer: Observer) -> Iterator[str]:
        row, record = self._row, self._record
        issue = None
        if row.state not in states.ENDED:
            issue = listed.get((record.label or "", record.number))
            if issue is None and not self._is_known_to_be_unlisted():
                issue = self._fetch()
                self._withdraw(self._why_withdrawn(issue))
            elif issue:
                self._note_state(issue)
        elif not _is_outdated(self._database, row, record):  # or else its comment's update reads it
            self._fetch()
        if issue is None:
            yield from self._stop(observer)
            yield from self._sentences(self.update_comment())
            return
        comment = IssueComment(self._database, row, self._forge, issue)
        has_changed = self._has_changed(issue)
        if has_changed:
            comment.read_all()
        if has_changed and not row.phase:
            self._yield_to_rival(comment)
        if self._why_withdrawn(issue) is None:
            self._forget_withdrawal()
            if has_changed:
                yield from self._take_answer(comment)
        yield from self._stop(observer)
        yield from self._sentences(comment.update())
        if has_changed:
            self._mark_read(issue)

    def before_start(self) -> None:
        issue = self._fetch()
        reason = self._why_withdrawn(issue)
        if issue is None or reason:
            self._withdraw(reason)
            return
        comment = IssueComment(self._database, self._row, self._forge, issue)
        comment.update()  # first, so that of two runs that start together, both see one as earlier
        self._yield_to_rival(comment)

    def update_comment(self) -> bool:
        row = run_queries.find(self._database.home, self._row.id)
        if row.state == states.DONE and self._record.withdrawal:  # it must not stop a follow-up
            stop_requests.withdraw(self._database, row.id)
            issues.change(self._database, row.id, withdrawal=None)
        is_outdated = _is_outdated(self._database, row, self._record)
        issue = self._fetch() if is_outdated else None
        if issue:
            return IssueComment(self._database, row, self._forge, issue).update()
        if is_outdated or self._record.shown_seq != row.seq:  # it is right, or the issue is gone
            shown = issue_status.digest(self._database.home, runs_of(self._database.home, row)[-1])
            issues.change(self._database, row.id, shown=shown, shown_seq=row.seq)
        return False

    def _sentences(self, is_updated: bool) -> list[str]:
        return [f"its comment on issue #{self._record.number} was updated"] if is_updated else []

    def _fetch(self) -> Issue | None:
        """Return the issue, or None if it is gone, and store its state."""
        try:
            issue = self._forge.issue(self._record.number)
        except ForgeNotFound:
            self._forge.open_pulls()  # raises if it is the whole repository that is out of sight
            issue = None
        self._note_state(issue)
        return issue

    def _note_state(self, issue: Issue | None) -> None:
        state: IssueState = "gone"
        if issue:
            state = "open" if issue.is_open else "closed"
        if state != self._record.state:
            issues.record_state(self._database, self._row.issue_url or "", state)

    def _is_known_to_be_unlisted(self) -> bool:
        """Return whether there is nothing to learn of an issue that its label's list lacks."""
        is_settled = self._record.withdrawal or self._row.pr_url
        return bool(self._record.label and is_settled) and not issue_status.has_question(self._row)

    def _why_withdrawn(self, issue: Issue | None) -> str | None:
        name, label = f"issue #{self._record.number}", self._record.label
        if issue is None:
            return f"{name} was deleted or moved"
        if not issue.is_open:
            return f"{name} was closed"
        if label and label.lower() not in map(str.lower, issue.labels):
            return f"the label {label} was removed from {name}"
        return None

    def _withdraw(self, reason: str | None) -> None:
        """Ask the run to stop, unless it has been asked before or has delivered its work."""
        if reason is None or self._record.withdrawal:
            return
        run = load_context(self._database, self._row.id).run
        if run.delivered:
            return
        # A run may have stopped between opening its pull request and journaling that.
        pulls = self._forge.find(run.remote_branch) if run.may_be_pushed else []
        if any(pull.state == "merged" for pull in pulls):
            return
        request = StopRequest("pause" if run.phase else "cancel", f"forge: {reason}")
        issues.withdraw(self._database, run.id, reason, request)

    def _yield_to_rival(self, comment: IssueComment) -> None:
        rival = comment.rival()
        if rival:
            self._withdraw(f"run {rival} on another machine has issue #{self._record.number}")

    def _forget_withdrawal(self) -> None:
        """Let a later withdrawal count, once the issue is back and the run goes on."""
        row = self._row
        if not (self._record.withdrawal and row.phase) or row.state == states.PAUSED:
            return
        if row.state == states.BLOCKED or not self._pending_request():
            issues.change(self._database, self._row.id, withdrawal=None)

    def _pending_request(self) -> StopRequest | None:
        return stop_requests.strongest(self._database, self._row.id)

    def _stop(self, observer: Observer) -> Iterator[str]:
        """Carry out a withdrawal, also one that a crash has left pending."""
        reason = issues.load(self._database, self._row.id).withdrawal
        request = self._pending_request() if reason else None
        if request is None or self._row.state in states.ENDED:
            return
        if request.kind != "cancel" and self._row.state in (states.PAUSED, states.BLOCKED):
            return
        stop.carry_out(self._database, self._row.id, request, observer)
        state = run_queries.find(self._database.home, self._row.id).state
        if state in (states.PAUSED, states.CANCELLED):
            yield f"it is {state}, since {reason}"
        elif not self._record.withdrawal:
            yield f"it pauses after its current step, since {reason}"

    def _has_changed(self, issue: Issue) -> bool:
        record = self._record
        return issue.updated_at != record.read_version or record.read_again_at is not None

    def _mark_read(self, issue: Issue) -> None:
        record, again = self._record, self._record.read_again_at
        if issue.updated_at != record.read_version:
            again = clock.stamp(clock.now() + _SAME_VERSION)
        elif again and self._began_at > again:
            again = None
        issues.change(
            self._database, self._row.id, read_version=issue.updated_at, read_again_at=again
        )

    def _take_answer(self, comment: IssueComment) -> Iterator[str]:
        """Queue the run with the replies to its question. The journal entry ends that question."""
        row, record = self._row, self._record
        if not issue_status.has_question(row) or record.asked_seq != row.seq:
            return
        earlier = {record.comment, *record.before_question.split()}
        new = (each for each in comment.read_all() if each.id not in earlier)
        trusted = issue_task.trusted_comments(new, comment.trust)
        replies = [reply for reply in trusted if not reply.author.is_bot]
        if not replies or runs_of(self._database.home, row)[-1].id != row.id:
            return
        answer = Overrides(message=shorten(paragraphs(reply.body for reply in replies), SECTION))
        authors = listing(list(dict.fromkeys(reply.author.login for reply in replies)))
        who = f"{authors} on issue #{record.number}"
        with Journal.claim(self._database, row.id) as journal:
            if journal.run.seq != row.seq:
                return
            resume.resume_run(journal, answer, Observer(), queue=True, actor=f"forge: {who}")
        if row.batch:
            batches.reopen(self._database, row.batch)
        yield f"it is queued with the answer of {who}"
