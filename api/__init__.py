"""Starts, resumes and reads runs from Python. These names are public.

A run is the dictionary that `loopd status RUN --json` prints. `LOOPD_HOME` and
`LOOPD_DATABASE_URL` apply as they do to the commands.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict, Unpack

from loopd.common.errors import InputError, LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.common.text import nearest
from loopd.config import engine_flags
from loopd.config.loader import Flags
from loopd.queries import branch_status, event_stream, run_view
from loopd.queries.history import documents
from loopd.runner.base.observer import Observer
from loopd.runner.operations import adopt as adoption
from loopd.runner.operations import integrate as integration
from loopd.runner.operations import issue_sync, stop
from loopd.runner.operations.create import draft_run
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground, telling
from loopd.scheduler.notifications import delivery
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.states import STATUSES
from loopd.storage import chain, reserve, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user
from loopd.storage.rows import RunRow

__all__ = [
    "InputError", "LoopdError", "OwnedError", "cancel", "events", "get", "history", "integrate",
    "pause", "resume", "runs", "start", "tell",
]  # fmt: skip

_Run = dict[str, Any]
_PathLike = str | os.PathLike[str]
_logger = get_logger(__name__)


class _CommonOptions(TypedDict, total=False):
    engine: engine_flags.Given
    model: engine_flags.Given
    effort: engine_flags.Given
    max_rounds: int
    budget_usd: float
    budget_tokens: int
    budget_time: str


class _ResumeOptions(_CommonOptions, total=False):
    max_scopes: int


class _StartOptions(_ResumeOptions, total=False):
    base_branch: str
    phases: list[str]
    plan: bool
    preset: _PathLike


def start(
    task: str | None = None,
    *,
    pr: int | str | None = None,
    adopt: str | None = None,
    repo: _PathLike = ".",
    name: str | None = None,
    branch: str | None = None,
    config: _PathLike | None = None,
    queue: bool = False,
    after: Sequence[str] = (),
    wait: bool = True,
    **options: Unpack[_StartOptions],
) -> _Run:
    """Start a run, like `loopd run -y`, and return it once it stops, or with `queue` at once."""
    is_existing = pr is not None or adopt is not None
    if not (isinstance(task, str) or (task is None and is_existing)):
        raise TypeError(f"give the task's text, and not a {type(task).__name__}")
    if after and not queue:
        raise InputError("`after` places a run in the queue. Add queue=True.")
    home = Home()
    parents = list(dict.fromkeys(_find(home, run).id for run in _as_tuple(after)))
    request = RunRequest(
        task=task or "",
        name=name,
        repo=os.fspath(repo),
        branch=branch,
        config=None if config is None else Path(config),
        flags=_flags(options, _StartOptions),
        queue_entry=QueueEntry().with_parents(parents) if queue else None,
    )
    if is_existing:
        number = None if pr is None else str(pr)
        draft = adoption.draft_for(
            home, request, pr=number, branch=adopt, has_task=task is not None
        )
    else:
        draft = draft_run(home, request)
    return _launch(draft, queue=queue, wait=wait)


def integrate(
    runs: Sequence[str] = (),
    *,
    batch: str | None = None,
    onto: str | None = None,
    repo: _PathLike | None = None,
    name: str | None = None,
    config: _PathLike | None = None,
    queue: bool = False,
    wait: bool = True,
    **options: Unpack[_CommonOptions],
) -> _Run:
    """Merge done runs into one branch, like `loopd integrate -y`, and return it as `start` does."""
    home = Home()
    members = integration.select(
        home,
        [_find(home, run).id for run in _as_tuple(runs)],
        batch=batch,
        repo=None if repo is None else os.fspath(repo),
        onto=onto,
    )
    draft = integration.draft_for(
        home,
        members,
        name=name,
        onto=onto,
        config=None if config is None else Path(config),
        flags=_flags(options, _CommonOptions),
        queue=queue,
    )
    return _launch(draft, queue=queue, wait=wait)


def resume(
    run: str,
    *,
    message: str | None = None,
    from_phase: str | None = None,
    allow: Sequence[str] = (),
    waive: Sequence[str] = (),
    onto: str | None = None,
    update: bool = False,
    config: _PathLike | None = None,
    queue: bool = False,
    wait: bool = True,
    **options: Unpack[_ResumeOptions],
) -> _Run:
    """Resume a run, like `loopd resume -y`. Return it once it stops, or with `queue` at once."""
    overrides = Overrides(
        message=message,
        from_phase=from_phase,
        allow=_as_tuple(allow),
        waive=_as_tuple(waive),
        onto=onto,
        update=update,
        config=None if config is None else Path(config),
        flags=_flags(options, _ResumeOptions),
        interactive=False,
    )
    home = Home()
    with closing(Database(home)) as database:
        run_id = _find(home, run).id
        if queue:
            foreground.enqueue(database, run_id, overrides, now=False, ignore_after=False)
        else:
            foreground.resume(database, run_id, overrides, Observer(), wait=wait)
            delivery.deliver(database, _logger.warning)
    issue_sync.update_comments(home, [run_id], _logger.warning)
    return get(run_id)


def tell(run: str, message: str) -> _Run:
    """Give a run guidance, like `loopd tell`, and return the run at once."""
    if not isinstance(message, str):
        raise TypeError(f"give the message's text, and not a {type(message).__name__}")
    home = Home()
    run_id = _find(home, run).id
    with closing(Database(home)) as database:
        telling.tell(database, run_id, message)
    return get(run_id)


def pause(run: str, *, now: bool = False) -> _Run:
    """Pause a run, like `loopd pause`, and return it."""
    return _stop(run, "pause_now" if now else "pause")


def cancel(run: str) -> _Run:
    """Cancel a run, like `loopd cancel`, and return it."""
    return _stop(run, "cancel")


def get(run: str) -> _Run:
    """Return a run, given its id, its name or the start of its id."""
    home = Home()
    return asdict(branch_status.detailed_view(home, _find(home, run)))


def runs(
    *,
    status: Sequence[str] = (),
    repo: _PathLike | None = None,
    batch: str | None = None,
    limit: int | None = 20,
) -> list[_Run]:
    """Return the matching runs, newest first."""
    for name in _as_tuple(status):
        if name not in STATUSES:
            raise InputError(f"there is no status {name!r}. Choose from: {', '.join(STATUSES)}.")
    home = Home()
    rows = run_queries.newest(
        home,
        limit=None if limit is None else max(limit, 0),
        statuses=_as_tuple(status),
        repo=None if repo is None else run_view.repo_named(os.fspath(repo)),
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    return [asdict(view) for view in run_view.views(home, rows)]


def history(run: str) -> list[dict[str, Any]]:
    """Return a run's journal entries, as `loopd history --json` prints them."""
    home = Home()
    run_id = _find(home, run).id
    with closing(Database(home)) as database, database.reading() as connection:
        return list(documents(chain.read_rows(connection, run_id)))


