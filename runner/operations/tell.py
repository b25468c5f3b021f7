"""Stores a message for a run's owner. `scheduler/telling.py` also reopens a run that is done."""

import json
import os
import uuid
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.markdown import SECTION
from loopd.runner.base.context import Context
from loopd.runner.operations.resume import require_resumable
from loopd.statemachine.records import storable
from loopd.statemachine.states import CANCELLED, DONE
from loopd.storage import chain, messages
from loopd.storage.database import Database
from loopd.storage.journal import user
from loopd.workspace import files

MAX_LENGTH = SECTION


def store_message(database: Database, run_id: str, message: str) -> str:
    """Check a message and store it, masked. Return the state that the run was in."""
    _require_a_user()
    text = _checked(message)
    with database.reading() as connection:
        run = chain.load(connection, run_id)
    state = run.state
    if state != CANCELLED:
        context = Context(database.home, run)
        if state == DONE:
            require_resumable(context)
        masked = context.secrets.mask(text)
        secrets_file = _save_unmasked(context, text).name if masked != text else None
        state = messages.add(database, run_id, user(), masked, secrets_file)
    if state == CANCELLED:
        raise InputError(
            f"run {run_id} is cancelled. To go on from its work, use "
            f'`loopd fork {run_id} --at {run.seq} --message "..."`.'
        )
    return state


def _require_a_user() -> None:
    """Refuse a run's agent, since coders and reviewers take a message for the user's word."""
    own_run = os.environ.get("LOOPD_RUN_ID")
    if own_run and os.environ.get("LOOPD_ROLE"):
        raise InputError(
            f"an agent of run {own_run} cannot send guidance, which only the user gives. "
            "Say it in your answer, or ask as your prompt describes."
        )


def _checked(message: str) -> str:
    text = storable(message).replace("\0", "").strip()  # PostgreSQL's text cannot contain a NUL
    if not text:
        raise InputError('the message is empty. Give some guidance, as in "Keep the old flag".')
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"the message has more than {MAX_LENGTH:,} characters. Shorten it, or save the long "
            "part in a file that the coder can read, and name that file."
        )
    return text


def _save_unmasked(context: Context, text: str) -> Path:
    """Save a message with its secrets, which the owner's environment may not know as such."""
    if context.is_elsewhere:
        raise InputError(
            "the message contains a secret, which the database never gets. Remove it, or give "
            f"the message on {context.run.host}."
        )
    secrets = list(context.secrets.find(text.encode()))
    path = files.write(context.run_folder / f"message-{uuid.uuid4().hex[:8]}.json", "")
    path.chmod(0o600)
    path.write_text(json.dumps({"text": text, "secrets": secrets}))
    files.sync(path)
    return path
