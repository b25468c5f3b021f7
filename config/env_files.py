"""Reads the variables of the project's `.env` files, so that their secrets can be masked."""

import io
import logging
from contextlib import suppress
from pathlib import Path

from dotenv import dotenv_values

from loopd.common.errors import InputError
from loopd.workspace import files, textfile

_MAX_BYTES = 1024 * 1024


def read_variables(path: Path) -> list[dict[str, str]]:
    """Return the file's variables in each form in which they can reach an agent's output.

    A test prints them as a program gets them, and `cat .env` prints each line as it is typed. Many
    programs assume UTF-8, so the file is read that way as well as in its detected encoding.
    """
    data = files.read_left_by_agent(path.resolve(), _MAX_BYTES) or b""
    texts = {data.decode("utf-8-sig", errors="replace")}
    with suppress(InputError):  # the file is not loopd's to check
        texts.add(textfile.decode(data, str(path)))
    variables = []
    for text in sorted(texts):
        variables += [_parse(text), *map(_as_typed, text.splitlines())]
    return variables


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
