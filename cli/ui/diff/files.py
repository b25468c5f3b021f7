"""Describes each changed file: its name, what happened to it, and whether it is folded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

from loopd.cli.ui.diff import generated, model, text
from loopd.cli.ui.diff.model import Annotation, Subject
from loopd.common.redaction import Secrets
from loopd.common.text import file_size
from loopd.queries.changes import EXECUTABLE, MAX_FILE_BYTES, SUBMODULE, SYMLINK, FileChange

LONG_LINES = 500
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_TYPES = {SYMLINK: "symbolic link", SUBMODULE: "submodule"}


@dataclass(frozen=True)
class FileCard:
    change: FileChange
    id: str
    name: str
    old_name: str
    data_path: str
    old_data_path: str
    status: str
    labels: list[str]
    is_folded: bool
    annotations: Sequence[Annotation]

    @property
    def content(self) -> str:
        """A short name for the two versions, which changes if either does."""
        return f"{crc32(repr((self.change.old, self.change.new)).encode()):x}"

    @property
    def key(self) -> str:
        """It changes whenever the file must be shown anew."""
        shown = (self.old_name, self.labels, self.annotations)
        return f"{self.content}-{crc32(ascii(shown).encode()):x}"

    @property
    def is_too_large(self) -> bool:
        return self.change.size > MAX_FILE_BYTES

    @property
    def has_lines(self) -> bool:
        return bool(self.change.added or self.change.removed) and not self.is_too_large

    @property
    def sizes(self) -> str:
        return " → ".join(file_size(version.size) for version in self.change.versions)


def cards(subject: Subject, base: str, only: str | None = None) -> list[FileCard]:
    """Return the files folder by folder, or just the one whose id is `only`."""
    changes = subject.changes
    files = changes.files(subject.range.old, subject.range.new)
    if not files:
        return []
    generated_paths = generated.among(changes, base, files)
    current = {file.old_path: file.path for file in files} | {
        file.path: file.path for file in files
    }
    annotations = defaultdict(list)
    for annotation in subject.annotations:
        annotations[current.get(annotation.path)].append(annotation)
    chosen = [file for file in files if only is None or model.anchor(file.path) == only]
    return [
        _card(file, changes.secrets, annotations[file.path], file.path in generated_paths)
        for file in sorted(chosen, key=lambda file: _order(file.path))
    ]


def strays(subject: Subject) -> dict[str, list[object]]:
    """Return the notes on files that the range does not change, by the file's name."""
    files = subject.changes.files(subject.range.old, subject.range.new)
    paths = {path for file in files for path in (file.path, file.old_path)}
    notes = defaultdict(list)
    for annotation in subject.annotations:
        if annotation.path not in paths:
            name = text.spelled_out(text.masked(annotation.path, subject.changes.secrets))
            notes[name].append(annotation.note)
    return notes


def _order(path: str) -> tuple[list[str], str]:
    *folders, name = path.split("/")
    return folders, name


def _card(
    file: FileChange, secrets: Secrets, annotations: list[Annotation], is_generated: bool
) -> FileCard:
    path = text.masked(file.path, secrets)
    old_path = path if file.old_path == file.path else text.masked(file.old_path, secrets)
    is_long = file.added + file.removed > LONG_LINES
    labels = _labels(file)
    if is_generated or is_long:
        labels.append("generated" if is_generated else "long")
    return FileCard(
        change=file,
        id=model.anchor(file.path),
        name=text.spelled_out(path),
        old_name=text.spelled_out(old_path),
        data_path=model.data_path(path),
        old_data_path=model.data_path(old_path),
        status=_STATUSES.get(file.status, "modified"),
        labels=labels,
        is_folded=(is_generated or is_long) and not annotations,
        annotations=annotations,
    )


def _labels(file: FileChange) -> list[str]:
    labels = [_STATUSES[file.status]] if file.status in _STATUSES else []
    modes = [version.mode for version in file.versions]
    if file.status == "T":
        labels.append(" → ".join(_TYPES.get(mode, "file") for mode in modes))
    elif modes[0] in _TYPES:
        labels.append(_TYPES[modes[0]])
    elif modes[0] != modes[-1]:
        labels.append("made executable" if modes[-1] == EXECUTABLE else "no longer executable")
    elif modes == [EXECUTABLE]:
        labels.append("executable")
    if file.is_binary:
        labels.append("binary")
    elif not file.size and modes[0] != SUBMODULE:
        labels.append("empty")
    return labels
