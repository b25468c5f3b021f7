"""Shows loopd's log on stderr: warnings always, and everything with `LOOPD_LOG=debug`."""

import logging
import os
from datetime import datetime

from loopd.cli.terminal import screen
from loopd.common.errors import InputError

_LEVELS = {"warning": logging.WARNING, "debug": logging.DEBUG}


def start() -> None:
    """Attach the handler, at the level that `LOOPD_LOG` names."""
    name = os.environ.get("LOOPD_LOG", "").strip().lower() or "warning"
    if name not in _LEVELS:
        raise InputError(f"LOOPD_LOG is {name!r}. Set it to `debug`, or unset it.")
    logger = logging.getLogger("loopd")
    logger.setLevel(_LEVELS[name])
    logger.handlers = [_Handler()]
    logger.propagate = False  # a library may have given the root logger a handler


class _Handler(logging.Handler):
    """Prints each warning once, since a command may read the same file several times."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            time = datetime.fromtimestamp(record.created).time().isoformat("milliseconds")
            source = record.name.removeprefix("loopd.")
            screen.echo(screen.styled(f"{time} {source}: {screen.safe(text)}", dim=True), err=True)
        elif text not in self._warned:
            self._warned.add(text)
            screen.warn(text)
