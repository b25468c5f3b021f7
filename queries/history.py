"""A run's journal and its change, as commands print them. It works on a damaged run too."""

import json
import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from typing import Any

from loopd.common.errors import InputError, LoopdError
from loopd.common.redaction import Secrets
from loopd.config import repos
from loopd.config.snapshot import Inputs
from loopd.statemachine.run import Run
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.home import Home

COLUMNS = ("seq", "at", "event", "from", "to", "actor", "data", "hash")


def columns(link: chain.JournalRow) -> dict[str, Any]:
    return dict(zip(COLUMNS, (*link[1:8], link.hash), strict=True))


def documents(links: list[chain.JournalRow]) -> Iterator[dict[str, Any]]:
    """In a team, each also has the host that the run was on."""
    host = None
    for link in links:
        data = _parsed(link.data)
        host = (data.get("host") if isinstance(data, dict) else None) or host
        yield columns(link) | {"data": data} | ({"host": host} if host else {})


def _parsed(data: str) -> object:
    """A damaged journal is shown too; `verify` says what is wrong with it."""
    try:
        return json.loads(data)
    except ValueError:
        return data


def diff(
    database: Database, run_id: str, *, form: str, warn: Callable[[str], None]
) -> Generator[str, None, None]:
    """`form` is git's option for it."""
    run = last_valid_state(database, run_id)
    known, masked = secrets_of(database.home, run), False
    ends = (run.created.base, run.progress.newest)
    if not (repository := repos.with_commits(database.home, run)):
        where = f"only on {run.host}" if run.host else f"not in {run.created.repo}"
        raise InputError(
            f"the commits of run {run_id} are {where}. Run `loopd diff` where they are."
        )
    repository.require_present()
    with tempfile.TemporaryFile() as file:
        repository.git("diff-tree", "-M", form, *ends, into=file)
        file.seek(0)
        while line := file.readline(1 << 20).decode(errors="surrogateescape"):
            shown = known.mask(line)
            masked |= shown != line
            yield shown
    if masked:
        warn(f"secrets were masked in this diff. `git diff {' '.join(ends)}` has the exact text.")


def last_valid_state(database: Database, run_id: str) -> Run:
    with database.reading() as connection:
        history = chain.valid_prefix(connection, run_id)
    if not history:
        raise chain.DamagedJournal(run_id, 1, "the first entry is missing or changed")
    return history[-1][1]


def secrets_of(home: Home, run: Run) -> Secrets:
    try:
        return Inputs.load(run, home).secrets(home.checkout(run.created.repo))
    except LoopdError:
        return Secrets(os.environ)
