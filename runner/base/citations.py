"""Looks up the places that the consultant cites, in texts that no agent of the run has written."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from loopd.statemachine.consultation import TASK, Citation, Unsettled
from loopd.workspace.git import Git

MAX_CITED_BYTES = 8 << 20


@dataclass(frozen=True)
class CitableTexts:
    git: Git
    """In the user's repository, where no setting or attribute of a coder's applies."""
    base: str
    task: Sequence[str]
    """The task, and the user's later messages."""
    linked_files: Mapping[str, str]
    folders: Sequence[Path]
    """Where the consultant has read these. Some engines give absolute paths."""

    def find(self, citation: Citation) -> Citation:
        """Return the citation with its plain name and its line, or raise `Unsettled`."""
        name, quote = self._plain_name(citation.file), citation.quote
        names_the_task = name.lower() in (TASK, f"{TASK}.md", f"the {TASK}")
        if names_the_task and any(_line_of(quote, text) for text in self.task):
            return Citation(file=TASK, quote=quote)
        text = self.linked_files.get(name) or self._read_at_base(name)
        if text is None and not names_the_task:
            raise Unsettled(f"it cites a file that the base commit lacks: {name}")
        line = _line_of(quote, text or "")
        if line is None:
            place = "the task" if names_the_task else name
            raise Unsettled(f'its quote was not in {place} before this run: "{quote}"')
        return Citation(file=name, quote=quote, line=line)

    def _plain_name(self, file: str) -> str:
        path = Path(posixpath.normpath(re.sub(r":\d+(-\d+)?$", "", file)))
        inside = (path.relative_to(each) for each in self.folders if path.is_relative_to(each))
        return str(next(inside, path))

    def _read_at_base(self, path: str) -> str | None:
        if not path.isprintable() or path.split("/")[0] in ("", ".", ".."):
            return None
        name = f"{self.base}:{path}"
        found = self.git("cat-file", "--batch-check=%(objecttype) %(objectsize)", stdin=f"{name}\n")
        size = re.fullmatch(r"blob (\d+)", found)
        if size and int(size[1]) > MAX_CITED_BYTES:
            raise Unsettled(f"it cites a file that is too large to search: {path}")
        return self.git("cat-file", "blob", name) if size else None


def _line_of(quote: str, text: str) -> int | None:
    """Return the line at which the quote starts. How it is wrapped or indented does not matter."""
    found = re.search(r"\s+".join(map(re.escape, quote.split())), text)
    return text.count("\n", 0, found.start()) + 1 if found else None
