"""The rules for what may not be in a run's commits."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from loopd.common.text import file_size
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.masked_paths import stands_for
from loopd.workspace import files
from loopd.workspace.git import Git
from loopd.workspace.new_commits import Version

COPIED = "is one of the files that are copied from the user's checkout"
HAS_A_SECRET = "has the value of one of the user's secrets"
_GIT_CRYPT_HEADER = b"\0GITCRYPT\0"
# Shorter files can be the same by chance.
_SHORTEST_PRIVATE_FILE = 16


class Rules:
    """Judges the versions of files that some new commits bring. Git is asked only when needed."""

    def __init__(self, context: Context, versions: Sequence[Version]) -> None:
        self._context, self._versions = context, versions
        self._git, self._base = context.workspace.repository_git, context.run.created.base
        self._is_in_base: dict[str, bool] = {}

    def problem(self, version: Version, content: bytes | None) -> str | None:
        """Return why a file may not be committed. `content` is None if it is too large to read."""
        [name] = printable([version.path])
        if any(stands_for(allowed, name) for allowed in self._context.run.progress.allowed):
            return None
        if self._is_copied(version.path):
            return COPIED
        if self.secret_line(os.fsencode(version.path)):
            return f"{HAS_A_SECRET} in its name"
        problem = self._content_problem(version, content)
        # A file that has only moved brings nothing new.
        return problem if problem and version.blob not in self._base_files.values() else None

    def secret_line(self, text: bytes) -> int | None:
        """Return the first line with a known secret that the base does not have already."""
        lines = self._context.secrets.find(text)
        return min((line for value, line in lines.items() if not self._is_old(value)), default=None)

    def _content_problem(self, version: Version, content: bytes | None) -> str | None:
        context = self._context
        if content is None:
            limit = file_size(context.config.max_file_size)
            return f"has {file_size(version.size)}, and `max_file_size` is {limit}"
        if version.is_link:
            leads_here = Path(os.fsdecode(content)).is_relative_to(context.workspace.path)
            return "links to the workspace by its full path" if leads_here else None
        if (
            version.path in self._to_encrypt
            and content
            and not content.startswith(_GIT_CRYPT_HEADER)
        ):
            return "is not encrypted. Give it git-crypt's attribute, and `git add --renormalize` it"
        line = self.secret_line(content)
        if line:
            return f"{HAS_A_SECRET} in line {line}"
        original = self._private_files.get(hashlib.sha256(content).hexdigest())
        if original:
            return f"is a copy of {printable([original])[0]}, which is private"
        # A resume may come from a shell that lacks the variable.
        withheld = context.run.progress.withheld
        return HAS_A_SECRET if withheld and version.blob in withheld.secret_blobs else None

    def _is_copied(self, path: str) -> bool:
        """Return whether the file comes from the user's checkout, and is not the project's."""
        context = self._context
        names = {path, *map(str, PurePosixPath(path).parents)}
        if names.isdisjoint(context.local_files):
            return False
        return os.path.lexists(context.repository.root / path) and path not in self._base_files

    def _is_old(self, secret: str) -> bool:
        if secret not in self._is_in_base:
            # On stdin, since anyone can read a command line.
            found = self._git.attempt("grep", "-q", "-F", "-f", "-", self._base, "--", stdin=secret)
            in_a_name = any(secret in path for path in self._base_files)
            self._is_in_base[secret] = found.code == 0 or in_a_name
        return self._is_in_base[secret]

    @cached_property
    def _base_files(self) -> dict[str, str]:
        """The id of each file of the base, by its path."""
        listed = self._git.paths("ls-tree", "-r", "--full-tree", self._base)
        entries = (entry.partition("\t") for entry in listed)
        return {path: fields.split()[2] for fields, _, path in entries}

    @cached_property
    def _private_files(self) -> dict[str, str]:
        """The copied files and those that git-crypt hides, by the digest of their plain text."""
        root, limit = self._context.repository.root, self._context.config.max_file_size
        names = [*self._context.local_files, *self._users_encrypted_files]
        regular = (name for name in names if (root / name).is_file())
        return {
            files.sha256(root / name): name
            for name in regular
            if _SHORTEST_PRIVATE_FILE <= (root / name).stat().st_size <= limit
        }

    @cached_property
    def _users_encrypted_files(self) -> list[str]:
        if self._context.workspace.source.git_crypt_keys is None:
            return []
        listed = self._git.attempt("ls-files", "-z").out
        return _with_git_crypt(self._git, listed)

    @cached_property
    def _to_encrypt(self) -> set[str]:
        """The files that git-crypt is to encrypt, by the user's attributes or by the run's."""
        workspace = self._context.workspace
        if workspace.source.git_crypt_keys is None:
            return set()
        paths = "".join(f"{version.path}\0" for version in self._versions)
        return {*_with_git_crypt(workspace.git, paths), *_with_git_crypt(self._git, paths)}


def _with_git_crypt(git: Git, paths: str) -> list[str]:
    words = git.attempt("check-attr", "-z", "--stdin", "filter", stdin=paths).out.split("\0")
    filters = zip(words[::3], words[2::3], strict=False)
    return [path for path, name in filters if name.startswith("git-crypt")]
