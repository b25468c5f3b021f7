"""Reads a commit's rules for agents: AGENTS.md and its kin, and the files that they import."""

import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from loopd.workspace import textfile
from loopd.workspace.git import Git

_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md", "copilot-instructions.md")
# The rules in one of these are for the folder above it.
_SETTINGS_FOLDERS = (".claude", ".gemini", ".github")
_LINK_MODE = "120000"
_MAX_BYTES = 1 << 20
_MAX_DEPTH = 5
_MAX_IMPORTS = 100
_CODE = re.compile(r"^ *(```|~~~).*?^ *\1|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")


@dataclass(frozen=True)
class Document:
    path: str
    """Where the text really is, after any symbolic link."""
    blob: str
    text: str
    imports: tuple[str, ...]
    folder: str = "."
    """The folder that it is for, which is that of the file that has led to it."""

    @property
    def has_own_text(self) -> bool:
        return bool(_IMPORT.sub("", self.text).strip())


class AgentRules:
    """The rules in one commit. Nothing outside that commit is read, whatever a link says."""

    def __init__(self, git: Git, commit: str) -> None:
        self._git = git
        entries = [entry.split("\t", 1) for entry in git.paths("ls-tree", "-r", commit)]
        self.files = sorted((path for _, path in entries if _is_rules(path)), key=_position)
        """The paths of the files that an engine would find, the outermost first."""
        self._regular = {
            path: info.split()[2]
            for info, path in (entries if self.files else ())
            if not info.startswith(_LINK_MODE)
        }
        self._documents: dict[str, Document | None] = {}
        wanted = self.files
        for _ in range(_MAX_DEPTH + 1):
            found = dict(zip(wanted, self._read(commit, wanted), strict=True))
            self._documents |= found
            imported = {path for each in found.values() if each for path in each.imports}
            wanted = sorted(imported - self._documents.keys())

    def applying_to(self, paths: Iterable[str]) -> list[str]:
        """Return the files for the top folder, and for each folder on the way to these paths."""
        folders = {".", *(str(folder) for path in paths for folder in PurePosixPath(path).parents)}
        return [file for file in self.files if _folder_of(file) in folders]

    def documents(self, files: Iterable[str]) -> list[Document]:
        """Return these files and what they import. A text comes once for each folder."""
        found: list[Document] = []
        for file in files:
            folder = PurePosixPath(_folder_of(file))
            for document in filter(None, map(self._documents.get, self._reached_from(file))):
                same = (each for each in found if each.blob == document.blob)
                if document.has_own_text and not any(folder.is_relative_to(d.folder) for d in same):
                    found.append(replace(document, folder=str(folder)))
        return found

    def leading_elsewhere(self, commit: str) -> list[str]:
        """Return the files through which an engine would read other rules in that commit.

        Those link to or import a file that differs there, or are links to no file of this commit.
        """
        indirect = {
            file: reached
            for file in self.files
            if (reached := self._reached_from(file)) != [file] or file not in self._regular
        }
        paths = sorted({path for reached in indirect.values() for path in reached})
        here = {path: each.blob for path, each in self._documents.items() if each}
        found = zip(paths, self._blobs(commit, paths), strict=True)
        there = {path: each[0] for path, each in found if each}
        changed = {path for path in paths if here.get(path) != there.get(path)}
        return [
            file
            for file, reached in indirect.items()
            if file not in here or not changed.isdisjoint(reached)
        ]

    def _reached_from(self, file: str) -> list[str]:
        reached = [file]
        for path in reached:  # which grows meanwhile
            document = self._documents[path]
            imports = document.imports if document else ()
            reached += [each for each in imports if each in self._documents and each not in reached]
        return reached

    def _read(self, commit: str, paths: list[str]) -> Iterator[Document | None]:
        for path, found in zip(paths, self._blobs(commit, paths), strict=True):
            if found is None:
                yield None
                continue
            blob, data = found
            same = (other for other, its_blob in self._regular.items() if its_blob == blob)
            real = path if path in self._regular else next(same, path)
            text = "" if b"\0" in data else textfile.normalized(data.decode(errors="replace"))
            yield Document(real, blob, text, _imports(text, path, real))

    def _blobs(self, commit: str, paths: list[str]) -> Iterator[tuple[str, bytes] | None]:
        """Yield the id and the start of each file, or None for what is no file of the commit."""
        if not paths:
            return
        asked = "".join(f"{commit}:{path}\n" for path in paths)
        with tempfile.TemporaryFile() as answers:
            self._git("cat-file", "--batch", "--follow-symlinks", stdin=asked, into=answers)
            answers.seek(0)
            for _ in paths:
                *words, size = answers.readline().split()
                if not size.isdigit():  # "NAME missing"
                    yield None
                    continue
                end = answers.tell() + int(size) + 1
                data = answers.read(min(int(size), _MAX_BYTES))
                answers.seek(end)
                yield (words[0].decode(), data) if words[1:] == [b"blob"] else None


def _is_rules(path: str) -> bool:
    return path.rpartition("/")[2] in _NAMES and "\n" not in path


def _folder_of(file: str) -> str:
    folder = PurePosixPath(file).parent
    return str(folder.parent if folder.name in _SETTINGS_FOLDERS else folder)


def _position(file: str) -> tuple[tuple[str, ...], int]:
    return PurePosixPath(_folder_of(file)).parts, _NAMES.index(posixpath.basename(file))


def _imports(text: str, *places: str) -> tuple[str, ...]:
    """Return the paths in the repository that `@path` may mean, seen from each of these files."""
    names = [name.replace("\\ ", " ") for name in _IMPORT.findall(_CODE.sub("", text))]
    paths = (
        posixpath.normpath(posixpath.join(posixpath.dirname(place), spelling))
        for name in names[:_MAX_IMPORTS]
        for spelling in (name, name.partition("#")[0].rstrip(".,;:!?)"))
        for place in places
    )
    inside = (path for path in paths if path.partition("/")[0] not in ("", ".", ".."))
    return tuple(dict.fromkeys(inside))