def events(
    run: str | None = None, *, after: str | None = None, follow: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the entries of one run or of all, as `loopd events` prints them."""
    if not isinstance(after, str | None):
        raise TypeError(f'give the cursor, as in entry["cursor"], and not a {type(after).__name__}')
    home = Home()
    stream = event_stream.EventStream(home, None if run is None else _find(home, run).id, after)
    return stream.follow(warn=_logger.warning) if follow else stream.read()


def _launch(draft: RunDraft, *, queue: bool, wait: bool) -> _Run:
    for warning in draft.warnings:
        _logger.warning(draft.secrets.mask(warning))
    with closing(Database(draft.home)) as database:
        if queue:
            with database.writing() as connection:
                draft.enqueue(connection, user())
        else:
            foreground.start(draft.create(database), Observer(), wait=wait)
            delivery.deliver(database, _logger.warning)
    return get(draft.event.id)


def _stop(run: str, kind: stop_requests.StopKind) -> _Run:
    home = Home()
    with reserve.opening_database(home):
        run_id = _find(home, run).id
        with closing(Database(home)) as database:
            stop.stop_run(database, run_id, kind, Observer())
        issue_sync.update_comments(home, [run_id], _logger.warning)
        return get(run_id)


def _find(home: Home, run: object) -> RunRow:
    if not isinstance(run, str):
        raise TypeError(f'give the id or name, as in run["id"], and not a {type(run).__name__}')
    return run_queries.find(home, run)


def _as_tuple(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str | dict) else tuple(given)


def _flags(options: Any, allowed: type) -> Flags:
    """Convert keyword options to flags, refusing any that the `allowed` TypedDict lacks."""
    for name in options:
        if name not in allowed.__annotations__:
            raise TypeError(f"there is no option {name!r}.{nearest(name, allowed.__annotations__)}")
    preset = options.get("preset")
    if isinstance(preset, os.PathLike):
        options = options | {"preset": str(Path(preset).absolute())}
    return Flags.parse(**options)
