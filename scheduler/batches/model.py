"""The keys of a task and their checks, and a batch as it was read, whatever its format."""

import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.common.urls import is_url
from loopd.workspace import textfile

MAX_TASKS = 1000
MAX_BYTES = 256 * 1024 * 1024
PRIORITY_WORDS = {
    2: ("highest", "critical", "urgent", "blocker", "p0"),
    1: ("high", "major", "p1"),
    0: ("medium", "normal", "none", "p2"),
    -1: ("low", "minor", "p3"),
    -2: ("lowest", "trivial", "p4"),
}
Model = TypeVar("Model", bound=BaseModel)


def _split_names(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _as_arguments(value: object) -> object:
    """Return one value, or a table of them by role, as the list that the command line gives."""
    if isinstance(value, dict) and all(isinstance(item, str) for item in value.values()):
        return [f"{role}={item}" for role, item in value.items()]
    if value is None or isinstance(value, list):
        return value
    if not isinstance(value, str):
        raise ValueError('should be a name in quotes, or a list such as ["a", "reviewer=b"]')
    return [value]


def _as_name(value: object) -> object:
    """Accept a number too, since that is what many trackers have for an id."""
    is_name = isinstance(value, str | int) and not isinstance(value, bool)
    return compose_accents(str(value)) if is_name else value


def _as_priority(value: object) -> object:
    word = value.strip().lower() if isinstance(value, str) else ""
    if not word[:1].isalpha():
        return value
    for priority, words in PRIORITY_WORDS.items():
        if word in words:
            return priority
    raise ValueError("should be a whole number, or a word such as high, medium or low")


def _as_names(value: object) -> object:
    given = value if isinstance(value, list) else [value]
    names = [_as_name(name) for name in given if name is not None]
    if not all(isinstance(name, str) for name in names):
        raise ValueError('should be a task\'s name in quotes, or a list such as ["a", "b"]')
    return list(dict.fromkeys(str(name) for name in names if name))


def compose_accents(name: str) -> str:
    """Return the NFC form, since people type that and macOS stores a file's name in NFD."""
    return unicodedata.normalize("NFC", name)


_Name = Annotated[str, BeforeValidator(_as_name)]
_ForEachRole = Annotated[list[str] | None, BeforeValidator(_as_arguments)]
_Count = Annotated[int, Field(ge=1, le=10**15)]
_Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class TaskOptions(BaseModel):
    """The options of one task. At the top of a batch file they are the defaults for all tasks."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    repo: str | None = None
    config: str | None = None
    priority: Annotated[int, Field(ge=-(10**9), le=10**9), BeforeValidator(_as_priority)] = 0
    repeat: bool = False
    base_branch: str | None = None
    engine: _ForEachRole = None
    model: _ForEachRole = None
    effort: _ForEachRole = None
    phases: Annotated[list[str] | None, BeforeValidator(_split_names)] = None
    preset: str | None = None
    plan: bool | None = None
    max_rounds: _Count | None = None
    max_scopes: _Count | None = None
    budget_usd: _Dollars | None = None
    budget_tokens: _Count | None = None
    budget_time: str | None = None


class Keys(TaskOptions):
    name: _Name | None = None
    after: Annotated[list[str], BeforeValidator(_as_names)] = []
    branch: str | None = None


@dataclass(frozen=True)
class Task:
    name: str
    text: str
    file: Path | None
    keys: Keys
    """The paths among them are absolute."""
    source: str
    """Where the task is defined, for error messages."""


@dataclass
class ParsedBatch:
    tasks: list[Task] = field(default_factory=list)
    jobs: int | None = None
    budget_usd: float | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each task that is not in `tasks` is left out, by its name. `after` may name these."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The problems of single tasks. They are collected, so the user can fix all at once."""


def resolve_paths(values: dict[str, Any], file: Path) -> dict[str, Any]:
    """Make the paths absolute. They are relative to the file that names them."""
    values = {key.replace("-", "_"): value for key, value in values.items()}
    for key in values.keys() & {"repo", "config", "task_file", "preset"}:
        value = values[key]
        if isinstance(value, str) and "\0" not in value:
            path = os.path.normpath(file.absolute().parent / os.path.expanduser(value))
            may_be_a_name = key == "preset" or (key == "repo" and is_url(value))
            is_path = not may_be_a_name or os.path.isdir(path)  # noqa: PTH112
            values[key] = path if is_path else value
    return values


def validate(model: type[Model], values: dict[str, Any], source: str) -> Model:
    known = list(model.model_fields)
    for key, value in values.items():
        if key not in known:
            hint = nearest(key, known) or f" The keys here are: {', '.join(known)}."
            raise InputError(f"{source}: unknown key `{key}`.{hint}")
        if "\0" in str(value):
            raise InputError(f"{source}: `{key}` has a NUL character in it. Remove that.")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"{source}: `{first['loc'][0]}` {problem}.") from None


def check_task_count(number: int, source: Path | str) -> None:
    if number > MAX_TASKS:
        raise InputError(f"{source} has {number:,} tasks. Split it into batches of {MAX_TASKS:,}.")


def check_total_size(files: list[Path], path: Path | str) -> None:
    """Refuse too large a batch before any file is read, since it is checked whole, in memory."""
    total = 0
    for file in files:
        with suppress(OSError, ValueError):  # a file's own problem is reported when it is read
            total += min(file.stat().st_size, textfile.MAX_BYTES)
    if total > MAX_BYTES:
        raise InputError(
            f"the tasks of {path} are larger than {MAX_BYTES >> 20} MiB together. Split the batch."
        )
