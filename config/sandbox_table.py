"""Adds to the [sandbox] of a config file, and leaves the rest of its text as the user wrote it."""

import re
import tomllib
from contextlib import suppress
from os.path import lexists
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from loopd.common.errors import InputError
from loopd.config import loader, scaffold
from loopd.config.loader import Values
from loopd.workspace import textfile


def lines(additions: Values) -> str:
    return tomlkit.dumps({"sandbox": additions})


def add(path: Path, additions: Values) -> None:
    """Set the keys. A list gets its new entries after those that it has."""
    try:
        if not lexists(path):
            path.touch()
        textfile.edit(path, lambda text: _edited(text, additions), scratch=f".{path.name}.loopd")
    except (OSError, InputError) as error:
        why = f"{error.strerror}." if isinstance(error, OSError) else error
        raise InputError(f"cannot change {path}: {why} Add the lines by hand.") from None


def _edited(original: str, additions: Values) -> str:
    text = textfile.normalized(original)
    with suppress(TOMLKitError, ValueError, TypeError):
        wanted = loader.merged(tomllib.loads(text), {"sandbox": additions})
        edited = _with_values(text, {key: wanted["sandbox"][key] for key in additions})
        if tomllib.loads(edited) == wanted:
            mark = "\ufeff" if original.startswith("\ufeff") else ""
            return mark + (edited.replace("\n", "\r\n") if "\r\n" in original else edited)
    raise InputError("loopd cannot keep its layout.")


def _with_values(text: str, values: Values) -> str:
    document = tomlkit.parse(text)
    if "sandbox" not in document:
        return "\n\n".join(filter(None, [text.rstrip("\n"), lines(values)]))
    table = document["sandbox"]
    new = {key: value for key, value in values.items() if key not in table}
    for key in values.keys() - new.keys():
        if isinstance(table[key], list):
            table[key].extend(each for each in values[key] if each not in table[key])
        else:
            table[key] = values[key]
    # tomlkit would put a new key after the comments that introduce the next table.
    text = document.as_string()
    for key in new.keys() & scaffold.SANDBOX_EXAMPLES:  # the key takes the place of its example
        text = text.replace(f"\n# {tomlkit.dumps({key: scaffold.SANDBOX_EXAMPLES[key]})}", "\n")
    header = re.search(r"^[ \t]*\[ *sandbox *\].*\n(?:[ \t]*kind *=.*\n)?", text, re.MULTILINE)
    if header:
        return text[: header.end()] + tomlkit.dumps(new) + text[header.end() :]
    table.update(new)
    return document.as_string()
