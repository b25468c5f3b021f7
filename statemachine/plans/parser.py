"""Parses a plan. It accepts any style of Markdown, but never drops a scope silently."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from loopd.statemachine.plans import markdown
from loopd.statemachine.plans.headings import (
    RECURRING_HEADING,
    SCOPE_WORDS,
    ScopeSource,
    describes,
    scope_starting_at,
)
from loopd.statemachine.plans.markdown import BULLET, SourceLine
from loopd.statemachine.plans.model import Plan, Scope, Shape

MAX_BYTES = 1024 * 1024
MAX_SCOPES = 200
MAX_PROBLEMS = 20

_PARTS = "Execution Shape", "Execution Queue", "Execution Loop", "Completion Condition"
SHAPE, QUEUE, LOOP, COMPLETION = _PARTS
RECURRING = "Recurring Scope"
GOAL, VERIFICATION, SUCCESS = _LABELS = "Goal", "Verification", "Success Condition"
_NAMES = {name.lower(): name for name in (*_PARTS, *_LABELS)} | {
    "ordered derived scopes": QUEUE,
    "derived execution queue": QUEUE,
    "verification strategy": VERIFICATION,
    "exit criteria": SUCCESS,
}
_SECTIONS: dict[Shape, tuple[str, ...]] = {
    "one_shot": (),
    "multi_scope": (QUEUE,),
    "multi_scope_unknown": (LOOP, COMPLETION),
}

_WORDS = r"(?:execution[\s*_]*+(?:shape|queue|loop)|derived\s++scopes)"
_MENTION = re.compile(_WORDS, re.I)
_MARKER = re.compile(rf"^[ \t\xa0#*_`+-]*+(?:\w++ )?{_WORDS}[ \t#*_`]*+(?::|$)", re.I | re.M)
_DECLARATION = re.compile(rf"(?:{BULLET})?[*_`]*+executionShape[*_`\s]*+:(.*)", re.I)
_FIELD = re.compile(rf"(?:{BULLET})?([*_]*+)([a-z\s]++)(?:\1\s*+:|:\1)(.*)", re.I)
_STRAY = (
    f"this scope would never run. Move it into the {QUEUE} of a multi_scope plan, "
    "below `### Scope N: Title` and with no other section in between."
)


class Problem(NamedTuple):
    line: int
    message: str


class InvalidPlan(ValueError):
    """The text is meant as a plan, but is invalid. Each problem names a cause and its fix."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = tuple(sorted(set(problems))[:MAX_PROBLEMS])

    def __str__(self) -> str:
        return "\n".join(f"line {line}: {message}" for line, message in self.problems)


def parse_plan(text: str, warnings: list[Problem] | None = None) -> Plan | None:
    """Return the plan in a text, or None for free text that is not meant as a plan.

    A caller that cannot pass warnings on gives no list for them, and they then count as problems.
    """
    if not _MENTION.search(text):
        return None
    clean = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    clean = re.sub(r"\x1b\[[\d;]*+m", "", clean)  # colours, in text copied from a terminal
    if len(clean.encode(errors="replace")) <= MAX_BYTES:
        return _Reader(markdown.read_lines(clean), warnings).plan(text)
    prose = markdown.without_fences(clean)
    marker = _MARKER.search(prose)
    if marker:
        line = prose.count("\n", 0, marker.start()) + 1
        raise InvalidPlan(Problem(line, "this plan is larger than 1 MiB. Split it into several."))
    return None


