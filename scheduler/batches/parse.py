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

STDIN = Path("-")
MAX_TASKS = 1000
MAX_BYTES = 256 * 1024 * 1024
_MARKDOWN = (".md", ".markdown")
# Front matter also serves other tools. These are known to be theirs, and get no warning.
_OTHER_KEYS = "title status tags labels date created updated author assignee description id".split()
_CURLY_QUOTES = re.compile(r"[^:]*:[\s\[]*[\u2018-\u201e]")
_NULL_VALUES = ("", "~", "null")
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


def _as_names(value: object) -> object:
    if value is None:
        return []
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError('should be a task\'s name in quotes, or a list such as ["a", "b"]')
    return list(dict.fromkeys(_compose_accents(name) for name in names if name))


def _compose_accents(name: str) -> str:
    """Return the NFC form, since people type that and macOS stores a file's name in NFD."""
    return unicodedata.normalize("NFC", name)


_Name = Annotated[str, AfterValidator(_compose_accents)]
_ForEachRole = Annotated[list[str] | None, BeforeValidator(_as_arguments)]
_Count = Annotated[int, Field(ge=1, le=10**15)]
_Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class TaskOptions(BaseModel):
    """The options of one task. At the top of a batch file they are the defaults for all tasks."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    repo: str | None = None
    config: str | None = None
    priority: Annotated[int, Field(ge=-(10**9), le=10**9)] = 0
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


# Finds one of our keys under an opening fence, in front matter that could not be parsed.
_UNPARSED_KEY = re.compile(
    r"(?:-{3,}|\+{3})[ \t]*\n(?:(?!---|\+{3}).*\n){0,30}?"
    rf"""[ \t]*["']?({"|".join(Keys.model_fields).replace("_", "[ _-]")})["']?[ \t]*[:=]""",
    re.IGNORECASE,
)


class _TaskTable(Keys):
    task: str | None = None
    task_file: str | None = None


class _BatchFile(TaskOptions):
    jobs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    task: list[dict[str, Any]] = []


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


def read(path: Path) -> ParsedBatch:
    if path.suffix.lower() in _MARKDOWN and not path.is_dir():
        return _read_task_files([path])
    if not path.is_dir():
        return _read_batch_file(path)
    try:
        found = sorted(filter(_may_be_a_task, path.iterdir()), key=_natural_order)
    except OSError as error:
        raise InputError(f"cannot read the folder {path}: {error.strerror}.") from None
    files = [file for file in found if file.suffix.lower() in _MARKDOWN]
    _check_task_count(len(files), path)
    _check_total_size(files, path)
    parsed = _read_task_files(files)
    others = [file.name for file in found if file.suffix.lower() not in _MARKDOWN]
    if others:
        parsed.warnings.append(f"only .md files are tasks, so this leaves out {listing(others)}.")
    return parsed


def _read_task_files(files: list[Path]) -> ParsedBatch:
    parsed = ParsedBatch()
    for file in files:
        try:
            text = textfile.read(file, "task file")
            keys = _validate(Keys, _front_matter(text, file, parsed), str(file))
            parsed.tasks.append(Task(keys.name or _name_of(file), text, file, keys, str(file)))
        except InputError as error:
            parsed.problems.append(str(error))
    return parsed


def _read_batch_file(path: Path) -> ParsedBatch:
    values = textfile.read_toml(path, "batch file")
    if not isinstance(values.get("task", []), list):
        raise InputError(f"{path}: start each task with [[task]], in double brackets.")
    top = _validate(_BatchFile, _resolve_paths(values, path), str(path))
    _check_task_count(len(top.task), path)
    tables = [_resolve_paths(table, path) for table in top.task]
    files = [Path(str(table["task_file"])) for table in tables if "task_file" in table]
    _check_total_size(files, path)
    parsed = ParsedBatch(jobs=top.jobs, budget_usd=top.budget_usd)
    defaults = top.model_dump(exclude_unset=True, exclude={"jobs", "budget_usd", "task"})
    for number, table in enumerate(tables, start=1):
        named = f" ({table['name']})" if "name" in table else ""
        try:
            source = f"{path}, task {number}{named}"
            parsed.tasks.append(_read_task_table(table, defaults, source, parsed))
        except InputError as error:
            parsed.problems.append(str(error))
    return parsed


