"""A reviewer's verdict, and the strict reading of one. Whatever is in doubt is malformed."""

import json
import re
from typing import Any, Literal

from loopd.statemachine.kinds import NO_SUCH_FILE
from loopd.statemachine.records import MaskedText, Record, storable

MAX_BYTES = 1024 * 1024

_FINDINGS_SCHEMA = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "id": {"type": ["string", "null"], "description": "Only for an earlier finding"},
            "file": {"type": ["string", "null"]},
            "line": {"type": ["integer", "null"]},
            "issue": {"type": "string"},
        },
        "required": ["issue"],
    },
}
_PROPERTIES: dict[str, Any] = {
    "verdict": {"type": "string", "description": "APPROVED or CHANGES_REQUESTED"},
    "summary": {"type": "string"},
    "blocking": _FINDINGS_SCHEMA,
    "nits": _FINDINGS_SCHEMA,
}


def schema(*, complete: bool = False, docs_needed: bool = False) -> dict[str, Any]:
    """Return the JSON Schema of a verdict, with the further keys that this review may use."""
    properties = dict(_PROPERTIES)
    if complete:
        properties["complete"] = {"type": "boolean"}
    if docs_needed:  # an engine with strict schemas requires every key, so null means "left out"
        properties["docs_needed"] = {"type": ["boolean", "null"]}
    return {"type": "object", "properties": properties, "required": ["verdict"]}


class MalformedVerdict(ValueError):
    """The message tells the reviewer what to correct."""


class Finding(Record):
    issue: MaskedText
    file: MaskedText | None = None
    line: int | None = None
    id: str | None = None
    """Such as F3. loopd gives one to each blocking finding, and it lasts from round to round."""
    no_such_file: bool = False
    """loopd has found `file` in neither the reviewed code nor the diff."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        label = " ".join(filter(None, (self.id, place, NO_SUCH_FILE if self.no_such_file else "")))
        return f"{label}: {self.issue}" if label else self.issue


class Verdict(Record):
    verdict: Literal["APPROVED", "CHANGES_REQUESTED"]
    summary: MaskedText = ""
    blocking: tuple[Finding, ...] = ()
    nits: tuple[Finding, ...] = ()
    complete: bool = False
    """With an approval of a recurring scope: the plan's completion condition is met."""
    docs_needed: bool | None = None
    """With an approval: whether the change leaves anything for the `docs` phase to do."""

    @property
    def approved(self) -> bool:
        return self.verdict == "APPROVED" and not self.blocking


def parse_verdict(text: str) -> Verdict:
    """Return the verdict in a reviewer's answer, or raise `MalformedVerdict`."""
    fields = one_object(text)
    word = fields.get("verdict")
    word = word.upper() if isinstance(word, str) and word.isascii() else None
    if word not in ("APPROVED", "CHANGES_REQUESTED"):
        raise MalformedVerdict('"verdict" must be APPROVED or CHANGES_REQUESTED')
    summary = fields.get("summary") or ""
    if not isinstance(summary, str):
        raise MalformedVerdict('"summary" must be a string')
    blocking, nits = _findings(fields, "blocking"), _findings(fields, "nits")
    if word == "CHANGES_REQUESTED":
        if not blocking:
            raise MalformedVerdict('CHANGES_REQUESTED needs at least one finding in "blocking"')
        return Verdict(
            verdict="CHANGES_REQUESTED", summary=storable(summary), blocking=blocking, nits=nits
        )
    if blocking:
        raise MalformedVerdict('APPROVED contradicts the findings in "blocking"')
    # Findings under a misspelt key must not pass as an approval.
    for key, value in fields.items():
        if key not in _PROPERTIES and value and isinstance(value, list | dict):
            raise MalformedVerdict(f'{key!r} is no key of a verdict; use "blocking" or "nits"')
    docs_needed = fields.get("docs_needed")
    return Verdict(
        verdict="APPROVED",
        summary=storable(summary),
        nits=nits,
        complete=fields.get("complete") is True,
        docs_needed=docs_needed if isinstance(docs_needed, bool) else None,
    )


def unfenced(text: str, languages: str = "json") -> str:
    """Return an answer without the one code fence that models like to put around it."""
    text = text.removeprefix("\ufeff").strip()
    opening = rf"(`{{3,}}|~{{3,}})(?:[ \t]*(?:{languages}))?\s"
    fence = re.fullmatch(rf"{opening}(.*)\1", text, re.S | re.I)
    return fence[2].strip() if fence else text


def one_object(text: str) -> dict[str, Any]:
    if len(text) > MAX_BYTES:
        raise MalformedVerdict(f"the verdict is longer than {MAX_BYTES:,} bytes")
    text = unfenced(text)
    if not text:
        raise MalformedVerdict("no verdict was given")
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except MalformedVerdict:
        raise
    except (ValueError, RecursionError) as error:
        cause = error if text.startswith("{") else "it starts with other text"
        if "{" not in text:
            cause = "it is only prose, which does not count"
        raise MalformedVerdict(f"it is not exactly one JSON object ({cause})") from None
    if not isinstance(value, dict):
        raise MalformedVerdict("it is JSON, but not an object")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: set[str] = set()
    for key, _ in pairs:
        if key.lower() in seen:
            raise MalformedVerdict(f"the key {key!r} is repeated")
        seen.add(key.lower())
    return dict(pairs)


def _findings(fields: dict[str, Any], key: str) -> tuple[Finding, ...]:
    items = fields.get(key, [])
    if not isinstance(items, list):
        raise MalformedVerdict(f'"{key}" must be a list')
    return tuple(_finding(item, key) for item in items)


def _finding(item: object, key: str) -> Finding:
    if isinstance(item, str) and key == "nits":
        item = {"issue": item}
    issue = (item.get("issue") or item.get("summary")) if isinstance(item, dict) else None
    if not isinstance(item, dict) or not isinstance(issue, str) or not issue.strip():
        raise MalformedVerdict(f'each finding in "{key}" must be an object with an "issue"')
    # The place is only a hint, so an odd one does not cost a whole review.
    file = item.get("file")
    line = re.match(r"[0-9]{1,9}", str(item.get("line")))
    claimed = re.fullmatch(r"F[0-9]{1,9}", str(item.get("id")).strip().upper())
    return Finding(
        id=claimed[0] if claimed and key == "blocking" else None,
        issue=storable(issue.strip()),
        file=storable(file) if isinstance(file, str) and file else None,
        line=int(line[0]) if line else None,
    )
