"""The search tool. It starts no program, so a reviewer needs none."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from loopd.providers.api.clipping import Clipped
from loopd.providers.api.tools.reading import is_binary, lines
from loopd.providers.api.tools.tool import Tool, ToolContext, is_git

CPU_SECONDS = 30.0
_SKIPPED = ("node_modules", ".venv", "__pycache__")
_MAX_SEARCHED_LINE = 1024 * 1024
_MAX_SHOWN_LINE = 400


class Grep(Tool):
    """Find the lines that match the Python regular expression `pattern` in the file or folder
    `path` (default: the working folder). `glob`, such as *.py, limits the files. It skips links,
    binary files, and node_modules, .venv and __pycache__ unless `path` names them."""

    name = "grep"
    pattern: str
    path: str = "."
    glob: str = "*"

    def use(self, context: ToolContext) -> str:
        try:
            pattern = re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None
        top, found = context.resolve(self.path), Clipped()
        if not top.exists():
            raise FileNotFoundError(f"{self.path} does not exist")
        globs = (self.glob, "*/" + self.glob.removeprefix("**/"), self.glob.replace("**/", ""))
        with _time_limit():
            for path in _files(top):
                name = str(path).removeprefix(f"{context.cwd}/")
                if any(fnmatch(name, glob) for glob in globs):
                    for match in _matches(path, pattern):
                        found.add(f"{name}:{match}\n".encode(errors="replace"))
        return str(found) or "No line matches."


def _files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not is_git(name) and name not in _SKIPPED)
        for path in (Path(folder, name) for name in sorted(names) if not is_git(name)):
            if os.access(path, os.R_OK) and not path.is_symlink() and path.is_file():
                yield path


def _matches(path: Path, pattern: re.Pattern[str]) -> Iterator[str]:
    with path.open("rb") as file:
        if is_binary(file):
            return
        for number, line in enumerate(lines(file, _MAX_SEARCHED_LINE), start=1):
            match = pattern.search(line)
            if match:
                start = max(min(match.start() - 100, len(line) - _MAX_SHOWN_LINE), 0)
                yield f"{number}:{line[start : start + _MAX_SHOWN_LINE]}"


@contextmanager
def _time_limit() -> Iterator[None]:
    """Limit the CPU time, with a signal, since nothing else stops a pattern that backtracks."""

    def raise_timeout(*_: object) -> None:
        raise TimeoutError("the search takes too long. Use a simpler pattern or a smaller folder.")

    before = signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
