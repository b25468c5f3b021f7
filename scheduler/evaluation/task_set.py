"""Writes an evaluation's tasks to a file that the user can edit, and reads such a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, ConfigDict

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.config.schema import Config
from loopd.runner.operations import naming
from loopd.scheduler.batches import model
from loopd.scheduler.evaluation import commits
from loopd.scheduler.evaluation.records import EvalTask, PassedOver
from loopd.statemachine.records import storable
from loopd.workspace import files, textfile
from loopd.workspace.git import Git

_HEADING = """\
# Tasks for `loopd eval --tasks FILE`. Each starts at the parent of its `commit`, and is judged by
# that commit's tests. You can reword a `task`, delete a table, or add one for another commit.

"""


class SavedTask(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, str_strip_whitespace=True)

    commit: str
    name: str | None = None
    task: str | None = None
    """The default is the commit's message."""


def require_writable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--save-tasks cannot write {path}. Name a file in a folder that exists.")


def save(path: Path, tasks: Sequence[EvalTask]) -> None:
    """Write the tasks, but never over a file that has others, since that may have been edited."""
    tables = [{"name": task.name, "commit": task.commit, "task": task.text} for task in tasks]
    if _is_json(path):
        text = json.dumps({"task": tables}, indent=2, ensure_ascii=False) + "\n"
    else:
        texts = [tomlkit.string(f"{task.text}\n", multiline=True) for task in tasks]
        readable = [table | {"task": text} for table, text in zip(tables, texts, strict=True)]
        text = _HEADING + tomlkit.dumps({"task": readable})
    if path.is_file() and path.read_bytes() not in (b"", text.encode()):
        raise InputError(
            f"{path} exists, and has other tasks. Use it with --tasks, delete it, or give "
            "--save-tasks another name."
        )
    files.replace(path.resolve(), text.encode(), like=path)


def read(path: Path) -> list[SavedTask]:
    text = textfile.read(path, "task file")
    document = _parse_json(text, path) if _is_json(path) else textfile.parse_toml(text, path)
    tables = document.get("task") if isinstance(document, dict) and len(document) == 1 else None
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise InputError(
            f"{path} should have only a list named `task`, of tables that each have a `commit`. "
            "--save-tasks writes such a file."
        )
    model.check_task_count(len(tables), path)
    return [_saved_task(table, _place(path, number)) for number, table in enumerate(tables)]


def resolve(
    git: Git, config: Config, secrets: Secrets, path: Path, saved: Sequence[SavedTask]
) -> tuple[list[EvalTask], list[PassedOver]]:
    """Return the tasks that the file has named, and those of its commits that can give none."""
    tasks, passed_over, seen = [], [], set()
    for number, entry in enumerate(saved):
        id = git.commit_of(entry.commit)
        if id is None or id in seen:
            problem = "is there twice. Keep one" if id else "is not in this repository. Fetch it"
            raise InputError(f"{_place(path, number)}: the commit {entry.commit!r} {problem}.")
        seen.add(id)
        commit = commits.named(git, secrets, id)
        reason = commits.why_unfit(commit, config)
        if not (reason or entry.task) and commits.says_too_little(commit.task_text):
            reason = "its message says too little, and it has no `task`"
        if reason:
            passed_over.append(commit.passed_over(reason))
        else:
            name = entry.name and naming.slug(entry.name, 40)
            tasks.append(commit.as_task(entry.task and secrets.mask(storable(entry.task)), name))
    return tasks, passed_over


def _saved_task(table: dict[str, Any], place: str) -> SavedTask:
    if "commit" not in table and table.keys() <= SavedTask.model_fields.keys():
        raise InputError(f"{place} has no `commit`. Name the one whose tests judge it.")
    return model.validate(SavedTask, table, place)


def _parse_json(text: str, path: Path) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct that line.") from None


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _place(path: Path, number: int) -> str:
    return f"{path}, task {number + 1}"
