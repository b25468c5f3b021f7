"""Starts, resumes and reads runs from Python. These names are public.

A run is the dictionary that `loopd status RUN --json` prints. `LOOPD_HOME` and
`LOOPD_DATABASE_URL` hold as they do for the commands.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict, Unpack

from loopd.common.errors import InputError, LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.common.text import nearest
from loopd.config.loader import Flags
from loopd.queries import branch_status, run_view
from loopd.queries.history import documents
from loopd.runner.base.observer import Observer
from loopd.runner.operations import stop
from loopd.runner.operations.create import RunRequest, draft_run
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground
from loopd.scheduler.notifications import delivery
from loopd.statemachine.events import QueueEntry
from loopd.statemachine.states import STATUSES
from loopd.storage import chain, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user
from loopd.storage.rows import RunRow

__all__ = [
    "InputError", "LoopdError", "OwnedError", "cancel", "get", "history", "pause", "resume",
    "runs", "start",
]  # fmt: skip

_Run = dict[str, Any]
_Place = str | os.PathLike[str]
_warn = get_logger("loopd").warning


class _Limits(TypedDict, total=False):
    engine: str
    model: str
    effort: str
    max_rounds: int
    max_scopes: int
    budget_usd: float
    budget_tokens: int
    budget_time: str


class _Options(_Limits, total=False):
    base_branch: str
    phases: list[str]
    plan: bool
    preset: _Place


def start(
    task: str,
    *,
    repo: _Place = ".",
    name: str | None = None,
    branch: str | None = None,
    config: _Place | None = None,
    queue: bool = False,
    wait: bool = True,
    **options: Unpack[_Options],
) -> _Run:
    """As `loopd run -y`: returns once the run rests, or with `queue` at once."""
    if not isinstance(task, str):
        raise TypeError(f"give the task's text, and not a {type(task).__name__}")
    order = RunRequest(
        task=task,
        name=name,
        repo=os.fspath(repo),
        branch=branch,
        config=None if config is None else Path(config),
        flags=_flags(options, _Options),
        queue_entry=QueueEntry() if queue else None,
    )
    draft = draft_run(Home(), order)
    for warning in draft.warnings:
        _warn(draft.secrets.mask(warning))
    with closing(Database(draft.home)) as database:
        if queue:
            with database.writing() as connection:
                draft.enqueue(connection, user())
        else:
            foreground.start(draft.create(database), Observer(), wait=wait)
            delivery.deliver(database, _warn)
    return get(draft.event.id)


def resume(
    run: str,
    *,
    message: str | None = None,
    from_phase: str | None = None,
    allow: Sequence[str] = (),
    waive: Sequence[str] = (),
    onto: str | None = None,
    config: _Place | None = None,
    queue: bool = False,
    wait: bool = True,
    **options: Unpack[_Limits],
) -> _Run:
    """As `loopd resume -y`."""
    changes = Overrides(
        message=message,
        from_phase=from_phase,
        allow=_several(allow),
        waive=_several(waive),
        onto=onto,
        config=None if config is None else Path(config),
        flags=_flags(options, _Limits),
        interactive=False,
    )
    with closing(Database(home := Home())) as database:
        run_id = _find(home, run).id
        if queue:
            foreground.enqueue(database, run_id, changes, now=False, alone=False)
        else:
            foreground.resume(database, run_id, changes, Observer(), wait=wait)
            delivery.deliver(database, _warn)
    return get(run_id)


def pause(run: str, *, now: bool = False) -> _Run:
    """As `loopd pause`."""
    return _stop(run, "pause_now" if now else "pause")


def cancel(run: str) -> _Run:
    """As `loopd cancel`."""
    return _stop(run, "cancel")


def get(run: str) -> _Run:
    """By its id, its name or the start of its id."""
    home = Home()
    return asdict(branch_status.detailed_view(home, _find(home, run)))


def runs(
    *,
    status: Sequence[str] = (),
    repo: _Place | None = None,
    batch: str | None = None,
    limit: int | None = 20,
) -> list[_Run]:
    """The newest first."""
    for unknown in set(_several(status)) - set(STATUSES):
        raise InputError(f"there is no status {unknown!r}. Choose from: {', '.join(STATUSES)}.")
    rows = run_queries.newest(
        home := Home(),
        limit=limit and max(limit, 0),
        statuses=_several(status),
        repo=None if repo is None else run_view.repo_named(os.fspath(repo)),
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    return [asdict(view) for view in run_view.views(home, rows)]


def history(run: str) -> list[dict[str, Any]]:
    """The entries that `loopd history --json` prints."""
    run_id = _find(home := Home(), run).id
    with closing(Database(home)) as database, database.reading() as connection:
        return list(documents(chain.read_rows(connection, run_id)))


def _stop(run: str, kind: stop_requests.StopKind) -> _Run:
    run_id = _find(home := Home(), run).id
    with closing(Database(home)) as database:
        stop.stop_run(database, run_id, kind, Observer())
    return get(run_id)


def _find(home: Home, run: object) -> RunRow:
    if not isinstance(run, str):
        raise TypeError(f'give the id or name, as in run["id"], and not a {type(run).__name__}')
    return run_queries.find(home, run)


def _several(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _flags(options: Any, known: type) -> Flags:
    for unknown in options.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no option {unknown!r}.{nearest(unknown, known.__annotations__)}")
    if isinstance(preset := options.get("preset"), os.PathLike):
        options = options | {"preset": str(Path(preset).absolute())}
    return Flags(**options)
