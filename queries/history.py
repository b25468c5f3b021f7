"""Reads a run's journal and its diff for the commands. It also works on a damaged run."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator

from loopd.common.errors import LoopdError
from loopd.common.redaction import Secrets
from loopd.config.snapshot import Inputs
from loopd.queries import changes, entry_json
from loopd.statemachine.run import Run
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.home import Home


def documents(rows: list[chain.JournalRow]) -> Iterator[entry_json.Document]:
    """Yield a run's entries as JSON objects."""
    host = None
    for row in rows:
        document = entry_json.document(row._asdict(), host)
        host = document.get("host")
        yield document


def diff(
    database: Database, run_id: str, *, git_option: str, warn: Callable[[str], None]
) -> Generator[str, None, None]:
    """Yield the run's diff line by line, masked. `git_option` is the format, such as `--stat`."""
    run = last_valid_state(database, run_id)
    secrets = secrets_of(database.home, run)
    masked = False
    ends = (run.created.base, run.progress.newest)
    repository = changes.repository_of(database.home, run)
    with tempfile.TemporaryFile() as file:
        repository.git("diff-tree", "-M", git_option, *ends, into=file)
        file.seek(0)
        while line := file.readline(1 << 20).decode(errors="surrogateescape"):
            masked_line = secrets.mask(line)
            masked |= masked_line != line
            yield masked_line
    if masked:
        warn(f"secrets were masked in this diff. `git diff {' '.join(ends)}` has the exact text.")


def last_valid_state(database: Database, run_id: str) -> Run:
    """Return the run's state after the last entry that is not damaged."""
    with database.reading() as connection:
        history = chain.valid_prefix(connection, run_id)
    if not history:
        raise chain.DamagedJournal(run_id, 1, "the first entry is missing or changed")
    return history[-1][1]


def secrets_of(home: Home, run: Run) -> Secrets:
    """Return the secrets to mask for a run, or the environment's if its inputs are unreadable."""
    try:
        return Inputs.load(run, home).secrets(home.checkout(run.created.repo))
    except LoopdError:
        return Secrets(os.environ)
