"""Reads and writes references to issues: URLs, `owner/name#12`, and the closing keywords."""

import re
from typing import NamedTuple, Self

from markdown_it import MarkdownIt

_URL = re.compile(
    r"https?://(?P<host>[^/\s]+)/(?P<path>\S+?)(?P<gitlab>/-)?/(?:issues|work_items)/"
    r"(?P<number>\d{1,9})/?(?:[?#]\S*)?",
    re.IGNORECASE,
)
_REFERENCE = r"(?:https?://[^\s#]{1,300}?/(?:issues|work_items)/|[\w./-]{0,300}#|GH-)\d{1,9}\b"
_CLOSING = re.compile(rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +({_REFERENCE})", re.I)
# GitLab has more keywords, and one of them can stand before a list.
_GITLAB_CLOSING = re.compile(
    r"\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?):? +"
    rf"((?:(?:issues? +)?{_REFERENCE}(?: *,? +and +| *,? *))+)",
    re.IGNORECASE,
)


class IssueAddress(NamedTuple):
    host: str
    path: str
    """That of the repository."""
    number: int
    is_on_gitlab: bool

    @classmethod
    def of(cls, url: str) -> Self | None:
        found = _URL.fullmatch(url)
        if not found:
            return None
        is_on_gitlab = bool(found["gitlab"])
        # Only GitLab nests groups. Elsewhere, more parts are the folder that the forge is in.
        path = found["path"] if is_on_gitlab else "/".join(found["path"].split("/")[-2:])
        return cls(
            found["host"].lower().removeprefix("www."), path, int(found["number"]), is_on_gitlab
        )

    def is_same(self, other: "IssueAddress | None") -> bool:
        return other is not None and self._key == other._key

    @property
    def _key(self) -> tuple[str, str, int]:
        return self.host, self.path.lower(), self.number


def closing_line(issue_url: str) -> str:
    """Return the line that closes an issue. It names the repository, and so holds in a fork too."""
    issue = IssueAddress.of(issue_url)
    return f"Closes {issue.path}#{issue.number}" if issue else f"Closes {issue_url}"


def closing_references(markdown: str, *, on_gitlab: bool) -> list[str]:
    """Return the references that follow a closing keyword, except in code and HTML comments."""
    lines = (
        "".join(part.content if part.type == "text" else _gap(part.type) for part in token.children)
        for token in MarkdownIt().parse(markdown)
        if token.children
    )
    closed = (_GITLAB_CLOSING if on_gitlab else _CLOSING).findall("\n".join(lines))
    return re.findall(_REFERENCE, " ".join(closed), re.IGNORECASE)


def _gap(token_type: str) -> str:
    return "" if token_type.endswith(("_open", "_close")) else "\n"


def refers_to(reference: str, issue: IssueAddress) -> bool:
    """Return whether a reference, written in the issue's own repository, means that issue."""
    if "://" in reference:
        return issue.is_same(IssueAddress.of(reference))
    path, _, number = re.sub(r"^gh-(?=\d+$)", "#", reference.lower()).rpartition("#")
    own = issue.path.lower()
    names = ["", own, own.rpartition("/")[2]] if issue.is_on_gitlab else ["", own]
    return int(number) == issue.number and path in names
