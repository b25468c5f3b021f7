"""Recognises a tracker's JSON export or database, and says how to turn it into a batch."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopd.common import json_stream
from loopd.common.errors import InputError
from loopd.common.text import count

# The keys of a tracker's items, the most telling first. Jira has some of them under `fields`.
_TITLES = ("title", "summary", "subject", "name", "description")
_BODIES = ("body", "description", "desc", "notes", "details", "content")
_IDS = ("number", "iid", "key", "identifier", "id", "gid", "uuid")
_STATUSES = ("status", "state")
_OWN_KEYS = {"task", "task_file"}
_FINISHED = "done|closed|complete|resolved|cancel"
_MAX_DEPTH = 5


@dataclass(frozen=True)
class TrackerExport:
    items: list[dict[str, Any]]
    selector: str
    """The jq filter that yields the items."""

    @property
    def is_batch(self) -> bool:
        """Return whether the items are loopd's own tasks."""
        return any(_OWN_KEYS & item.keys() for item in self.items)

    def advice(self, source: str, file: Path | None) -> str:
        command = shlex.join(["jq", self._jq_program(), *([str(file)] if file else [])])
        return (
            f"{source} looks like a tracker's export, with {count(len(self.items), 'item')}. "
            "Make a batch of those that you want done, with a `task` for each, such as:\n"
            f"  {command} | loopd batch - --dry-run"
        )

    def _jq_program(self) -> str:
        title = self._path_to(_TITLES)
        body = self._path_to(tuple(key for key in _BODIES if f".{key}" != title))
        name, status = self._path_to(_IDS), self._path_to(_STATUSES)
        text = rf'"\({title})\n\n\({body} // "")"' if body else title
        steps = [self.selector] if self.selector else []
        if status:
            steps.append(
                f'select({status} | .name? // . | tostring | test("{_FINISHED}"; "i") | not)'
            )
        steps.append(f"{{name: {name}, task: {text}}}" if name else f"{{task: {text}}}")
        return " | ".join(steps)

    def _path_to(self, keys: tuple[str, ...]) -> str | None:
        for key in keys:
            if any(key in item for item in self.items):
                return f".{key}"
            if any(key in _jira_fields(item) for item in self.items):
                return f".fields.{key}"
        return None


def find(values: list[Any]) -> TrackerExport | None:
    """Return the longest list of items or tasks in a file's JSON values."""
    if values and all(_is_item(value) and not _holds_items(value) for value in values):
        return TrackerExport(values, "")
    found: dict[str, list[dict[str, Any]]] = {}
    for value in values:
        for selector, items in _lists(value, "", _MAX_DEPTH):
            found.setdefault(selector, []).extend(items)
    exports = [TrackerExport(items, selector) for selector, items in found.items()]
    return max(exports, key=lambda export: len(export.items), default=None)


def refuse_as_a_task(text: str, file: Path | None) -> None:
    """Refuse a task that is nothing but many tasks in JSON. One item makes a good task."""
    if not json_stream.opens_an_object(text):
        return
    source = str(file or "the task")
    try:
        export = find([each.value for each in json_stream.parse(text, source)])
    except InputError:
        return
    if export is None or len(export.items) < 2:
        return
    advice = export.advice(source, file)
    if export.is_batch:
        command = shlex.join(["loopd", "batch", str(file or "-")])
        advice = f"{source} is a batch of {len(export.items):,} tasks. Run it with `{command}`."
    raise InputError(f"{advice}\nIf it is data for one task, write above it what is to be done.")


def _lists(value: Any, path: str, depth: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each list of items, or table of them by id, with the jq filter for it."""
    if not (depth and isinstance(value, list | dict)):
        return
    members = list(value.values()) if isinstance(value, dict) else value
    items = [member for member in members if _is_item(member) and not _holds_items(member)]
    each = f"{path or '.'}[]"
    if items and len(items) * 2 > len(members):
        yield each, items
    elif isinstance(value, list):
        for member in members:
            yield from _lists(member, each, depth - 1)
    else:
        for key, member in value.items():
            step = key if re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", key) else json.dumps(key)
            yield from _lists(member, f"{path}.{step}", depth - 1)


def _is_item(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    keys = {*value, *_jira_fields(value)}
    if keys & _OWN_KEYS:
        return True
    # A name and a description alone could be anything, such as a label.
    has_title = keys & {"title", "summary", "subject"} and keys & {*_IDS, *_STATUSES, *_BODIES}
    return bool(has_title or (keys & set(_TITLES) and keys & {*_STATUSES, "closed", "completed"}))


def _holds_items(value: dict[str, Any]) -> bool:
    """Return whether this is a project or a board, which has a name and a state as an item has."""
    return any(isinstance(value.get(key), list) for key in ("task", "tasks", "issues", "cards"))


def _jira_fields(item: dict[str, Any]) -> dict[str, Any]:
    fields = item.get("fields")
    return fields if isinstance(fields, dict) else {}
