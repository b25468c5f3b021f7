"""Tools that change a file. Only a coder has them."""

import os
import re
import shutil
from pathlib import Path

from pydantic import Field

from loopd.providers.api.tools.tool import Tool, ToolContext

LARGEST_EDIT = 16 * 1024 * 1024
_NEWLINE = re.compile(rb"\r?\n")


class WriteFile(Tool):
    """Create a file and its folders, or replace the whole of a file, with `content`."""

    name = "write_file"
    path: str
    content: str

    def use(self, context: ToolContext) -> str:
        path = context.resolve(self.path)
        if path.exists() and not path.is_file():
            raise OSError(f"{self.path} is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, self.content.encode())
        return f"Wrote {self.path}."


class EditFile(Tool):
    """Replace the text `old` in a file with `new`. `old` must match exactly, without line
    numbers, and occur only once unless `replace_all` is set."""

    name = "edit_file"
    path: str
    old: str = Field(min_length=1)
    new: str
    replace_all: bool = False

    def use(self, context: ToolContext) -> str:
        with context.open(self.path) as file:
            data = file.read(LARGEST_EDIT + 1)
        if len(data) > LARGEST_EDIT:
            raise ValueError(f"{self.path} is too large for this tool. Change it with a command.")
        # The model is not shown line endings, so any will match, and new lines get the local kind.
        old = _NEWLINE.pattern.join(map(re.escape, _NEWLINE.split(self.old.encode())))
        new = _NEWLINE.split(self.new.encode())
        edited, count = re.subn(old, lambda at: _ending_near(data, at.start()).join(new), data)
        if not count:
            raise ValueError(f"`old` is not in {self.path}. Read the file, and copy it exactly.")
        if count > 1 and not self.replace_all:
            raise ValueError(f"`old` occurs {count} times. Add lines around it, or `replace_all`.")
        _replace(context.resolve(self.path), edited)
        return f"Edited {self.path}."


def _ending_near(data: bytes, position: int) -> bytes:
    end = data.find(b"\n", position)
    end = data.rfind(b"\n") if end < 0 else end
    return b"\r\n" if end > 0 and data[end - 1 : end] == b"\r" else b"\n"


def _replace(path: Path, data: bytes) -> None:
    """Replace a file by a rename.

    That way a crash leaves no partial file, and a hard link cannot carry the change outside.
    """
    draft = path.with_name(".loopd-draft")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
