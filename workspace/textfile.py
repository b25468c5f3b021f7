"""Reads and edits the user's text files, whichever supported encoding they were saved in."""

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
from typing import IO, Any

from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.workspace import files

_log = get_logger(__name__)

MAX_BYTES = 16 * 1024 * 1024
_EDIT_ATTEMPTS = 5
# The supported codecs, with the names that the user sees. `utf_16` is the one with a BOM.
_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16LE",
    "utf_16_be": "UTF-16BE",
    "cp1252": "Windows-1252",
}
# The fix for a TOML error, by the text at the position where the parser stopped.
_TOML_FIXES = {
    "[\u2018-\u201e]": 'Replace its curly quotes with straight ones, as in "text"',
    "[\xa0\u2000-\u200d\u202f\u3000\ufeff]": (
        "There is a non-breaking or invisible space there. Replace it with a plain one"
    ),
    "```|~~~": "Take out the lines of the Markdown code fence",
    "<{7}|={7}|>{7}": "Resolve the merge conflict there",
    ":": "Write key = value, with no colon",
    "//|;": "Start a comment with #",
    r"(?i:true|false|yes|no)\b": "Write true or false, in lower case",
    r",\d": "Write a number with a point and no comma, as in 1000.5",
}


def read(path: Path, what: str) -> str:
    """Return the text of a user's file. `what` names it in messages, such as "task file"."""
    try:
        with path.open("rb") as file:
            return read_stream(file, f"the {what} {path}")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from None


def read_stream(stream: IO[bytes], source: str) -> str:
    """Return the text that a user has supplied, and log a warning if it was not UTF-8."""
    text, encoding = _decode_with_encoding(stream.read(MAX_BYTES + 1), source)
    if encoding != "utf_8":
        _log.warning(
            "%s is not UTF-8, and was read as %s. If that is wrong, save it as UTF-8.",
            source,
            _ENCODINGS[encoding],
        )
    return normalized(text)


def read_toml(path: Path, what: str) -> dict[str, Any]:
    return parse_toml(read(path, what), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. {_toml_fix(text, str(error))}."
        ) from None


def _toml_fix(toml: str, error: str) -> str:
    """Return advice for a TOML error. It never quotes the line, which may hold a secret."""
    if error.startswith(("Unescaped", "Invalid hex")):
        return "Put text that has a backslash in 'single quotes'"
    if error.startswith(("Cannot overwrite", "Cannot declare")):
        return "That key or table is there twice. Keep one"
    position = re.search(r"line (\d+), column (\d+)\)$", error)
    if position:
        rest = toml.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :]
        for pattern, fix in _TOML_FIXES.items():
            if re.match(pattern, rest):
                return fix
    return 'Put text in "quotes"' if error.startswith("Invalid value") else "Correct that line"


def edit(path: Path, change: Callable[[str], str], *, scratch: str) -> None:
    """Replace the file's text atomically, and keep its encoding and byte order.

    `change` gets the text with its BOM and line endings. `scratch` names a temporary file in the
    same folder. A later edit with the same name removes one that a crash has left behind.
    """
    path = Path(os.path.realpath(path))
    draft = path.with_name(scratch)
    try:
        for _ in range(_EDIT_ATTEMPTS):
            old = _read_if_writable(path)
            new = _changed(old, change)
            if new == old:
                return
            _write_with_permissions_of(path, draft, new)
            if _read_if_writable(path) == old:  # otherwise an editor has saved it meanwhile
                draft.replace(path)
                files.sync(path)
                return
        raise InputError("something else keeps changing it.")
    finally:
        with suppress(OSError):
            draft.unlink()


def _changed(data: bytes, change: Callable[[str], str]) -> bytes:
    _, encoding = _decode_with_encoding(data, "it")
    if encoding == "utf_16":  # this codec would write the machine's byte order, not the file's
        encoding = "utf_16_be" if data.startswith(codecs.BOM_UTF16_BE) else "utf_16_le"
    return change(data.decode(encoding)).encode(encoding, "xmlcharrefreplace")


def _read_if_writable(path: Path) -> bytes:
    """Return the file's bytes, or raise if the user has made it read-only.

    Replacing a file needs only the folder's permission, so its own is checked here.
    """
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) and mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is not a writable file")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _write_with_permissions_of(original: Path, path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600, exist_ok=False)
    path.write_bytes(data)
    with suppress(PermissionError):
        os.chown(path, original.stat().st_uid, original.stat().st_gid)
    shutil.copymode(original, path)
    files.sync(path)


def decode(data: bytes, source: str) -> str:
    """Return text that is not an input of loopd, such as an agent's, with no encoding warning."""
    text, _ = _decode_with_encoding(data, source)
    return normalized(text)


def normalized(text: str) -> str:
    """Return the text with LF line endings and no BOM, of which joined files have several."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("\n\ufeff+", "\n", text)


def refuse_if_huge(size: int, source: str) -> None:
    if size > MAX_BYTES:
        fix = "Shorten it."
        if source.lower().endswith((".json", ".jsonl", ".ndjson")):
            fix += " If it is a tracker's export, pick its tasks with jq for `loopd batch -`."
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB. {fix}")


def _decode_with_encoding(data: bytes, source: str) -> tuple[str, str]:
    """Return the text, with its line endings unchanged, and the codec that it was read with."""
    refuse_if_huge(len(data), source)
    if b"\0" not in data:  # UTF-16 without a BOM can be valid UTF-8 too, but then it has NULs
        with suppress(UnicodeDecodeError):
            return data.decode(), "utf_8"
    import charset_normalizer  # slow to import, and few files need it

    match = charset_normalizer.from_bytes(
        data, cp_isolation=list(_ENCODINGS), threshold=0.5, preemptive_behaviour=False
    ).best()
    # What starts with the BOM of UTF-8 has declared its encoding, and is damaged if it gets here.
    if match is None or "\0" in str(match) or data.startswith(codecs.BOM_UTF8):
        raise InputError(f"{source} is not text that loopd can read. Save it as UTF-8.")
    return str(match), match.encoding
