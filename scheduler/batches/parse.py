"""Reads a batch: a TOML file, or a folder of Markdown tasks with their keys in front matter."""

import difflib
import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from loopd.common import titles
from loopd.common.errors import InputError
from loopd.common.front_matter import find_front_matter
from loopd.common.redaction import Secrets
from loopd.common.text import listing, nearest
from loopd.common.urls import is_url
from loopd.runner.operations import naming
from loopd.workspace import textfile

MOST_TASKS = 1000
MOST_BYTES = 256 * 1024 * 1024
_MARKDOWN = (".md", ".markdown")
# Front matter also serves other tools. These are known to be theirs, and get no warning.
_FOREIGN = "title status tags labels date created updated author assignee description id".split()
_CURLY = re.compile(r"[^:]*:[\s\[]*[\u2018-\u201e]")
_NOTHING = ("", "~", "null")
Model = TypeVar("Model", bound=BaseModel)


def _names(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _one(value: object) -> object:
    if isinstance(value, list) and len(value) > 1:
        raise ValueError("should name one task, since a run starts on top of one branch")
    return next(iter(value), None) if isinstance(value, list) else value


def _composed(name: str) -> str:
    """macOS stores the accents of a file's name apart, and people type them joined."""
    return unicodedata.normalize("NFC", name)


_Name = Annotated[str, AfterValidator(_composed)]
_Count = Annotated[int, Field(ge=1, le=10**15)]
_Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Options(BaseModel):
    """A task's own, or at the top of a batch file those of all its tasks."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    repo: str | None = None
    config: str | None = None
    priority: Annotated[int, Field(ge=-(10**9), le=10**9)] = 0
    repeat: bool = False
    base_branch: str | None = None
    engine: str | None = None
    model: str | None = None
    effort: str | None = None
    phases: Annotated[list[str] | None, BeforeValidator(_names)] = None
    preset: str | None = None
    plan: bool | None = None
    max_rounds: _Count | None = None
    max_scopes: _Count | None = None
    budget_usd: _Dollars | None = None
    budget_tokens: _Count | None = None
    budget_time: str | None = None


class Keys(Options):
    name: _Name | None = None
    after: Annotated[_Name | None, BeforeValidator(_one)] = None
    branch: str | None = None


# One of our keys under an opening fence.
_UNREAD = re.compile(
    r"(?:-{3,}|\+{3})[ \t]*\n(?:(?!---|\+{3}).*\n){0,30}?"
    rf"""[ \t]*["']?({"|".join(Keys.model_fields).replace("_", "[ _-]")})["']?[ \t]*[:=]""",
    re.IGNORECASE,
)


class _Table(Keys):
    task: str | None = None
    task_file: str | None = None


class _Top(Options):
    jobs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    task: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Task:
    name: str
    text: str
    file: Path | None
    keys: Keys
    """With absolute paths."""
    source: str
    """Where it stands, for errors."""


@dataclass
class ParsedBatch:
    tasks: list[Task] = field(default_factory=list)
    jobs: int | None = None
    budget_usd: float | None = None
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Of single tasks. They are collected, so that the user can mend them all at once."""


def read(path: Path) -> ParsedBatch:
    if path.suffix.lower() in _MARKDOWN and not path.is_dir():
        return _of_files([path])
    if not path.is_dir():
        return _of_batch_file(path)
    try:
        found = sorted(filter(_is_meant, path.iterdir()), key=_natural_order)
    except OSError as error:
        raise InputError(f"cannot read the folder {path}: {error.strerror}.") from None
    files = [file for file in found if file.suffix.lower() in _MARKDOWN]
    _require_few(len(files), path)
    _require_small(files, path)
    listed = _of_files(files)
    if others := [file.name for file in found if file.suffix.lower() not in _MARKDOWN]:
        listed.warnings.append(f"only .md files are tasks, so this leaves out {listing(others)}.")
    return listed


def _of_files(files: list[Path]) -> ParsedBatch:
    listed = ParsedBatch()
    for file in files:
        try:
            text = textfile.read(file, "task file")
            keys = _checked(Keys, _front_matter(text, file, listed), str(file))
            listed.tasks.append(Task(keys.name or _name_of(file), text, file, keys, str(file)))
        except InputError as error:
            listed.problems.append(str(error))
    return listed


def _of_batch_file(path: Path) -> ParsedBatch:
    values = textfile.read_toml(path, "batch file")
    if not isinstance(values.get("task", []), list):
        raise InputError(f"{path}: start each task with [[task]], in double brackets.")
    top = _checked(_Top, _anchored(values, path), str(path))
    _require_few(len(top.task), path)
    tables = [_anchored(table, path) for table in top.task]
    _require_small([Path(str(t["task_file"])) for t in tables if "task_file" in t], path)
    listed = ParsedBatch(jobs=top.jobs, budget_usd=top.budget_usd)
    defaults = top.model_dump(exclude_unset=True, exclude={"jobs", "budget_usd", "task"})
    for number, table in enumerate(tables, start=1):
        named = f" ({table['name']})" if "name" in table else ""
        try:
            source = f"{path}, task {number}{named}"
            listed.tasks.append(_of_table(table, defaults, source, listed))
        except InputError as error:
            listed.problems.append(str(error))
    return listed


def _of_table(
    table: dict[str, Any], defaults: dict[str, Any], source: str, listed: ParsedBatch
) -> Task:
    """The table wins over its file's front matter, which wins over the top of the batch file."""
    own = _checked(_Table, table, source)
    if own.task is not None and own.task_file is None:
        text, file, front = own.task, None, {}
    elif own.task_file is not None and own.task is None:
        file = Path(own.task_file)
        try:
            text = textfile.read(file, "task file")
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        front = _front_matter(text, file, listed)
    else:
        raise InputError(f"{source}: give the task in one way, `task` or `task_file`.")
    given = own.model_dump(exclude_unset=True, exclude={"task", "task_file"})
    keys = _checked(Keys, defaults | front | given, str(file or source))
    title = Secrets(os.environ).mask(titles.first_line(text))
    name = keys.name or (_name_of(file) if file else naming.slug(title))
    return Task(name, text, file, keys, source)


def _front_matter(text: str, file: Path, listed: ParsedBatch) -> dict[str, Any]:
    """Only our own keys are parsed, so that another tool's loose YAML does no harm."""
    text = f"{text.lstrip()}\n".replace("\xa0", " ")
    front_matter = find_front_matter(text)
    if front_matter is None:
        unread = _UNREAD.match(text)
        if unread:
            raise InputError(
                f"{file}: `{unread[1]}` is in front matter that loopd cannot read. Put it between "
                "two lines of ---, as `key: value`, with no indent."
            )
        return {}
    values = {}
    ignored = []
    for entry in front_matter.entries():
        key = re.sub("[ -]", "_", entry.key.lower())
        if key in values:
            raise InputError(f"{file}: `{entry.key}` is in the front matter twice. Keep one.")
        if key in Keys.model_fields:
            values[key] = _value(entry.text, file)
        elif key in _FOREIGN:
            continue
        elif alike := difflib.get_close_matches(key, Keys.model_fields, 1, cutoff=0.8):
            raise InputError(f"{file}: unknown key `{entry.key}`. Did you mean `{alike[0]}`?")
        else:
            ignored.append(f"`{entry.key}`")
    if ignored:
        listed.warnings.append(f"{listing(ignored)} in the front matter means nothing to loopd.")
    return _anchored({key: value for key, value in values.items() if value not in _NOTHING}, file)


def _value(entry: str, file: Path) -> Any:
    """Every scalar stays text, so that a task called `no` or `1.10` keeps its name."""
    line = entry.partition("\n")[0]
    if _CURLY.match(line):  # YAML would take them for a part of the value
        raise InputError(f'{file}: `{line}` has curly quotes. Write key: "value".')
    try:
        [value] = yaml.load(entry.expandtabs(), yaml.BaseLoader).values()
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError):
        raise InputError(f'{file}: `{line}` is not valid YAML. Write key: "value".') from None
    return value


