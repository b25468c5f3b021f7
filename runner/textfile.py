"""The one place where users' files are read and edited, however an editor has saved them."""

import codecs
import errno
import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from loopd.statemachine.errors import InputError
from loopd.workspace import files

MAX_BYTES = 16 * 1024 * 1024
# UTF-32 first, since its mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_FRONT_MATTER = re.compile(
    r"---[ \t]*\n(?:(?:#.*)?\n)*[\"']?[\w-]+[\"']?[ \t]*:.*\n(?:.*\n)*?(?:---|\.\.\.)[ \t]*(?:\n|$)"
)


def read(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), f"the {what} {path}")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from None


def edit(path: Path, change: Callable[[str], str], *, scratch: str) -> None:
    """Replace the file at one stroke. `change` gets the text with its BOM and line endings.

    `scratch` names a file beside it. With the same name, a later edit clears what a crash has left.
    """
    path = Path(os.path.realpath(path))
    draft = path.with_name(scratch)
    try:
        for _ in range(5):
            old = _editable(path)
            text = change(_exactly(old, "it"))
            if (new := text.encode(_encoding(old), "xmlcharrefreplace")) == old:
                return
            _write_like(path, draft, new)
            if _editable(path) == old:  # or an editor has saved it meanwhile
                draft.replace(path)
                files.sync(path)
                return
        raise InputError("something else keeps changing it.")
    finally:
        with suppress(OSError):
            draft.unlink()


def _editable(path: Path) -> bytes:
    """Replacing needs only the folder's permission, so the file's own is checked here."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) and mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is not a writable file")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _write_like(model: Path, path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600, exist_ok=False)
    path.write_bytes(data)
    with suppress(PermissionError):
        os.chown(path, model.stat().st_uid, model.stat().st_gid)
    shutil.copymode(model, path)
    files.sync(path)


def decode(data: bytes, source: str) -> str:
    return normalized(_exactly(data, source))


def normalized(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _exactly(data: bytes, source: str) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB. Shorten it.")
    try:
        text = data.decode(_encoding(data))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{source} is not text that loopd can read. Save it as UTF-8.")
    return text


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
