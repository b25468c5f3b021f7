"""The rules for what may not be in a run's commits."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from loopd.common.redaction import SHORTEST_SECRET
from loopd.common.text import file_size
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.masked_paths import stands_for
from loopd.workspace import files
from loopd.workspace.git import Git
from loopd.workspace.merging import TreeEntry, entries
from loopd.workspace.new_commits import Version

HAS_A_SECRET = "has the value of one of the user's secrets"
_GIT_CRYPT_HEADER = b"\0GITCRYPT\0"
# Shorter files can be the same by chance.
_SHORTEST_COPY = 16


class FileProblem(NamedTuple):
    kind: Literal["copied", "secret", "other"]
    """loopd removes a copied file by itself, and remembers a version that has a secret in it."""
    text: str
    """What is wrong and what helps, to follow the file's name."""


class Rules:
    """Judges the versions of files that some new commits bring. Git is asked only when needed."""

    def __init__(self, context: Context, versions: Sequence[Version]) -> None:
        self._context, self._versions = context, versions
        self._git, self._base = context.workspace.repository_git, context.run.created.base
        self._is_in_base: dict[str, bool] = {}

    def problem(self, version: Version, content: bytes | None) -> FileProblem | None:
        """Return why a file may not be committed. `content` is None if it is too large to read."""
        [name] = printable([version.path])
        if any(stands_for(allowed, name) for allowed in self._context.run.progress.allowed):
            return None
        if self._is_copied(version.path):
            return FileProblem("copied", "is copied from the user's checkout. Leave it out")
        if self.secret_line(os.fsencode(version.path)):
            return FileProblem("other", f"{HAS_A_SECRET} in its name. Rename it")
        problem = self._content_problem(version, content)
        # A file that has only moved brings nothing new.
        return problem if problem and version.blob not in self._base_blobs else None

    def secret_line(self, text: bytes) -> int | None:
        """Return the first line with a known secret that the base does not have already."""
        lines = self._context.secrets.find(text)
        return min((line for value, line in lines.items() if not self._is_old(value)), default=None)

    def _content_problem(self, version: Version, content: bytes | None) -> FileProblem | None:
        context = self._context
        if content is None:
            limit = file_size(context.config.max_file_size)
            text = f"has {file_size(version.size)}, and `max_file_size` is {limit}"
            return FileProblem("other", f"{text}. Delete it, ignore it or store it in Git LFS")
        if version.is_link:
            leads_here = Path(os.fsdecode(content)).is_relative_to(context.workspace.path)
            text = "links to the workspace by its full path. Make the link relative"
            return FileProblem("other", text) if leads_here else None
        is_plain = content and not content.startswith(_GIT_CRYPT_HEADER)
        if is_plain and version.path in self._to_encrypt:
            fix = "Give it git-crypt's attribute, and `git add --renormalize` it"
            return FileProblem("other", f"is not encrypted. {fix}")
        line, withheld = self.secret_line(content), context.run.progress.withheld
        # A resume may come from a shell that lacks the variable.
        if line or (withheld and version.blob in withheld.secret_blobs):
            where = f" in line {line}" if line else ""
            return FileProblem("secret", f"{HAS_A_SECRET}{where}. Read that from the environment")
        original = self._private_original(version, content)
        if original:
            name = printable([original])[0]
            return FileProblem("other", f"is a copy of {name}, which is private. Remove the copy")
        return None

    def _private_original(self, version: Version, content: bytes) -> str | None:
        """Return the user's file whose text this is, if that is encrypted or only copied."""
        for name, text in self._plain_texts.items():
            if text in content:
                return name
        copied = self._copied_files.get(hashlib.sha256(content).hexdigest())
        # The user may have made theirs from one that the run has added, such as .env.example.
        head = self._context.run.progress.head
        is_older = copied and self._git.ask("rev-parse", f"{head}:{version.path}") == version.blob
        return None if is_older else copied

    def _is_copied(self, path: str) -> bool:
        """Return whether the file comes from the user's checkout, and is not the project's."""
        context = self._context
        names = {path, *map(str, PurePosixPath(path).parents)}
        if names.isdisjoint(context.local_files):
            return False
        is_tracked = path in self._base_files or path in self._users_tracked_files
        return os.path.lexists(context.repository.root / path) and not is_tracked

    def _is_old(self, secret: str) -> bool:
        if secret not in self._is_in_base:
            # On stdin, since anyone can read a command line.
            found = self._git.attempt("grep", "-q", "-F", "-f", "-", self._base, "--", stdin=secret)
            in_a_name = any(secret in path for path in self._base_files)
            self._is_in_base[secret] = found.code == 0 or in_a_name
        return self._is_in_base[secret]

    @cached_property
    def _base_files(self) -> dict[str, TreeEntry]:
        return entries(self._git, self._base)

    @cached_property
    def _base_blobs(self) -> set[str]:
        return {entry.id for entry in self._base_files.values()}

    @cached_property
    def _users_tracked_files(self) -> set[str]:
        return set(filter(None, self._git.attempt("ls-files", "-z").out.split("\0")))

    @cached_property
    def _copied_files(self) -> dict[str, str]:
        """The files that are copied by name, and not as part of a folder, by their digests."""
        found = self._readable(self._context.local_files, _SHORTEST_COPY)
        return {files.sha256(path): name for name, path in found.items()}

    @cached_property
    def _plain_texts(self) -> dict[str, bytes]:
        """The text of each file that git-crypt hides in the user's repository."""
        if self._context.workspace.source.git_crypt_keys is None:
            return {}
        names = _with_git_crypt(self._git, self._users_tracked_files)
        found = self._readable(names, SHORTEST_SECRET)
        return {name: path.read_bytes() for name, path in found.items()}

    def _readable(self, names: Iterable[str], shortest: int) -> dict[str, Path]:
        """Return those of the user's files that are neither tiny nor oversized."""
        root, limit = self._context.repository.root, self._context.config.max_file_size
        regular = {name: root / name for name in names if (root / name).is_file()}
        return {name: at for name, at in regular.items() if shortest <= at.stat().st_size <= limit}

    @cached_property
    def _to_encrypt(self) -> set[str]:
        """The files that git-crypt is to encrypt, by the user's attributes or by the run's."""
        workspace = self._context.workspace
        if workspace.source.git_crypt_keys is None:
            return set()
        paths = [version.path for version in self._versions]
        return {*_with_git_crypt(workspace.git, paths), *_with_git_crypt(self._git, paths)}


def _with_git_crypt(git: Git, paths: Iterable[str]) -> list[str]:
    listed = "".join(f"{path}\0" for path in paths)
    words = git.attempt("check-attr", "-z", "--stdin", "filter", stdin=listed).out.split("\0")
    filters = zip(words[::3], words[2::3], strict=False)
    return [path for path, name in filters if name.startswith("git-crypt")]
