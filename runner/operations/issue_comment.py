"""Keeps loopd's one comment on an issue up to date."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from loopd.runner.base.context import Context
from loopd.runner.forge import issue_claims, issue_status, posts
from loopd.runner.forge.issue_claims import Claim
from loopd.runner.forge.trust import Trust
from loopd.statemachine import states
from loopd.storage import chain, forge_queries, issues, locks
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace.forges import Forge
from loopd.workspace.forges.forge import ForgeNotFound
from loopd.workspace.forges.model import Comment, Issue

_LOCK_SECONDS = 30


def runs_of(home: Home, row: RunRow) -> list[RunRow]:
    """Return the runs of a run's issue, as they are now. The comment is about the last one."""
    rows = forge_queries.of_issue(home, row.issue_url or "")
    return sorted(rows, key=lambda each: each.state != states.CANCELLED)


class IssueComment:
    """The comments on one run's issue. They are read only when they are needed."""

    def __init__(self, database: Database, row: RunRow, forge: Forge, issue: Issue) -> None:
        self._database, self._home = database, database.home
        self._row, self._forge, self._issue = row, forge, issue
        self._all: list[Comment] | None = None

    @cached_property
    def context(self) -> Context:
        return load_context(self._database, self._row.id)

    @cached_property
    def trust(self) -> Trust:
        return Trust(self._forge, self.context.config.trusted)

    def read_all(self) -> list[Comment]:
        if self._all is None:
            self._all = self._forge.comments(self._issue)
        return self._all

    def rival(self) -> str | None:
        """Return a run that this database does not know, and that has claimed the issue first."""
        known = {row.id for row in runs_of(self._home, self._row)}
        for claim, _comment in issue_claims.in_comments(self.read_all(), self.trust):
            if claim.is_held:
                return None if claim.run in known else claim.run
        return None

    def update(self) -> bool:
        """Make the comment say what is true now, and return whether that took a change."""
        lock = locks.acquire(self._home.lock(f"issue-{self._issue.number}"), _LOCK_SECONDS)
        if lock is None:  # the run stays watched
            return False
        with lock:
            rows = runs_of(self._home, self._row)
            subject = rows[-1]
            record = issues.load(self._database, subject.id)
            digest = issue_status.digest(self._home, subject)
            is_deleted = self._all is not None and all(c.id != record.comment for c in self._all)
            is_outdated = record.shown != digest or is_deleted
            comment = record.comment
            if is_outdated:
                self._note_question(subject, record)
                comment = self._write(rows, record.comment)
            if comment is None and subject.state != states.CANCELLED:
                return False
            for row in rows:
                known = issues.load(self._database, row.id)
                if (known.comment, known.shown, known.shown_seq) != (comment, digest, row.seq):
                    values = {"comment": comment, "shown": digest, "shown_seq": row.seq}
                    issues.change(self._database, row.id, **values)
            return is_outdated and comment is not None

    def _note_question(self, subject: RunRow, record: issues.IssueRecord) -> None:
        """Store which comments are older than a new question, and so cannot answer it."""
        if issue_status.has_question(subject) and record.asked_seq != subject.seq:
            ids = " ".join(comment.id for comment in self.read_all())
            issues.change(self._database, subject.id, asked_seq=subject.seq, before_question=ids)

    def _write(self, rows: Sequence[RunRow], comment: str | None) -> str | None:
        """Edit or add the comment, and return its id. None: it is not for this home to add."""
        subject = rows[-1]
        text = issue_status.text(self._home, subject)
        body = posts.compose(subject.id, Claim.of(subject).key, text, self.context.secrets)
        if comment:
            with suppress(ForgeNotFound):
                self._forge.edit(self._issue, comment, body)
                return comment
        is_reserved = issues.reserve_posting(self._database, subject.id)
        if not is_reserved:
            return None
        self._all = None  # another process may have posted, and have died before it stored the id
        known = {row.id for row in rows}
        for claim, found in issue_claims.in_comments(self.read_all(), self.trust):
            if claim.run in known:
                self._forge.edit(self._issue, found.id, body)
                self._all = None
                return found.id
        if self.rival() and not subject.phase:
            return None
        self._all = None
        return self._forge.post(self._issue, body)


def load_context(database: Database, run_id: str) -> Context:
    with database.reading() as connection:
        return Context(database.home, chain.load(connection, run_id))
