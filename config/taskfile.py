"""Edits the status and the sections of a Markdown task, and leaves every other character alone."""

import re

from markdown_it import MarkdownIt

from loopd.common.front_matter import FrontMatter, find_front_matter

_STATUS = re.compile(
    r"""(?P<key>["']?status["']?[ \t\xa0]*:)[ \t\xa0]*(?P<quote>["']?)(?P<value>.*?)(?P=quote)"""
    r"(?P<rest>(?:(?<![^ \t])#.*|[ \t]+#.*)?\s*)",
    re.IGNORECASE,
)
_CONTINUATION = re.compile(r"[ \t]+[^\s#]|- ")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class TaskFile:
    def __init__(self, text: str) -> None:
        body = text.lstrip("\ufeff")
        self._bom = text.removesuffix(body)
        self._lines: list[str] = _LINE.findall(body)
        line_ending = re.search(r"\r\n|\r|\n", body)
        self._newline = line_ending[0] if line_ending else "\n"

    def __str__(self) -> str:
        return self._bom + "".join(self._lines)

    @property
    def status(self) -> str | None:
        found = self._status_line()
        return found[1]["value"] if found else None

    def set_status(self, status: str) -> None:
        found = self._status_line()
        if found:
            number, old = found
            rest = re.sub("^#", " #", old["rest"])
            self._lines[number] = f"{old['key']} {old['quote']}{status}{old['quote']}{rest}"

    def has_line(self, wanted: str) -> bool:
        return any(line.rstrip() == wanted for line in self._lines)

    def append(self, section: str, text: str) -> None:
        """Add text at the end of a section, and add the section if it is missing."""
        headings = self._headings()
        titles = [title for _, title in headings]
        if _letters(section) not in titles:
            self._insert(len(self._lines), f"## {section}\n\n{text}")
            return
        later = headings[titles.index(_letters(section)) + 1 :]
        self._insert(later[0][0] if later else len(self._lines), text)

    def _insert(self, at: int, text: str) -> None:
        before, after = self._lines[:at], self._lines[at:]
        last = before[-1] if before else "\n"
        gap = "" if last.endswith(("\r", "\n")) else "\n"
        closing = None if after else self._closing_markup()
        if closing:
            gap += f"{closing}\n\n"
        elif last.strip():
            gap += "\n"
        new = f"{gap}{text}\n"
        if after:
            new += "\n"
        self._lines = _LINE.findall("".join([*before, new.replace("\n", self._newline), *after]))

    def _front_matter(self) -> FrontMatter | None:
        return find_front_matter("\n".join(line.rstrip("\r\n") for line in self._lines))

    def _status_line(self) -> tuple[int, re.Match[str]] | None:
        """Return the index and the parts of the `status` line, if its value is on that one line."""
        front_matter = self._front_matter()
        if front_matter is None:
            return None
        for entry in front_matter.entries():
            match = _STATUS.fullmatch(self._lines[entry.line_index])
            if match and not _CONTINUATION.match(self._lines[entry.line_index + 1]):
                return entry.line_index, match
        return None

    def _markdown(self) -> str:
        """Return the text with its front matter blanked, which Markdown would read as a heading."""
        front_matter = self._front_matter()
        skipped = front_matter.line_count if front_matter else 0
        return "\n" * skipped + "".join(self._lines[skipped:])

    def _headings(self) -> list[tuple[int, str | None]]:
        """Return the line of each heading that ends a section, with its title if it is an h2."""
        tokens = MarkdownIt().parse(self._markdown())
        return [
            (token.map[0], _letters(tokens[index + 1].content) if token.tag == "h2" else None)
            for index, token in enumerate(tokens)
            if token.type == "heading_open" and token.tag <= "h2" and token.map and not token.level
        ]

    def _closing_markup(self) -> str | None:
        """Return the markup that closes a code fence or comment left open at the end."""
        last = MarkdownIt().parse(f"{self._markdown()}\n\n# Heading")[-1]
        return {"fence": last.markup, "html_block": "-->"}.get(last.type)


def _letters(title: str) -> str:
    return "".join(filter(str.isalnum, title)).casefold()