def _read_task_table(
    table: dict[str, Any], defaults: dict[str, Any], source: str, parsed: ParsedBatch
) -> Task:
    """Read a task. Its table overrides its file's front matter, which overrides the defaults."""
    own = _validate(_TaskTable, table, source)
    if own.task is not None and own.task_file is None:
        text, file, front = own.task, None, {}
    elif own.task_file is not None and own.task is None:
        file = Path(own.task_file)
        try:
            text = textfile.read(file, "task file")
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        front = _front_matter(text, file, parsed)
    else:
        raise InputError(f"{source}: give the task in one way, `task` or `task_file`.")
    given = own.model_dump(exclude_unset=True, exclude={"task", "task_file"})
    keys = _validate(Keys, defaults | front | given, str(file or source))
    title = Secrets(os.environ).mask(titles.first_line(text))
    name = keys.name or (_name_of(file) if file else naming.slug(title))
    return Task(name, text, file, keys, source)


def _front_matter(text: str, file: Path, parsed: ParsedBatch) -> dict[str, Any]:
    """Return our keys in the front matter. Only they are parsed, so others' YAML does no harm."""
    text = f"{text.lstrip()}\n".replace("\xa0", " ")
    front_matter = find_front_matter(text)
    if front_matter is None:
        unread = _UNPARSED_KEY.match(text)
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
            values[key] = _parse_value(entry.text, file)
        elif key not in _OTHER_KEYS:
            alike = difflib.get_close_matches(key, Keys.model_fields, 1, cutoff=0.8)
            if alike:
                raise InputError(f"{file}: unknown key `{entry.key}`. Did you mean `{alike[0]}`?")
            ignored.append(f"`{entry.key}`")
    if ignored:
        parsed.warnings.append(f"{listing(ignored)} in the front matter means nothing to loopd.")
    return _resolve_paths(
        {key: value for key, value in values.items() if value not in _NULL_VALUES}, file
    )


def _parse_value(entry: str, file: Path) -> Any:
    """Parse one entry. Scalars stay text, so that a task called `no` or `1.10` keeps its name."""
    line = entry.partition("\n")[0]
    if _CURLY_QUOTES.match(line):  # YAML would take them for a part of the value
        raise InputError(f'{file}: `{line}` has curly quotes. Write key: "value".')
    try:
        [value] = yaml.load(entry.expandtabs(), yaml.BaseLoader).values()
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError):
        raise InputError(f'{file}: `{line}` is not valid YAML. Write key: "value".') from None
    return value


def _resolve_paths(values: dict[str, Any], file: Path) -> dict[str, Any]:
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


def _validate(model: type[Model], values: dict[str, Any], source: str) -> Model:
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


def _may_be_a_task(file: Path) -> bool:
    """Return False for a folder, a README, and an editor's hidden files, lock files and backups."""
    from_editor = file.name.startswith((".", "~")) or file.name.endswith(("~", ".bak"))
    return not (from_editor or file.stem.lower() == "readme" or file.is_dir())


def _name_of(file: Path) -> str:
    return _compose_accents(file.stem) if file.stem.isprintable() else naming.slug(file.stem)


def _natural_order(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.stem)]


def _check_task_count(number: int, path: Path) -> None:
    if number > MAX_TASKS:
        raise InputError(f"{path} has {number:,} tasks. Split it into batches of {MAX_TASKS:,}.")


def _check_total_size(files: list[Path], path: Path) -> None:
    """Refuse too large a batch before any file is read, since it is checked whole, in memory."""
    total = 0
    for file in files:
        with suppress(OSError, ValueError):  # a file's own problem is reported when it is read
            total += min(file.stat().st_size, textfile.MAX_BYTES)
    if total > MAX_BYTES:
        raise InputError(
            f"the tasks of {path} are larger than {MAX_BYTES >> 20} MiB together. Split the batch."
        )
