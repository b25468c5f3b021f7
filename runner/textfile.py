"""The one place where users' files are read, however an editor has saved them."""

import codecs
import re
from pathlib import Path

from loopd.statemachine.errors import InputError

MAX_BYTES = 16 * 1024 * 1024
# UTF-32 first, since its mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FRONT_MATTER = re.compile(
    r"---[ \t]*\n(?:#.*\n)*[\w-]+:.*\n(?:.*\n)*?(?:---|\.\.\.)[ \t]*(?:\n|$)"
)


def read(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), f"the {what} {path}")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from None


def decode(data: bytes, source: str) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB. Shorten it.")
    try:
        text = data.decode(_encoding(data))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{source} is not text that loopd can read. Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def without_front_matter(text: str) -> str:
    match = _FRONT_MATTER.match(text)
    return text[match.end() :].lstrip("\n") if match else text


def title(text: str) -> str:
    """The first line that says something, without its Markdown."""
    lines = (line.strip(" \t#*_>`-=") for line in without_front_matter(text)[:4096].splitlines())
    return next(filter(None, lines), "task")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 with no mark: in Latin script every other byte is zero.
    for zeros, others, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
        if data[zeros:200:2].count(0) > len(data[:200]) / 3 and 0 not in data[others:200:2]:
            return encoding
    try:
        data.decode()
    except UnicodeError:
        return "cp1252"  # what Windows calls ANSI
    return "utf-8"
