"""Delivers the notifications that are owed, at least once each."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from loopd.common import backoff
from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.text import plain
from loopd.config.schema import Notifier
from loopd.runner.base import notifiers
from loopd.scheduler.notifications import messages
from loopd.storage import clock, locks, outbox
from loopd.storage.database import Database
from loopd.storage.outbox import Notification

# After 1, 2, 4 ... minutes, which together is about eight hours: a night.
MOST_TRIES = 10


def has_work(database: Database) -> bool:
    return bool(outbox.due(database))


def deliver(database: Database, warn: Callable[[str], None]) -> None:
    """It raises nothing. What cannot be sent or noted now stays owed."""
    with suppress(LoopdError, OSError):
        if has_work(database) and (lock := locks.acquire(database.home.lock("notices"), 5)):
            with lock:
                for notification in filter(
                    None, (outbox.reserve(database, n) for n in outbox.due(database))
                ):
                    if error := _attempt(database, notification):
                        warn(f"a notification was not delivered: {error}")


def _attempt(database: Database, notification: Notification) -> str | None:
    problems = []
    try:
        message, targets = messages.compose(database, notification)
    except DatabaseUnavailable:
        raise
    except Exception as error:  # or this notice would hold up all later ones
        problems, targets = [str(error)], []
    # The runs of a batch mostly have the same targets.
    distinct = {_digest(target): (target, repo) for target, repo in targets}
    for digest, (target, repo) in distinct.items():
        if digest in notification.reached:
            continue
        if problem := notifiers.send(target, message, repo):
            problems.append(problem)
        else:
            notification = notification._replace(reached=f"{notification.reached} {digest}".strip())
            outbox.save(database, notification)
    pause = timedelta(seconds=backoff.delay(notification.tries, first=60))
    again = bool(problems) and notification.tries + 1 < MOST_TRIES
    notification = notification._replace(
        tries=notification.tries + 1,
        due_at=clock.stamp(clock.now() + pause) if again else None,
        error=plain("; ".join(problems)) or None,
    )
    outbox.save(database, notification)
    return notification.error


def _digest(target: Notifier) -> str:
    return hashlib.sha256(json.dumps(target).encode()).hexdigest()[:12]
