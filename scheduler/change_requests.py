"""Sends the user's comments to a run as one request for changes, and queues it."""

from collections.abc import Callable, Sequence

from loopd.common.errors import InputError, LoopdError, OwnedError
from loopd.runner.operations.change_request import DraftComment, unsent
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground
from loopd.storage import chain
from loopd.storage.database import Database


def request_changes(
    database: Database, run_id: str, drafts: Sequence[DraftComment], warn: Callable[[str], None]
) -> None:
    """Do what `resume --queue --comment` does. Comments that the run has are not sent again."""
    if not drafts:
        raise InputError("there is no comment to send. Write one first.")
    new = unsent_drafts(database, run_id, drafts)
    if not new:
        return
    changes = Overrides(comments=tuple(new), warn=warn)
    try:
        foreground.enqueue(database, run_id, changes, now=False, ignore_after=False)
    except LoopdError as error:
        if not unsent_drafts(database, run_id, new):  # the same request has come twice at once
            return
        if isinstance(error, OwnedError):
            raise OwnedError(
                f"run {run_id} is at work. Send the comments when it has stopped, or pause it."
            ) from None
        raise


def unsent_drafts(
    database: Database, run_id: str, drafts: Sequence[DraftComment]
) -> list[DraftComment]:
    with database.reading() as connection:
        return unsent(chain.load(connection, run_id), drafts)
