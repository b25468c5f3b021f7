"""Edits the status and the sections of a Markdown task, and leaves every other character alone."""

import re

from markdown_it import MarkdownIt

_STATUS = re.compile(
    r"""(?P<key>["']?status["']?[ \t\xa0]*:)[ \t\xa0]*(?P<quote>["']?)(?P<value>.*?)(?P=quote)"""
    r"(?P<rest>(?:(?<![^ \t])#.*|[ \t]+#.*)?\s*)",
    re.IGNORECASE,
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class TaskFile:
    def __init__(self, text: str) -> None:
        body = text.lstrip("\ufeff")
        self._bom = text.removesuffix(body)
        self._lines: list[str] = _LINE.findall(body)
        self._newline = found[0] if (found := re.search(r"\r\n|\r|\n", body)) else "\n"

    def __str__(self) -> str:
        return self._bom + "".join(self._lines)

    @property
    def status(self) -> str | None:
        return found[1]["value"] if (found := self._status_line()) else None

    def set_status(self, status: str) -> None:
        if found := self._status_line():
            number, old = found
            rest = re.sub("^#", " #", old["rest"])
            self._lines[number] = f"{old['key']} {old['quote']}{status}{old['quote']}{rest}"

    def has_line(self, wanted: str) -> bool:
        return any(line.rstrip() == wanted for line in self._lines)

    def append(self, section: str, text: str) -> None:
        """To the end of the section, which is added if it is missing."""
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
        if not after and (closer := self._left_open()):
            gap += f"{closer}\n\n"
        elif last.strip():
            gap += "\n"
        new = f"{gap}{text}\n" + "\n" * bool(after)
        self._lines = _LINE.findall("".join([*before, new.replace("\n", self._newline), *after]))

    def _front_matter(self) -> range:
        """The numbers of the lines between its two rules."""
        lines = [line.rstrip() for line in self._lines]
        first = next((number for number, line in enumerate(lines) if line), 0)
        ends = (n for n in range(first + 1, len(lines)) if lines[n] in ("---", "..."))
        return range(first + 1, next(ends, 0)) if lines[first:][:1] == ["---"] else range(0)

    def _status_line(self) -> tuple[int, re.Match[str]] | None:
        for number in self._front_matter():
            goes_on = re.match(r"[ \t]+[^\s#]|- ", self._lines[number + 1])
            if not goes_on and (match := _STATUS.fullmatch(self._lines[number])):
                return number, match
        return None

    def _markdown(self) -> str:
        """With the front matter blanked, whose closing rule would make a heading of it."""
        skipped = self._front_matter().stop + 1 if self._front_matter() else 0
        return "\n" * skipped + "".join(self._lines[skipped:])

    def _headings(self) -> list[tuple[int, str | None]]:
        """The lines that end a section. A section's own heading also has its title."""
        tokens = MarkdownIt().parse(self._markdown())
        return [
            (token.map[0], _letters(tokens[n + 1].content) if token.tag == "h2" else None)
            for n, token in enumerate(tokens)
            if token.type == "heading_open" and token.tag <= "h2" and token.map and not token.level
        ]

    def _left_open(self) -> str | None:
        """What closes a code fence or a comment that would swallow anything after it."""
        last = MarkdownIt().parse(f"{self._markdown()}\n\n# Heading")[-1]
        return {"fence": last.markup, "html_block": "-->"}.get(last.type)


def _letters(title: str) -> str:
    return "".join(filter(str.isalnum, title)).casefold()
