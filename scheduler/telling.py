"""`tell`, for every interface: stores a message, and has a run that is done go on with it."""

import time
from collections.abc import Callable

from loopd.common.errors import LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.runner.operations.overrides import Overrides
from loopd.runner.operations.stop import OWNER_TIMEOUT_SECONDS
from loopd.runner.operations.tell import store_message
from loopd.scheduler import detached, foreground
from loopd.statemachine.states import DONE
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.liveness import Liveness
from loopd.storage.rows import RunRow

logger = get_logger(__name__)


def tell(
    database: Database, run_id: str, message: str, warn: Callable[[str], None] = logger.warning
) -> bool:
    """Give a run a message, and return whether that has reopened it."""
    state = store_message(database, run_id, message)
    if state != DONE or run_queries.find(database.home, run_id).attached:
        return False  # `attach` offers to resume the run when its user leaves
    try:
        _reopen(database, run_id, Overrides(keeps_batch_budget=True, warn=warn))
    except LoopdError as error:
        failure = LoopdError(f"{error}\nThe message is kept. To go on: loopd resume {run_id}")
        failure.exit_code = error.exit_code
        raise failure from None
    return True


def _reopen(database: Database, run_id: str, changes: Overrides) -> None:
    """Resume the run once its last owner has left, unless someone else has done so by then."""
    deadline = time.monotonic() + OWNER_TIMEOUT_SECONDS
    while True:
        row = run_queries.find(database.home, run_id)
        if row.state != DONE or not row.pending_messages:
            return
        try:
            if _is_for_a_daemon(database, row):
                foreground.enqueue(database, run_id, changes, now=False, ignore_after=False)
            else:
                detached.resume(database.home, run_id, changes)
            return
        except OwnedError:
            if time.monotonic() > deadline:
                raise


def _is_for_a_daemon(database: Database, row: RunRow) -> bool:
    """Return whether the run goes to the queue. Only there does its batch's budget hold it."""
    home = database.home
    if row.batch and "--budget-usd" in run_queries.find_batch(home, row.batch).reached_limits():
        return True
    return row.elsewhere or (row.managed and Liveness(home).has_daemon_for(row))
