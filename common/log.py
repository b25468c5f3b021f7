"""Logs through the standard `logging` package, with secrets masked.

Modules take their logger from `get_logger`. The command line shows warnings, and with
`LOOPD_LOG=debug` everything. A program that uses the API sets up its own handlers.
"""

import logging
import os
import shlex
import traceback
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from loopd.common.redaction import Secrets
from loopd.common.text import one_line

_LOG_FILE_BYTES = 1024 * 1024
# Those that the environment does not have, such as the values in a run's `.env` files.
_other_secrets = Secrets()


def get_logger(name: str) -> logging.Logger:
    """Return the logger of that name. Its records are masked before any handler sees them."""
    logger = logging.getLogger(name)
    logger.addFilter(_mask_record)
    return logger


def hide(secrets: Secrets) -> None:
    """Mask these secrets too in all that this process logs from now on."""
    _other_secrets.add(secrets)


def command_line(words: Iterable[str]) -> str:
    """Return a command for the log. It is masked first, since quoting can split a secret."""
    return shlex.join(_mask("\0".join(words)).split("\0"))


def report_unexpected(error: BaseException, log_file: Path) -> str:
    """Append an error's traceback to the log file, and return a message that names the file."""
    details = _mask("".join(traceback.format_exception(error)))
    get_logger(__name__).debug("%s", details)
    summary = one_line(_mask(f"unexpected error ({type(error).__name__}: {error})"))
    try:
        _append(log_file, details)
    except OSError as write_error:
        return (
            f"{summary}. Its traceback could not be written to {log_file}: "
            f"{write_error.strerror}. Set LOOPD_LOG=debug to see it."
        )
    return f"{summary}. Its traceback is in {log_file}."


def _append(log_file: Path, text: str) -> None:
    """Add an entry. A full file becomes `loopd.log.1`, so a repeated error cannot fill the disk."""
    log_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if log_file.stat().st_size > _LOG_FILE_BYTES:
            log_file.replace(f"{log_file}.1")
    with log_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{datetime.now().astimezone():%F %T %z}, process {os.getpid()}\n{text}\n")


def _mask_record(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
    record.msg, record.args, record.exc_info = _mask(text), (), None
    return True


def _mask(text: str) -> str:
    secrets = Secrets(os.environ)
    secrets.add(_other_secrets)
    return secrets.mask(text)
