"""Keeps a portable run's newest commit on the remote, so that another host can continue from it."""

from collections.abc import Callable

from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.runner.git import changes
from loopd.statemachine.results import Work
from loopd.storage.journal import Journal
from loopd.workspace.git import GitError


class Checkpoints:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._pushed = journal.run.progress.newest if journal.run.seq > 1 else None

    def push(self, context: Context, commit: str, give_up: Callable[[], bool]) -> None:
        """Push the commit, unless the run is pinned to this host or the remote has it."""
        run = self._journal.run
        if run.portable and commit not in (self._pushed, run.created.base):
            handoff.push_checkpoint(context, self._journal.epoch, commit, give_up)
            self._pushed = commit

    def save_open_step(self, context: Context) -> Work | None:
        """Return the coder's work so far. What cannot be pushed stays out of the journal."""
        work = changes.save_open_step(context)
        if work:
            try:
                self.push(context, work.draft or work.head, give_up=lambda: True)
            except GitError:
                return None
        return work
