"""The request to stop a step. It is no signal, since a stored pid may be another process's now."""

import os
import stat
from contextlib import suppress


def request(folder: str) -> None:
    """Make the file `stop`. On a disk that has no room even for that, make the job read-only."""
    try:
        os.close(os.open(f"{folder}/stop", os.O_WRONLY | os.O_CREAT, 0o666))
    except OSError:
        with suppress(FileNotFoundError):
            os.chmod(f"{folder}/job.json", stat.S_IRUSR)


def is_requested(folder: str) -> bool:
    if os.path.exists(f"{folder}/stop"):
        return True
    try:
        return not os.stat(f"{folder}/job.json").st_mode & stat.S_IWUSR
    except FileNotFoundError:
        return False
