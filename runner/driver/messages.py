"""Journals the messages that `loopd tell` has stored, and gets them to the agent at work.

Each function goes by the journal and the table alone, so it may be called again after a crash.
"""

import json

from loopd.common import log
from loopd.providers import inbox
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.prompts import guidance, merges
from loopd.statemachine.events import StepEnded, StepFailed, StepInterrupted
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.run import Run
from loopd.statemachine.table import next_state
from loopd.storage import messages
from loopd.storage.journal import Journal
from loopd.storage.messages import StoredMessage
from loopd.workspace import files, steps


def receive_messages(journal: Journal, context: Context, observer: Observer) -> None:
    """Journal the stored messages, in order, and pass them on to a step that is in flight."""
    for message in messages.waiting(journal.database, journal.run.id):
        step = journal.run.step
        if step and step.consults:  # the message closes the question that its outcome is about
            _end_step(context)
            return
        if message.secrets_file and context.is_elsewhere:
            return
        _journal(journal, context, observer, message)
    if not context.is_elsewhere and is_missed(journal.run):
        _pass_on(context)


def instead_of(run: Run, event: StepEnded) -> StepEnded:
    """Return an interruption if the agent has given up without a message that came meanwhile."""
    if not (isinstance(event, StepFailed) and is_missed(run.having_heard(event.heard))):
        return event
    if event.stop.reason not in ("needs_input", "no_change"):
        return event
    detail = f"it goes on with the user's message, in place of a block: {event.stop.detail}"
    return StepInterrupted(detail=detail).in_place_of(event)


def is_missed(run: Run) -> bool:
    """Return whether a coder or a planner is at work, and was started before a message came."""
    is_at_work = run.step is not None and run.kind in (*CODER_KINDS, "plan")
    is_new = run.step_guidance < run.progress.guidance_told
    return is_at_work and is_new and not merges.is_before_the_task(run)


def _pass_on(context: Context) -> None:
    if not context.inbox.is_dir():
        _end_step(context)
        return
    run = context.run
    for number in range(run.step_guidance + 1, len(run.progress.guidance) + 1):
        text = guidance.in_mid_turn(context, number)
        files.update(inbox.path_of(context.inbox, number), text.encode())


def _end_step(context: Context) -> None:
    if steps.was_launched(context.step_folder):
        steps.ask_to_stop(context.step_folder)


def _journal(
    journal: Journal, context: Context, observer: Observer, message: StoredMessage
) -> None:
    path = context.run_folder / message.secrets_file if message.secrets_file else None
    text, senders_secrets = message.text, []
    if path and path.exists():
        saved = json.loads(path.read_bytes())
        text, senders_secrets = saved["text"], saved["secrets"]
    elif path:
        observer.note(f"{path} is missing, so the agent gets a message with its secret masked")
    event, inputs = MessageReceived(message=text), context.inputs
    if not context.is_elsewhere and (senders_secrets or context.secrets.mask(text) != text):
        inputs = inputs.with_message(text, [*senders_secrets, *context.secrets.find(text.encode())])
        context.secrets.add(inputs.secrets(context.repository.root))
        log.hide(context.secrets)
        frozen_inputs, artifacts = inputs.freeze(context.run_folder, context.secrets)
        event = event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts)
    dest = next_state(journal.run, event)
    entry = journal.append(event, dest, message.actor, context.secrets, message_id=message.id)
    context.run, context.inputs = journal.run, inputs
    if path:
        path.unlink(missing_ok=True)
    observer.entry(entry, journal.run)
