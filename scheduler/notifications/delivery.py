"""Delivers the pending notifications, at least once each."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from loopd.common import backoff
from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.log import get_logger, report_unexpected
from loopd.common.text import plain
from loopd.config.schema import Notifier
from loopd.runner.base import notifiers
from loopd.scheduler.errors import report_error
from loopd.scheduler.notifications import messages
from loopd.storage import clock, locks, outbox
from loopd.storage.database import Database
from loopd.storage.outbox import Notification

logger = get_logger(__name__)

# The delays are 1, 2, 4 ... minutes, which add up to about eight hours: a night.
FIRST_DELAY_SECONDS = 60
MAX_TRIES = 10


def has_work(database: Database) -> bool:
    return bool(outbox.due(database))


def deliver(database: Database, warn: Callable[[str], None]) -> None:
    """Send the notifications that are due. This raises nothing: what fails stays pending."""
    try:
        _deliver_due(database, warn)
    except (LoopdError, OSError) as error:
        logger.debug("notifications stay pending: %s", error)
    except Exception as error:  # a notification must not end the daemon or fail a run's command
        warn(f"notifications stay pending: {report_unexpected(error, database.home.log_file)}")


def _deliver_due(database: Database, warn: Callable[[str], None]) -> None:
    if not has_work(database):
        return
    lock = locks.acquire(database.home.lock("notices"), 5)
    if lock is None:
        return
    with lock:
        for notification in outbox.due(database):
            reserved = outbox.reserve(database, notification)
            if reserved is None:
                continue
            error = _attempt(database, reserved)
            if error:
                warn(f"a notification was not delivered: {error}")


def _attempt(database: Database, notification: Notification) -> str | None:
    """Send a notification to the targets that lack it. Record and return what has failed."""
    try:
        message, targets = messages.compose(database, notification)
    except DatabaseUnavailable:
        raise
    except Exception as error:  # or this notification would block all later ones
        return _record_attempt(database, notification, [report_error(error, database.home)])
    problems = []
    # The runs of a batch mostly have the same targets.
    distinct = {_digest(target): (target, repo) for target, repo in targets}
    for digest, (target, repo) in distinct.items():
        if digest in notification.reached:
            continue
        try:
            problem = notifiers.send(target, message, repo)
        except Exception as error:  # or this target would block the others
            problem = report_error(error, database.home)
        if problem:
            problems.append(problem)
        else:
            notification = replace(notification, reached=f"{notification.reached} {digest}".strip())
            outbox.save(database, notification)
    return _record_attempt(database, notification, problems)


def _record_attempt(
    database: Database, notification: Notification, problems: list[str]
) -> str | None:
    """Count the attempt, set the time of the next one if it has failed, and return its error."""
    tries = notification.tries + 1
    error = plain("; ".join(problems)) or None
    due_at = None
    if problems and tries < MAX_TRIES:
        delay = backoff.delay(notification.tries, first=FIRST_DELAY_SECONDS)
        due_at = clock.stamp(clock.now() + timedelta(seconds=delay))
    outbox.save(database, replace(notification, tries=tries, due_at=due_at, error=error))
    logger.debug("notification %s, attempt %s: %s", notification.key, tries, error or "delivered")
    return error


def _digest(target: Notifier) -> str:
    return hashlib.sha256(json.dumps(target).encode()).hexdigest()[:12]
