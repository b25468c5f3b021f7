"""Reads what a run has left on disk and in git, with its secrets masked."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from loopd.providers import registry
from loopd.runner.inputs import Inputs
from loopd.statemachine.errors import LoopdError
from loopd.statemachine.events import StepStarted
from loopd.statemachine.run import Run
from loopd.statemachine.secrets import Secrets
from loopd.statemachine.states import RUNNING
from loopd.statemachine.wording import plain
from loopd.storage import chain, listing
from loopd.storage.database import Database
from loopd.workspace import output
from loopd.workspace.repository import Repository

POLL_SECONDS = 0.2


def logs(
    database: Database, run_id: str, *, follow: bool, only: int | None = None
) -> Iterator[tuple[StepStarted, Iterator[str]]]:
    """Each step that ran a command, with its readable output in blocks of lines."""
    secrets, seen = _secrets(database, _sound_part(database, run_id)), 0
    while True:
        working = follow and _at_work(database, run_id)
        with database.reading() as connection:
            links = chain.read_links(connection, run_id, after=seen)
        for link in links:
            seen = link.seq
            if link.event != StepStarted.type or link.hash != link.digest():
                continue
            step = link.entry().event
            assert isinstance(step, StepStarted)
            # The supervisor of a step that has just begun may not have made its files yet.
            while (
                follow and _at_work(database, run_id, step) and not _has_log(database, run_id, step)
            ):
                time.sleep(POLL_SECONDS)
            if only in (None, step.step) and _has_log(database, run_id, step):
                yield (
                    step,
                    (secrets.mask(plain(text)) for text in _output(database, run_id, step, follow)),
                )
        if not working:
            return
        time.sleep(POLL_SECONDS)


def diff(
    database: Database, run_id: str, *, stat: bool, warn: Callable[[str], None]
) -> Iterator[str]:
    run = _sound_part(database, run_id)
    secrets, masked = _secrets(database, run), False
    ends = (run.created.base, run.progress.draft or run.progress.head)
    repository = Repository(Path(run.created.repo), run.created.git_dir)
    repository.require_present()
    with tempfile.TemporaryFile() as file:
        repository.git("diff-tree", "-M", "--stat" if stat else "--binary", *ends, into=file)
        file.seek(0)
        while line := file.readline(1 << 20).decode(errors="surrogateescape"):
            shown = secrets.mask(line)
            masked |= shown != line
            yield shown
    if masked:
        warn(f"secrets were masked in this diff. `git diff {' '.join(ends)}` has the exact text.")


def _output(database: Database, run_id: str, step: StepStarted, follow: bool) -> Iterator[str]:
    folder, engine = database.home.step(run_id, step.step), registry.Reader(step.adapter)
    readers = (output.Reader(folder), output.Reader(folder, "stderr"))
    while True:
        alive = follow and _at_work(database, run_id, step)
        for reader in readers:
            lines = reader.lines(final=not alive)
            while block := list(islice(lines, 1000)):
                yield "".join(f"{said}\n" for line in block for said in engine.describe(line))
        if not alive:
            return
        time.sleep(POLL_SECONDS)


def _has_log(database: Database, run_id: str, step: StepStarted) -> bool:
    return (database.home.step(run_id, step.step) / "stdout.0.log").exists()


def _at_work(database: Database, run_id: str, step: StepStarted | None = None) -> bool:
    if step and (database.home.step(run_id, step.step) / "exit.json").exists():
        return False
    if step and database.home.step(run_id, step.step + 1).exists():
        return False
    row = listing.find(database.home, run_id)
    return bool(row["status"] == RUNNING or row["step_alive"])


def _sound_part(database: Database, run_id: str) -> Run:
    with database.reading() as connection:
        history = chain.sound_part(connection, run_id)
    if not history:
        raise chain.Damage(run_id, 1, "the first entry is missing or changed")
    return history[-1][1]


def _secrets(database: Database, run: Run) -> Secrets:
    try:
        return Inputs.thaw(run.brief, database.home.run(run.id)).secrets(Path(run.created.repo))
    except LoopdError:
        return Secrets(os.environ)
