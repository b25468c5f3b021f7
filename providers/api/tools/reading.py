"""Tools that read a file, a folder or a saved diff."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import Field

from loopd.providers.api.clipping import MAX_BYTES, Clipped, clip
from loopd.providers.api.tools.tool import Tool, ToolContext, is_git

MAX_LINE_LENGTH = 10_000


class ReadFile(Tool):
    """Read a text file, from line `offset` (default 1) for up to `limit` lines. Each line comes
    after its number and a tab. A long file comes in pages."""

    name = "read_file"
    path: str
    offset: int = Field(1, ge=0, le=10**12)
    limit: int = Field(2000, ge=1)

    def use(self, context: ToolContext) -> str:
        page: list[str] = []
        size = 0
        with context.open(self.path) as file:
            if is_binary(file):
                raise ValueError(f"{self.path} is a binary file")
            numbered = enumerate(lines(file, MAX_LINE_LENGTH), start=1)
            for number, line in itertools.islice(numbered, max(self.offset - 1, 0), None):
                shown = f"{number}\t{line}"
                size += len(shown.encode()) + 1
                if page and (size > MAX_BYTES or len(page) == self.limit):
                    page.append(f"[There is more: continue with offset={number}.]")
                    break
                page.append(shown)
        return "\n".join(page) or f"The file has no line {self.offset}."


class SavedDiff(Tool):
    """Show the change under review as a diff, in pages, from line `offset` (default 1). With
    `since_last_review`, show only what has changed since your last verdict."""

    name = "git_diff"
    offset: int = 1
    since_last_review: bool = False

    def use(self, context: ToolContext) -> str:
        name = "since-last-review.diff" if self.since_last_review else "changes.diff"
        return ReadFile(path=str(context.exchange / name), offset=self.offset).use(context)


class ListDir(Tool):
    """List the folder `path` (default: the working folder). Folders end in /, links in @."""

    name = "list_dir"
    path: str = "."

    def use(self, context: ToolContext) -> str:
        names = (
            path.name + _type_suffix(path)
            for path in context.resolve(self.path).iterdir()
            if not is_git(path.name)
        )
        return clip("\n".join(sorted(names)))


def _type_suffix(path: Path) -> str:
    if path.is_symlink():
        return "@"
    return "/" if path.is_dir() else ""


def is_binary(file: BinaryIO) -> bool:
    """Return whether a file is binary, by git's rule."""
    start = file.read(8000)
    file.seek(0)
    return b"\0" in start


def lines(file: BinaryIO, longest: int) -> Iterator[str]:
    """Yield the lines without their endings, and clip long ones.

    A minified file may have a line of many megabytes.
    """
    while piece := file.readline(longest):
        if piece.endswith(b"\n"):
            yield piece.decode(errors="replace").rstrip("\r\n")
            continue
        line = Clipped(longest)
        line.add(piece)
        while piece and not piece.endswith(b"\n"):
            piece = file.readline(longest)
            line.add(piece)
        yield str(line).rstrip("\r\n").replace("\n", " ")
