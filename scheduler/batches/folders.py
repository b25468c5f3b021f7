"""Reads a folder of Markdown tasks, skips the finished ones, and resolves their dependencies."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.common.text import listing
from loopd.scheduler.batches import backlog
from loopd.scheduler.batches.backlog import Backlog, BacklogEntry, BacklogIndex, TaskPlace
from loopd.scheduler.batches.model import (
    Keys,
    ParsedBatch,
    Task,
    check_task_count,
    check_total_size,
    compose_accents,
    validate,
)
from loopd.scheduler.batches.task_files import DEPENDENCY_KEYS, MARKDOWN, MarkdownTask


def read(folder: Path) -> ParsedBatch:
    project = backlog.at(folder)
    found = _files_in(project.tasks)
    files = [file for file in found if file.suffix.lower() in MARKDOWN]
    check_total_size(files, folder)
    reader = _FolderReader(project)
    unfinished = reader.unfinished(files)
    check_task_count(len(unfinished), folder)
    parsed = reader.batch_of(unfinished)
    others = [file.name for file in found if file.suffix.lower() not in MARKDOWN]
    if others:
        parsed.warnings.append(f"only .md files are tasks, so this leaves out {listing(others)}.")
    return parsed


def read_one(file: Path) -> ParsedBatch:
    """Read a file that was named by itself, and so runs whatever its status and dependencies."""
    reader = _FolderReader(backlog.at(file.parent))
    try:
        reader.parsed.tasks.append(reader.task_of(MarkdownTask(file)))
    except InputError as error:
        reader.parsed.problems.append(str(error))
    return reader.parsed


class _FolderReader:
    def __init__(self, project: Backlog) -> None:
        self.project = project
        self.parsed = ParsedBatch()
        self.index = BacklogIndex()
        self.not_ready: dict[str, str] = {}
        """Why each task that is not finished cannot run, by its name."""

    def unfinished(self, files: list[Path]) -> list[MarkdownTask]:
        """Read the files, and return the tasks that are not finished, in the order of the board."""
        tasks = []
        for file in files:
            try:
                task = MarkdownTask(file)
            except InputError as error:
                self.parsed.problems.append(str(error))
                continue
            status = task.word("status")
            if self.project.is_finished(status):
                self.parsed.skipped[_name(task)] = f"its status is {status}"
                self.index.add(task, BacklogEntry(_name(task), "finished"))
            else:
                tasks.append(task)
                self.index.add(task, BacklogEntry(_name(task), "open"))
        for task in tasks:  # or it would be skipped with a finished task of the same name
            self.parsed.skipped.pop(_name(task), None)
        return sorted(tasks, key=_ordinal)

    def batch_of(self, unfinished: list[MarkdownTask]) -> ParsedBatch:
        self._index_other_folders()
        tasks = []
        for source in unfinished:
            try:
                task = self.task_of(source)
                after = dict.fromkeys([*task.keys.after, *self._parents(source)])
            except InputError as error:
                self.parsed.problems.append(str(error))
                continue
            if after:
                task = replace(task, keys=task.keys.model_copy(update={"after": list(after)}))
            tasks.append(task)
        self.parsed.tasks = self._ready(tasks)
        self.parsed.skipped |= self.not_ready
        return self.parsed

    def task_of(self, source: MarkdownTask) -> Task:
        known = tuple(key for key in DEPENDENCY_KEYS if self._names_tasks(source, key))
        values = source.own_values(self.parsed.warnings, also_known=known)
        if "priority" in values:
            values["priority"] = self.project.priority(values["priority"])
        keys = validate(Keys, values, str(source.file))
        text = source.text
        if source.word("title") and not without_front_matter(text).strip():
            text = f"{text.rstrip()}\n\n# {source.word('title')}\n"
        return Task(keys.name or source.default_name, text, source.file, keys, str(source.file))

    def _index_other_folders(self) -> None:
        root = self.project.root
        for name, place in backlog.OTHER_FOLDERS.items():
            if root and (root / name).is_dir():
                self._index_folder(root / name, place)

    def _index_folder(self, folder: Path, place: TaskPlace) -> None:
        for file in _files_in(folder):
            with suppress(InputError):  # then a task that depends on it is skipped, and named
                if file.suffix.lower() in MARKDOWN:
                    task = MarkdownTask(file)
                    self.index.add(task, BacklogEntry(_name(task), place))

    def _names_tasks(self, source: MarkdownTask, key: str) -> bool:
        """Return whether the key lists tasks. Outside a tracker it may list packages, or prose."""
        if self.project.root or source.word("id"):
            return True
        try:
            references = _references(source, key)
        except InputError:
            return False
        known = (backlog.looks_like_an_id(each) or self.index.find(each) for each in references)
        return not references or any(known)

    def _parents(self, source: MarkdownTask) -> list[str]:
        """Return the open tasks that this one depends on, and note if it cannot run at all."""
        keys = [key for key in DEPENDENCY_KEYS if self._names_tasks(source, key)]
        name = _name(source)
        parents = []
        for reference in (each for key in keys for each in _references(source, key)):
            entries = self.index.find(reference)
            places = {entry.place for entry in entries}
            obstacle = None
            if not entries:
                obstacle = "which does not exist"
            elif "draft" in places:
                obstacle = "which is a draft"
            elif "open" in places and len(entries) > 1:
                obstacle = "and several tasks have that id"
            elif "open" in places and entries[0].name != name:
                parents.append(entries[0].name)
            if obstacle:
                self.not_ready.setdefault(name, f"it depends on {reference}, {obstacle}")
        return parents

    def _ready(self, tasks: list[Task]) -> list[Task]:
        """Return the tasks that can run. One whose parent cannot run is left out too."""
        waiting = list(self.not_ready)
        while waiting:
            parent = waiting.pop()
            for task in tasks:
                if parent in task.keys.after and task.name not in self.not_ready:
                    self.not_ready[task.name] = f"it depends on {parent}, which is skipped"
                    waiting.append(task.name)
        return [task for task in tasks if task.name not in self.not_ready]


def _references(source: MarkdownTask, key: str) -> list[str]:
    value = source.value(key) or []
    references = value.split(",") if isinstance(value, str) else value
    if not (isinstance(references, list) and all(isinstance(each, str) for each in references)):
        raise InputError(f"{source.file}: `{key}` should be a list of ids, as in [task-1, task-2].")
    return [each.strip() for each in references if each.strip().lower() not in ("", "none")]


def _name(task: MarkdownTask) -> str:
    return compose_accents(task.word("name")) or task.default_name


def _ordinal(task: MarkdownTask) -> float:
    """Return the task's position in its column of a Backlog.md board."""
    ordinal = task.word("ordinal")
    return float(ordinal) if re.fullmatch(r"-?\d+(\.\d+)?", ordinal) else math.inf


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(filter(_may_be_a_task, folder.iterdir()), key=_natural_order)
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}.") from None


def _may_be_a_task(file: Path) -> bool:
    """Return False for a folder, a README, and an editor's hidden files, lock files and backups."""
    from_editor = file.name.startswith((".", "~")) or file.name.endswith(("~", ".bak"))
    return not (from_editor or file.stem.lower() == "readme" or file.is_dir())


def _natural_order(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.stem)]
