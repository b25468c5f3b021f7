"""Reads the files that a task file refers to, so that they can be frozen with the task."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from os.path import isfile, lexists, realpath
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from loopd.common.errors import InputError
from loopd.workspace import files, textfile

MAX_FILES = 20
MAX_FILE_BYTES = 256 * 1024
MAX_TOTAL_BYTES = 1024 * 1024
_MAX_REFERENCES = 500

_LINK = re.compile(
    r"\]\(<([^<>\n]{1,300})>"  # [text](<a name>)
    r"|\]\(([^\s()<>]{1,300})"  # [text](name)
    r"|^ {0,3}\[[^\]\n]{1,300}\]: +<?([^\s<>]{1,300})"  # [label]: name
    r"|#\[\[file:([^\]\n]{1,300})\]\]",  # Kiro's form
    re.MULTILINE,
)
_DOCUMENTS = (".md", ".markdown", ".rst", ".txt")
_WORD = re.compile(r"[\w./-]+")
# Kiro's and Spec Kit's tasks.md relies on these without always naming them.
_SPEC_TASKS = "tasks.md"
_SPEC_FILES = "requirements.md design.md spec.md plan.md data-model.md research.md quickstart.md"
_PRIVATE_NAME = re.compile(r"^\.|^id_|\.(env|key|pem)\b|^(secrets?|credentials?)\b", re.IGNORECASE)


class LinkedFiles(NamedTuple):
    texts: dict[str, str]
    """By path, relative to a folder that has them all, so that links between them still work."""
    left_out: tuple[str, ...] = ()
    """The absolute paths of linked files that are not text, or that exceed a limit."""


def read(task: str, task_file: Path, repo: Path, copy: Sequence[str] = ()) -> LinkedFiles:
    """Return the files that the task refers to, and those that they refer to in turn.

    `copy` is that key of the config. Its files often hold secrets, in forms that masking misses.
    """
    task_file, repo = Path(realpath(task_file)), Path(realpath(repo))
    if not isfile(task_file):  # such as a pipe
        return LinkedFiles({})
    folder = task_file.parent
    if task_file.name == _SPEC_TASKS:
        task = f"{task}\n{_SPEC_FILES}"
    texts: dict[Path, str] = {}
    left_out: list[Path] = []
    room = MAX_TOTAL_BYTES
    waiting = deque(_referenced(task, folder, folder, repo))
    copied = {Path(realpath(path)) for pattern in copy for path in repo.glob(pattern)}
    while waiting:
        path = waiting.popleft()
        if path == task_file or path in texts or path in left_out:
            continue
        is_document = path.name.endswith(_DOCUMENTS)
        if not is_document and copied.intersection([path, *path.parents]):
            continue
        text = _text_of(path, min(room, MAX_FILE_BYTES)) if len(texts) < MAX_FILES else None
        if text is None:
            left_out.append(path)
            continue
        texts[path] = text
        room -= len(text.encode())
        # Following the links of any other file would bring in the project's whole manual.
        if folder != repo and folder in path.parents and is_document:
            waiting.extend(_referenced(text, path.parent, folder, repo))
    top = os.path.commonpath([folder, *texts])
    by_name = {str(path.relative_to(top)): text for path, text in texts.items()}
    return LinkedFiles(by_name, tuple(map(str, left_out[:MAX_FILES])))


def _referenced(text: str, start: Path, folder: Path, repo: Path) -> Iterator[Path]:
    """Yield the files that a text in `start` links to, and the documents in `folder` it names."""
    targets = (link[link.lastindex or 0] for link in _LINK.finditer(text))
    links = dict.fromkeys(unquote(target.partition("#")[0]) for target in targets)
    words = (word.rstrip(".") for word in _WORD.findall(text))
    mentions = dict.fromkeys(word for word in words if word.endswith(_DOCUMENTS))
    for name in [*links, *mentions][:_MAX_REFERENCES]:
        path = _find(name, start, repo)
        if path is None or not _may_share(path, folder, repo):
            continue
        if name in links or folder in path.parents:
            yield path


def _find(name: str, start: Path, repo: Path) -> Path | None:
    """Return the real path of a regular file, named from `start` or from the repository's top."""
    if not name.isprintable():
        return None
    for path in (start / name, repo / name.lstrip("/")):
        if lexists(path):
            return Path(realpath(path)) if isfile(path) else None
    return None


def _may_share(path: Path, folder: Path, repo: Path) -> bool:
    """Return whether a file may go to a model and into the journal on a task's word alone."""
    if not str(path).isprintable() or _PRIVATE_NAME.search(path.name):
        return False
    if repo in path.parents:
        parts = path.relative_to(repo).parts
        is_document = path.name.endswith(_DOCUMENTS)  # as in .kiro/steering or .specify/memory
        if is_document and ".git" not in parts:
            return True
        if not _is_hidden(parts):
            return True
    return folder in path.parents and not _is_hidden(path.relative_to(folder).parts)


def _is_hidden(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") for part in parts)


def _text_of(path: Path, most: int) -> str | None:
    """Return a file's text, or None if it is unreadable, is not text, or is too large."""
    data = files.read_left_by_agent(path, max(most, 0) + 1)
    if data is None or len(data) > most:
        return None
    try:
        return textfile.decode(data, str(path))
    except InputError:
        return None
