"""The one place where users' files are read and edited, however an editor has saved them."""

import codecs
import errno
import os
import re
import shutil
import stat
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopd.common.errors import InputError
from loopd.workspace import files

MAX_BYTES = 16 * 1024 * 1024
# UTF-32 first, since its mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# What Windows-1252 would garble: the mark, accents or punctuation of UTF-8, or another script.
_NOT_WESTERN = re.compile(rb"\xef\xbb\xbf|[\xc2\xc3][\x80-\xbf]|\xe2\x80|[\xa1-\xff]{6}")
# Why a line is not TOML, by what stands where the parser gave up.
_SLIPS = {
    "[\u2018-\u201e]": 'Replace its curly quotes with straight ones, as in "text"',
    "[\xa0\u2000-\u200d\u202f\u3000\ufeff]": (
        "A non-breaking or invisible space stands there. Replace it with a plain one"
    ),
    "```|~~~": "Take out the lines of the Markdown code fence",
    "<{7}|={7}|>{7}": "Resolve the merge conflict there",
    ":": "Write key = value, with no colon",
    "//|;": "Start a comment with #",
    r"(?i:true|false|yes|no)\b": "Write true or false, in lower case",
    r",\d": "Write a number with a point and no comma, as in 1000.5",
}


def read(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), f"the {what} {path}")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from None


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read(path, what)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_fix(text, str(error))}.") from None


def _fix(toml: str, error: str) -> str:
    """The line itself is not shown, since it may hold a secret."""
    if error.startswith(("Unescaped", "Invalid hex")):
        return "Put text that has a backslash in 'single quotes'"
    if error.startswith(("Cannot overwrite", "Cannot declare")):
        return "That key or table is there twice. Keep one"
    if place := re.search(r"line (\d+), column (\d+)\)$", error):
        rest = toml.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        for slip, fix in _SLIPS.items():
            if re.match(slip, rest):
                return fix
    return 'Put text in "quotes"' if error.startswith("Invalid value") else "Correct that line"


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
    """Files that were joined have a BOM at the start of each part."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("\n\ufeff+", "\n", text)


def refuse_if_huge(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB. Shorten it.")


def _exactly(data: bytes, source: str) -> str:
    refuse_if_huge(len(data), source)
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{source} is not text that loopd can read. Save it as UTF-8.")
    if encoding == "cp1252" and _NOT_WESTERN.search(data):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(
            f"{source} has mixed encodings, or one that loopd cannot tell: line {line} is not "
            "UTF-8. Save it as UTF-8, and check that line."
        )
    return text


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
