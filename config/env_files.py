"""Reads the variables of the project's `.env` files, so that their secrets can be masked."""

import io
import logging
from pathlib import Path

from dotenv import dotenv_values

from loopd.workspace import files

_MAX_BYTES = 1024 * 1024


def read_variables(path: Path) -> list[dict[str, str]]:
    """Return the file's variables as a program gets them, and then each line's as it is typed.

    Both can reach an agent's output: the first from a test, the second from `cat .env`.
    """
    data = files.read_left_by_agent(path.resolve(), _MAX_BYTES) or b""
    text = data.decode("utf-8-sig", errors="replace")
    return [_parse(text), *(_as_typed(line) for line in text.splitlines())]


def _parse(text: str) -> dict[str, str]:
    # python-dotenv logs each line that it cannot parse, but the file is not loopd's to check.
    # The filter is removed again, because a program that embeds loopd may want its own warnings.
    def drop(_record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("dotenv.main")
    logger.addFilter(drop)
    try:
        values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    finally:
        logger.removeFilter(drop)
    return {name: value for name, value in values.items() if value}


def _as_typed(line: str) -> dict[str, str]:
    """Return the line's name with the first word or quoted text after it, escapes unchanged.

    python-dotenv skips a line with a typing error, and a stray quote can swallow later lines. A
    secret on such a line must still be masked.
    """
    name, _, value = line.partition("=")
    name = name.strip().removeprefix("export ").strip()
    value = value.strip()
    if not (name.isidentifier() and value):
        return {}
    if value.startswith(("'", '"')):
        return {name: value[1:].partition(value[0])[0]}
    return {name: value.split()[0]}
