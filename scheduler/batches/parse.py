"""Reads a batch: a file of TOML or JSON, JSON on stdin, or a folder of Markdown tasks."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from loopd.common import json_stream, titles
from loopd.common.errors import InputError
from loopd.common.json_stream import JsonValue
from loopd.common.redaction import Secrets
from loopd.common.text import one_line
from loopd.config import tracker_exports
from loopd.runner.operations import naming
from loopd.scheduler.batches import folders
from loopd.scheduler.batches.model import (
    Keys,
    ParsedBatch,
    Task,
    TaskOptions,
    check_task_count,
    check_total_size,
    resolve_paths,
    validate,
)
from loopd.scheduler.batches.task_files import MARKDOWN, MarkdownTask
from loopd.workspace import textfile

STDIN = Path("-")
_JSON = (".json", ".jsonl", ".ndjson")
_Tables = list[tuple[str, Any]]
"""The tasks of a file as they were written, each with its place, such as "line 3"."""


class _TaskTable(Keys):
    task: str | None = None
    task_file: str | None = None


class _BatchFile(TaskOptions):
    jobs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    task: list[Any] = []


def read(path: Path) -> ParsedBatch:
    if path == STDIN:
        if sys.stdin is None:
            raise InputError("stdin is closed. Pipe the tasks in, or name a file.")
        return _read_json(textfile.read_stream(sys.stdin.buffer, "the batch on stdin"), path)
    if path.is_dir():
        return folders.read(path)
    if path.suffix.lower() in MARKDOWN:
        return folders.read_one(path)
    text = textfile.read(path, "batch file")
    if path.suffix.lower() in _JSON or json_stream.opens_an_object(text):
        return _read_json(text, path)
    values = textfile.parse_toml(text, path)
    if not isinstance(values.get("task", []), list):
        raise InputError(f"{path}: start each task with [[task]], in double brackets.")
    return _read_batch_table(values, path)


def _source(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def _read_json(text: str, path: Path) -> ParsedBatch:
    found = json_stream.parse(text, _source(path))
    values = [each.value for each in found]
    export = tracker_exports.find(values)
    if export and not export.is_batch:
        raise InputError(export.advice(_source(path), None if path == STDIN else path))
    match values:
        case [{"task": list()} | {"tasks": list()} as whole]:
            return _read_batch_table(whole, path)
        case [list() as tables]:
            return _read_tables(_numbered(tables), _BatchFile(), path)
    return _read_tables(_by_line(found), _BatchFile(), path)


def _numbered(tables: list[Any]) -> _Tables:
    return [(f"task {number}", table) for number, table in enumerate(tables, start=1)]


def _by_line(found: list[JsonValue]) -> _Tables:
    """Place each task by its line. There are several arrays if an export came in pages."""
    tables: _Tables = []
    for line, value in found:
        if isinstance(value, list):
            tables += [(f"line {line}, {place}", table) for place, table in _numbered(value)]
        else:
            tables.append((f"line {line}", value))
    return tables


def _read_batch_table(values: dict[str, Any], path: Path) -> ParsedBatch:
    top = validate(_BatchFile, resolve_paths(values, path), _source(path))
    return _read_tables(_numbered(top.task), top, path)


def _read_tables(tables: _Tables, top: _BatchFile, path: Path) -> ParsedBatch:
    check_task_count(len(tables), _source(path))
    parsed = ParsedBatch(jobs=top.jobs, budget_usd=top.budget_usd)
    resolved = []
    for place, table in tables:
        source = f"{_source(path)}, {place}"
        if isinstance(table, dict):
            named = f" ({one_line(str(table['name']), 100)})" if "name" in table else ""
            resolved.append((source + named, resolve_paths(table, path)))
        else:
            parsed.problems.append(
                f"{source}: this is {json_stream.kind_of(table)}, and a task is an object with "
                'keys. Write {"task": "What to do"}.'
            )
    files = [Path(str(table["task_file"])) for _, table in resolved if "task_file" in table]
    check_total_size(files, _source(path))
    defaults = top.model_dump(exclude_unset=True, exclude={"jobs", "budget_usd", "task"})
    for source, table in resolved:
        try:
            parsed.tasks.append(_read_task_table(table, defaults, source, parsed))
        except InputError as error:
            parsed.problems.append(str(error))
    return parsed


def _read_task_table(
    table: dict[str, Any], defaults: dict[str, Any], source: str, parsed: ParsedBatch
) -> Task:
    """Read a task. Its table overrides its file's front matter, which overrides the defaults."""
    own = validate(_TaskTable, table, source)
    given = own.model_dump(exclude_unset=True, exclude={"task", "task_file"})
    if own.task is not None and own.task_file is None:
        text = textfile.normalized(own.task)  # a tracker's text often has CRLF
        keys = validate(Keys, defaults | given, source)
        title = Secrets(os.environ).mask(titles.first_line(text))
        return Task(keys.name or naming.slug(title), text, None, keys, source)
    if own.task_file is None or own.task is not None:
        raise InputError(f"{source}: give the task in one way, `task` or `task_file`.")
    try:
        task = MarkdownTask(Path(own.task_file))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    keys = validate(Keys, defaults | task.own_values(parsed.warnings) | given, str(task.file))
    return Task(keys.name or task.default_name, task.text, task.file, keys, source)