class _Reader:
    def __init__(self, lines: list[SourceLine], warnings: list[Problem] | None) -> None:
        self.lines = lines
        self.problems: list[Problem] = []
        self.warnings = self.problems if warnings is None else warnings
        self.named: dict[str, list[SourceLine]] = {}
        for line in lines:
            bold = line.kind == "text" and line.text.startswith(("**", "__"))
            name = _name(line.text) if bold or line.level else None
            if bold and name in _PARTS and not line.indent:
                line.kind, line.level = "heading", 3 if name == COMPLETION else 2
            if name and line.level:
                self.named.setdefault(name, []).append(line)

    def plan(self, text: str) -> Plan | None:
        marker = self.first_marker()
        if marker is None:
            return None
        self.problems += _hidden_headings(self.lines)
        shape = self.shape(marker)
        sections = self.sections(shape, marker) if shape else {}
        queue = sections.get(QUEUE) or sections.get(LOOP) or []
        scopes = self.scopes(queue, recurring=LOOP in sections) if queue else ()
        if queue or shape == "one_shot":
            problems, warnings = _scopes_outside_queue(self.lines, queue)
            self.problems += problems
            self.warnings += warnings
        completion = sections.get(COMPLETION, [])
        condition = [line for line in completion[1:] if line.kind != "underline"]
        if completion and not any(line.text and line.kind != "comment" for line in condition):
            self.refuse(completion[0], f"the {COMPLETION} is empty. Say when the loop ends.")
        if self.problems or not shape:
            raise InvalidPlan(*self.problems)
        return Plan(text=text, shape=shape, scopes=scopes, completion=markdown.source(condition))

    def refuse(self, line: SourceLine, message: str) -> None:
        self.problems.append(Problem(line.number, message))

    def first_marker(self) -> SourceLine | None:
        """Return a line which shows that the text is meant as a plan."""
        for name in (SHAPE, QUEUE, *([LOOP] if RECURRING in self.named else [])):
            if name in self.named:
                return self.named[name][0]
        shown = (line for line in self.lines if line.kind in ("text", "heading") or line.unclosed)
        return next((line for line in shown if _DECLARATION.match(line.text)), None)

    def section(self, name: str) -> list[SourceLine]:
        """Return a section's lines, from its heading on.

        A title or a subheading may have the same name, so headings of level 2 win.
        """
        named = self.named[name]
        first, *others = [line for line in named if line.level == 2] or named
        for again in others:
            self.refuse(again, f"a second {name}. Merge it with the one on line {first.number}.")
        titles: dict[str | None, str] = {}
        scope_level = 0
        for line in self.lines[first.number :]:
            scope = scope_starting_at(line, None) if name in (QUEUE, LOOP) else None
            if scope:
                ends = 0 < line.level < scope_level and describes(line, titles)
                scope_level = scope_level or line.level or 3
                titles[scope.label] = scope.title
            else:
                is_part = 0 < line.level <= 3 and _name(line.text) in _PARTS
                ends = 0 < line.level <= first.level or is_part
            if ends:
                return self.lines[first.number - 1 : line.number - 1]
        return self.lines[first.number - 1 :]

    def shape(self, marker: SourceLine) -> Shape | None:
        section = self.section(SHAPE) if SHAPE in self.named else []
        declared: dict[str, SourceLine] = {}
        for line in section:
            match = _DECLARATION.match(line.text)
            if match and line.kind != "comment":
                declared[match[1].replace("\\", "").strip("*_`\"'. \t\xa0").lower()] = line
        for shape in _SECTIONS:
            if list(declared) == [shape]:
                return shape
        self.refuse(
            [marker, *section[:1], *declared.values()][-1],
            f"a plan needs the heading `## {SHAPE}`, and below it one line `executionShape: X`, "
            "where X is one_shot, multi_scope or multi_scope_unknown. "
            "If this is not a plan, put the line in a code fence.",
        )
        return None

    def sections(self, shape: Shape, marker: SourceLine) -> dict[str, list[SourceLine]]:
        for name in (QUEUE, LOOP, COMPLETION):
            if name not in _SECTIONS[shape]:
                for line in (line for line in self.named.get(name, []) if line.level == 2):
                    self.refuse(line, f"{shape} has no {name}. Remove it, or change the shape.")
            elif name not in self.named:
                self.refuse(marker, f"{shape} needs a section `## {name}`. Add it.")
        return {name: self.section(name) for name in _SECTIONS[shape] if name in self.named}

    def scopes(self, queue: list[SourceLine], recurring: bool) -> tuple[Scope, ...]:
        form = f"`### {RECURRING}`" if recurring else "`### Scope N: Title`"
        preamble: list[SourceLine] = []
        entries: list[ScopeSource] = []
        for line in queue[1:]:
            level = (entries[-1].heading.level or 3) if entries else None
            entry = scope_starting_at(line, level)
            if entry:
                entries.append(entry)
            elif 0 < line.level <= (level or 6):
                self.refuse(line, f"this is not the heading of a scope. Write {form}, or move it.")
                entries.append(ScopeSource(line, None, "", []))
            else:
                (entries[-1].body if entries else preamble).append(line)
        if len(entries) > MAX_SCOPES:
            message = f"a plan can have at most {MAX_SCOPES} scopes. Split it into several."
            raise InvalidPlan(Problem(entries[MAX_SCOPES].heading.number, message))
        fields = _fields(preamble)
        if VERIFICATION in fields and GOAL in fields:
            self.refuse(fields[GOAL][0][0], f"this Goal is in no scope. Put {form} above it.")
        elif not entries:
            self.refuse(queue[0], f"this section has no scope. Add one, headed {form}.")
        self.problems += _out_of_order(entries, recurring)
        return tuple(
            self.scope(entry, str(number), form)
            for number, entry in enumerate(entries, 1)
            if entry.label is not None
        )

    def scope(self, entry: ScopeSource, label: str, form: str) -> Scope:
        body = entry.body[1:] if entry.body and entry.body[0].kind == "underline" else entry.body
        fields = _fields(body)
        for name in _LABELS:
            if name not in fields:
                self.refuse(entry.heading, f"this scope has no {name}. Add `- {name}: ...`.")
        goals, checks = fields.get(GOAL, [[]]), fields.get(VERIFICATION, [])
        if len(goals) > 1 and len(checks) > 1:
            self.refuse(goals[1][0], f"a second Goal in one scope. Put {form} above it.")
        commands = [markdown.commands(check) for check in checks]
        goal = next((line.text for line in goals[0] if line.text), f"Scope {label}")
        return Scope(
            label=label,
            title=(entry.title or re.sub(f"^{BULLET}", "", goal)).replace("\xa0", " "),
            text=markdown.source(body),
            commands=tuple(chain(*commands)) if all(commands) else (),
        )


