"""Journals a driver's events, each after all that must be true once it is journaled."""

from contextlib import suppress
from dataclasses import dataclass

from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import referral, work_item
from loopd.runner.driver.checkpoints import Checkpoints
from loopd.runner.driver.control import Control
from loopd.runner.driver.messages import receive_messages
from loopd.runner.git import cleanup
from loopd.statemachine.events import Entry, Event, WorkEvent
from loopd.statemachine.states import STOPPED
from loopd.statemachine.table import next_state
from loopd.storage.journal import Journal
from loopd.storage.messages import MessageWaiting


@dataclass(frozen=True)
class Recorder:
    journal: Journal
    observer: Observer
    control: Control
    checkpoints: Checkpoints

    def append(self, context: Context, event: Event, actor: str) -> Entry:
        """Push the event's work, clean up if the run stops, update its work item, and journal."""
        run = self.journal.run
        event = referral.instead_of(run, event)
        dest = next_state(run, event)
        work = event.work if isinstance(event, WorkEvent) else None
        if work:
            self.checkpoints.push(context, work.draft or work.head, self.control.should_stop_now)
        if dest in STOPPED and not run.stopped:
            with suppress(OSError):  # in an outage
                cleanup.before_stopping(context)
        warning = work_item.update(context, event, dest)
        if warning:
            self.observer.note(warning)
        try:
            return self.journal.append(event, dest, actor, context.secrets)
        except MessageWaiting:  # with it, the same event leads to the coder
            receive_messages(self.journal, context, self.observer)
            return self.append(context, event, actor)
