"""What a tracker of Markdown files adds to a folder: statuses, ids, and Backlog.md's layout."""

import re
from collections import defaultdict
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path
from typing import Any, Literal

import yaml

from loopd.common.errors import InputError
from loopd.scheduler.batches.model import compose_accents
from loopd.scheduler.batches.task_files import MarkdownTask
from loopd.workspace import textfile

_FINISHED = """
    done closed complete completed finished resolved merged shipped archived cancelled canceled
    wontdo wontfix duplicate
""".split()
_ID = re.compile(r"#?(?:(?P<prefix>[^\W\d_]++)[-_ ]?)?(?P<number>\d++(?>(?:\.\d++)*))")
# The prefix of a Backlog.md project's ids can be changed, which leaves this one in dependencies.
_FIRST_PREFIX = "task"

TaskPlace = Literal["open", "finished", "archived", "draft"]
# The folders beside `tasks`, where Backlog.md moves the files of tasks.
OTHER_FOLDERS: dict[str, TaskPlace] = {
    "completed": "finished",
    "archive/tasks": "archived",
    "drafts": "draft",
}


@dataclass(frozen=True)
class Backlog:
    """A folder of tasks, with the settings of its Backlog.md project if it is in one."""

    tasks: Path
    root: Path | None = None
    last_status: str | None = None
    priorities: tuple[str, ...] = ()
    """The project's own words, the highest first."""

    def is_finished(self, status: str) -> bool:
        is_last = status.casefold() == self.last_status
        return is_last or re.sub(r"[\W_]", "", status.casefold()) in _FINISHED

    def priority(self, value: Any) -> Any:
        """Return the number for one of the project's words, where the middle one is 0."""
        word = str(value).strip().casefold()
        if word not in self.priorities:
            return value
        return len(self.priorities) // 2 - self.priorities.index(word)


def at(folder: Path) -> Backlog:
    """Return the backlog that a folder is, or whose `tasks` it is."""
    root = folder.parent if folder.name == "tasks" else folder
    if not (root / "tasks").is_dir():
        return Backlog(folder)
    config = _config(root)
    has_its_name = root.name in ("backlog", ".backlog")
    has_own_tasks = root == folder and any(
        file.stem.lower() != "readme" for file in root.glob("*.md")
    )
    if config is None and (has_own_tasks or not has_its_name):
        return Backlog(folder)
    statuses, priorities = (_words((config or {}).get(key)) for key in ("statuses", "priorities"))
    return Backlog(root / "tasks", root, statuses[-1] if statuses else None, priorities)


def _config(root: Path) -> dict[str, Any] | None:
    for file in (root / "config.yml", root / "config.yaml", root.parent / "backlog.config.yml"):
        text = textfile.read(file, "config") if isfile(file) else ""
        if not re.search(r"^project_?name\s*:", text, re.I | re.M):
            continue
        # Only these two entries, since Backlog.md reads the others more loosely than YAML does.
        entries = re.findall(r"^(?:statuses|priorities)\s*:.*(?:\n[ \t\]-].*)*", text, re.M)
        try:
            return dict(yaml.load("\n".join(entries).expandtabs(), yaml.BaseLoader) or {})
        except (yaml.YAMLError, ValueError, RecursionError):
            raise InputError(
                f'{file}: `statuses` or `priorities` is not valid YAML. Write ["a", "b"].'
            ) from None
    return None


def _words(value: object) -> tuple[str, ...]:
    return tuple(str(word).strip().casefold() for word in value) if isinstance(value, list) else ()


def looks_like_an_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


@dataclass(frozen=True)
class BacklogEntry:
    name: str
    place: TaskPlace


class BacklogIndex:
    """Finds a task by its name, or by its id however that is spelled: TASK-3, task-003 or 3."""

    def __init__(self) -> None:
        self._entries: dict[str, list[BacklogEntry]] = defaultdict(list)

    def add(self, task: MarkdownTask, entry: BacklogEntry) -> None:
        prefix, number = _split_id(task.word("id") or task.file.stem.partition(" - ")[0])
        for key in {entry.name.casefold(), f"{prefix}-{number}", f"*-{number}"}:
            self._entries[key].append(entry)

    def find(self, reference: str) -> list[BacklogEntry]:
        """Return the tasks that a reference can mean."""
        prefix, number = _split_id(reference)
        keys = [f"{prefix}-{number}", compose_accents(reference).casefold(), f"-{number}"]
        if prefix in ("", _FIRST_PREFIX):
            keys.append(f"*-{number}")
        return _current(next((self._entries[key] for key in keys if key in self._entries), []))


def _current(entries: list[BacklogEntry]) -> list[BacklogEntry]:
    """Prefer the tasks in use, since drafts are numbered apart and an archived id is used again."""
    for places in (("open", "finished"), ("archived",), ("draft",)):
        found = [entry for entry in entries if entry.place in places]
        if found:
            return found
    return []


def _split_id(text: str) -> tuple[str, str]:
    match = _ID.fullmatch(text)
    if match is None:
        return "", compose_accents(text).casefold()
    number = ".".join(part.lstrip("0") or "0" for part in match["number"].split("."))
    return (match["prefix"] or "").casefold(), number
