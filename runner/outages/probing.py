"""Runs probes, and records what they find: the start of an outage, its length, and its end."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import nullcontext

from loopd.common.log import get_logger
from loopd.common.redaction import Secrets
from loopd.common.text import file_size, plain
from loopd.runner.base.context import Context
from loopd.runner.outages import resources
from loopd.runner.outages.needs import Needs
from loopd.runner.outages.resources import Resource
from loopd.statemachine.records import storable
from loopd.storage import clock, locks, outages, outbox, reserve
from loopd.storage.database import Database
from loopd.storage.outage_queries import HOST_WIDE, Outage, seconds_between
from loopd.workspace import git

_log = get_logger(__name__)

# The wait between two probes is half of the outage's length so far, within these bounds.
MIN_PROBE_SECONDS = 0.5
MAX_PROBE_SECONDS = 15
NOTIFY_AFTER_SECONDS = 600
# If nothing has needed a resource for this long, a new run that misses it has met another outage.
_UNWATCHED_SECONDS = 3600
# A run for which this much free room is too little is itself too large.
_PLENTY_BYTES = 2 * 1024**3
_PLENTY_AS_SHARE_OF_DISK = 0.1


def first_failing(candidates: Iterable[Resource], secrets: Secrets | None = None) -> Outage | None:
    """Probe resources in turn, and return the outage of the first that fails, not yet recorded."""
    for resource in candidates:
        with git.on_failure(None):
            problem = resource.probe()
        _log.debug("the probe of %s finds: %s", resource.key, problem or "it is available")
        if problem:
            detail = storable(plain((secrets or Secrets(os.environ)).mask(problem)))
            return outages.new(storable(resource.key), resource.name, detail)
    return None


def nearly_full(candidates: Iterable[Resource]) -> Outage | None:
    """Return the outage of a disk that passes its probe, but has had too little room for a run."""
    for resource in candidates:
        if resource.folder is None or not resource.folder.is_dir():
            continue
        total, _, free = shutil.disk_usage(resource.folder)
        plenty = min(_PLENTY_BYTES, int(total * _PLENTY_AS_SHARE_OF_DISK))
        if free < plenty:
            detail = f"the disk of {resource.folder} is full, but for {file_size(free)}"
            outage = outages.new(storable(resource.key), resource.name, storable(plain(detail)))
            return outage._replace(wanted_bytes=min(2 * free, plenty))
    return None


def is_due(outage: Outage) -> bool:
    """Return whether it is time for the next probe."""
    length = seconds_between(outage.since, outage.checked_at)
    delay = min(max(length / 2, MIN_PROBE_SECONDS), MAX_PROBE_SECONDS)
    return outage.reason == "outage" and not 0 <= seconds_between(outage.checked_at) < delay


def refresh(
    database: Database, context: Context, needed: Needs, *, now: bool = False
) -> dict[str, Outage]:
    """Probe what a run lacks, and return the outages that are left."""
    for outage in needed.unavailable(outages.active(database)):
        probe_again(database, context, outage.resource, now=now)
    return outages.active(database)


def probe_again(database: Database, context: Context, key: str, *, now: bool = False) -> None:
    """Probe a resource of the run's when that is due, or `now`, unless someone else is at it."""
    path = database.home.lock(f"probe-{_digest(key)}")
    # A full disk may not take the lock's file, and the host's probes cost next to nothing.
    lock = nullcontext() if key.startswith(HOST_WIDE) else locks.acquire(path, 0)
    if lock is None:
        return
    with lock:
        known = outages.active(database).get(key)
        if known is None or not (is_due(known) or (now and known.reason == "outage")):
            return
        resource = resources.find(context, key)
        try:
            outage = _probe(resource, known, context.secrets) if resource else None
        except OSError as error:  # the runs will meet that too, and find its cause
            _log.debug("%s cannot be probed: %s", key, error)
            outage = None
        if outage is None:
            reserve.refill(database.home)
            outages.end(database, key)
        elif not context.workspace.give_up():
            if seconds_between(known.checked_at, context.run.created_at) > _UNWATCHED_SECONDS:
                outages.end(database, key)
            record_and_notify(database, context, outage)


def record_and_notify(database: Database, context: Context, outage: Outage) -> None:
    """Record an outage, and add its one notification once it has lasted."""
    outage = outages.record(database, outage)
    if outage.seconds >= min(NOTIFY_AFTER_SECONDS, context.config.outage_timeout / 2):
        with database.writing() as connection:
            outbox.add_for_outage(connection, context.run.id, outage)


def _probe(resource: Resource, known: Outage, secrets: Secrets) -> Outage | None:
    wanted, folder = known.wanted_bytes, resource.folder
    if wanted and folder and shutil.disk_usage(folder).free < wanted:
        return known._replace(checked_at=clock.stamp())
    return first_failing([resource], secrets)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:12]