def _name(words: str) -> str | None:
    bare = " ".join(words.strip("*_`: \t\xa0").lower().split())
    return RECURRING if RECURRING_HEADING.match(bare) else _NAMES.get(bare.lstrip("0123456789. "))


def _out_of_order(entries: list[ScopeSource], recurring: bool) -> Iterator[Problem]:
    # Labels such as 6A, or those in a numbered list, come from another plan and are replaced.
    renumbered = any(
        entry.heading.text[:1].isdigit() or not (entry.label or "0").isdigit() for entry in entries
    )
    for number, (heading, label, _, _) in enumerate(entries, 1):
        if label is None:
            continue
        if recurring and (label or number > 1):
            message = f"a loop has one scope only, headed `### {RECURRING}`. Merge or rename this."
        elif not recurring and not (label and (renumbered or label.lstrip("0") == str(number))):
            message = f"scopes count from 1 with no gap. Head this one `### Scope {number}: Title`."
        else:
            continue
        yield Problem(heading.number, message)


def _fields(body: list[SourceLine]) -> dict[str, list[list[SourceLine]]]:
    """Return the values of each label. The first line of a value has the label cut off."""
    fields: dict[str, list[list[SourceLine]]] = {}
    value: list[SourceLine] = []
    for before, line in zip([*body[:1], *body], body, strict=False):
        match = None if line.block else _FIELD.match(line.text)
        name = _name(match[2]) if match else None
        if match and name in _LABELS:
            value = [replace(line, text=match[3].strip())]
            fields.setdefault(name, []).append(value)
        elif value and markdown.continues(value[0], before, line):
            value.append(line)
        else:
            value = []
    return fields


def _scopes_outside_queue(
    lines: list[SourceLine], queue: list[SourceLine]
) -> tuple[list[Problem], list[Problem]]:
    """Return the problems of scopes outside the queue, and the warnings.

    An overview or a note may name a scope. Sections after the queue may give its scopes in detail,
    and one of those that the queue lacks is only warned of, since neal runs such a plan.
    """
    inside = {line.number for line in queue}
    parts: list[list[SourceLine]] = []
    for line in lines:
        if line.number not in inside and line.kind != "indented":
            if line.level:
                parts.append([])
            if parts:
                parts[-1].append(line)
    entries = (scope_starting_at(line, None) for line in queue)
    known = {entry.label: entry.title for entry in entries if entry}
    problems: list[Problem] = []
    warnings: list[Problem] = []
    in_details = False
    for heading, *body in parts:
        labels = _fields(body).keys()
        named = SCOPE_WORDS.match(heading.text)
        follows = bool(queue) and heading.number > queue[0].number
        in_details = in_details or (follows and describes(heading, known))
        if named:
            unknown = bool(queue) and (named[1] or "") not in known
            stray = unknown or (GOAL in labels and not in_details)
        else:
            stray = len(labels) == len(_LABELS) and follows
        if stray:
            (warnings if named and in_details else problems).append(Problem(heading.number, _STRAY))
    return problems, warnings


def _hidden_headings(lines: list[SourceLine]) -> Iterator[Problem]:
    """Report blocks that hide a part of the plan. A closed fence may just show an example."""
    broken = markdown.first_broken(lines)
    for line in lines:
        heading = line.text.startswith("#") and (
            SCOPE_WORDS.match(line.text) or _name(line.text.lstrip("#")) in (SHAPE, QUEUE, LOOP)
        )
        if line.kind == "deep":
            yield Problem(line.number, "this list is nested too deeply. Flatten it.")
        elif heading and line.kind == "comment":
            message = "this heading is in an HTML comment. End the comment above it, or delete it."
            yield Problem(line.number, message)
        elif heading and line.kind == "fence" and broken:
            message = f"this block is not closed, and line {line.number} is read as code. Close it."
            yield Problem(broken.number, message)
            broken = None
