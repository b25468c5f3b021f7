"""Reads the lines that a comment is about from git, as they were when it was written."""

import re
from functools import cache

from loopd.common.errors import InputError
from loopd.common.markdown import ITEM
from loopd.common.redaction import Secrets
from loopd.common.text import count, shorten
from loopd.statemachine.forge_parts import ReviewComment
from loopd.statemachine.records import storable
from loopd.workspace.git import Git, file_in_memory

CONTEXT_LINES = 3
_LONGEST_LINE = 1000
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SUBMODULE_MODE = "160000"


class Excerpts:
    """Asks git once for each diff and each file, however many comments are on it."""

    def __init__(self, git: Git, secrets: Secrets) -> None:
        self._git, self._secrets = git, secrets
        self._changed = cache(self._read_changed)
        self._lines = cache(self._read_lines)

    def of(self, comment: ReviewComment) -> str:
        """Return the numbered lines, or "" for a whole file. Raise if there is no such place."""
        assert comment.path is not None
        names = self._names(comment.base, comment.commit, comment.path)
        if comment.line is None:
            if names is None:
                self._lines(comment.commit, comment.path)
            return ""
        old, new = names or (comment.path, comment.path)
        if comment.side == "old":
            lines = self._lines(comment.base, old)
        else:
            lines = self._lines(comment.commit, new)
        first = comment.line if comment.start_line is None else comment.start_line
        if first > comment.line:
            raise InputError("its first line comes after its last. Give the lower number first.")
        if first < 1 or comment.line > len(lines):
            raise InputError(f"that file has {count(len(lines), 'line')}, counted from 1.")
        return self._numbered(lines, first, comment.line)

    def _names(self, base: str, commit: str, shown: str) -> tuple[str, str] | None:
        """Return the old and the new name of a changed file, which may be shown masked."""
        changed = self._changed(base, commit)
        if shown in changed:
            return changed[shown], shown
        masked = (new for new in changed if storable(self._secrets.mask(new)) == shown)
        return next(((changed[new], new) for new in masked), None)

    def _read_changed(self, base: str, commit: str) -> dict[str, str]:
        """Return the old name of each changed file, by its new one."""
        for name in (base, commit):
            if not (_OBJECT_ID.fullmatch(name) and self._git.ask("cat-file", "-t", name)):
                raise InputError(
                    f"the repository has no commit {name[:10]!r}. Write it again on today's diff."
                )
        words = iter(self._git.paths("diff-tree", "-r", "-M", "--name-status", base, commit))
        changed = {}
        for status in words:
            old = next(words)
            changed[next(words) if status.startswith("R") else old] = old
        return changed

    def _read_lines(self, commit: str, path: str) -> list[bytes]:
        literally = self._git.with_env(GIT_LITERAL_PATHSPECS="1")
        entry = "" if "\0" in path else literally.ask("ls-tree", "-z", commit, "--", path) or ""
        about, _, name = entry.removesuffix("\0").partition("\t")
        if name != path or about.split()[1:2] in ([], ["tree"]):
            raise InputError(
                f"commit {commit[:10]} has no such file. Give its path from the repository's top."
            )
        mode, _kind, object_id = about.split()
        if mode == _SUBMODULE_MODE:
            return [f"Subproject commit {object_id}".encode()]
        with file_in_memory() as file:
            self._git("cat-file", "blob", object_id, into=file)
            file.seek(0)
            return file.readlines()  # as git counts them: a lone CR or a form feed ends none

    def _numbered(self, lines: list[bytes], first: int, last: int) -> str:
        start, end = max(first - CONTEXT_LINES, 1), min(last + CONTEXT_LINES, len(lines))
        shown = []
        for number in range(start, end + 1):
            text = lines[number - 1].rstrip(b"\r\n").decode(errors="replace")
            text = self._secrets.mask(text).replace("\0", "\ufffd")
            if len(text) > _LONGEST_LINE:
                text = f"{text[:_LONGEST_LINE]} [… {len(text) - _LONGEST_LINE:,} more]"
            mark = ">" if first <= number <= last else " "
            shown.append(f"{mark} {number:>{len(str(end))}} | {text}".rstrip(" "))
        return shorten("\n".join(shown), 2 * ITEM)