def _anchored(values: dict[str, Any], file: Path) -> dict[str, Any]:
    """Paths are relative to the file that names them."""
    values = {key.replace("-", "_"): value for key, value in values.items()}
    for key in values.keys() & {"repo", "config", "task_file", "preset"}:
        if isinstance(value := values[key], str) and "\0" not in value:
            path = os.path.normpath(file.absolute().parent / os.path.expanduser(value))
            may_be_a_name = key == "preset" or (key == "repo" and is_url(value))
            is_path = not may_be_a_name or os.path.isdir(path)  # noqa: PTH112
            values[key] = path if is_path else value
    return values


def _checked(model: type[Model], values: dict[str, Any], source: str) -> Model:
    for key in values.keys() - model.model_fields.keys():
        known = list(model.model_fields)
        hint = nearest(key, known) or f" The keys here are: {', '.join(known)}."
        raise InputError(f"{source}: unknown key `{key}`.{hint}")
    for key in (key for key, value in values.items() if "\0" in str(value)):
        raise InputError(f"{source}: `{key}` has a NUL character in it. Take that out.")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        said = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"{source}: `{first['loc'][0]}` {said}.") from None


def _is_meant(file: Path) -> bool:
    """Editors leave hidden files, lock files and backups beside what they edit."""
    aside = file.name.startswith((".", "~")) or file.name.endswith(("~", ".bak"))
    return not (aside or file.stem.lower() == "readme" or file.is_dir())


def _name_of(file: Path) -> str:
    return _composed(file.stem) if file.stem.isprintable() else naming.slug(file.stem)


def _natural_order(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.stem)]


def _require_few(number: int, path: Path) -> None:
    if number > MOST_TASKS:
        raise InputError(f"{path} has {number:,} tasks. Split it into batches of {MOST_TASKS:,}.")


def _require_small(files: list[Path], path: Path) -> None:
    """Before any is read, since a batch is checked whole, in memory."""
    total = 0
    for file in files:
        with suppress(OSError, ValueError):  # what is wrong with one file is said when it is read
            total += min(file.stat().st_size, textfile.MAX_BYTES)
    if total > MOST_BYTES:
        raise InputError(
            f"the tasks of {path} are larger than {MOST_BYTES >> 20} MiB together. Split the batch."
        )
