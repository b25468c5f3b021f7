"""Reads the targets of a Makefile and the recipes of a Justfile, without running either."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from loopd.config.detect import files
from loopd.config.detect.model import DeclaredTask

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
JUSTFILES = ("Justfile", "justfile", ".justfile", "JUSTFILE")
_MAKE_VARIABLE = re.compile(r"(?:export\s+)?([\w.-]+)\s*(\+|\?|:{0,3})=\s*(.*)")
_MAKE_REFERENCE = re.compile(r"\$[({]([\w.-]+)[)}]")
_MAKE_RULE = re.compile(r"([^:=#\t][^:=#]*)::?(?![:=])([^;=#]*)(?:;(.*)|#.*)?")
_MAKE_INCLUDE = re.compile(r"^-?include +([\w./-]+) *$", re.MULTILINE)
_MAKE_CONDITIONAL = re.compile(r"\s*(ifn?eq|ifn?def|else|endif)\b")
_JUST_VARIABLE = re.compile(r"""^(?:export +)?([\w-]+) *:= *["'](.*)["'] *$""", re.MULTILINE)
_JUST_REFERENCE = re.compile(r"\{\{(.*?)\}\}")
_JUST_ALIAS = re.compile(r"^alias +([\w-]+) *:= *([\w-]+)", re.MULTILINE)
_JUST_RECIPE = re.compile(r"@?([\w-]+)([^:]*):(?!=)([^#]*)(?:#.*)?")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


def of_make(root: Path) -> list[DeclaredTask]:
    name = files.first_of(root, *MAKEFILES)
    return make_targets(name, lambda path: files.text(root / path)) if name else []


def make_targets(name: str, read: Callable[[str], str]) -> list[DeclaredTask]:
    """Return the targets of the Makefile with this name. `read` gives the text of a file."""
    text = _MAKE_INCLUDE.sub(lambda match: read(match[1]), read(name))
    lines = re.sub(r"\\\n\s*", " ", text).splitlines()
    variables = _make_variables(lines)
    tasks: dict[str, DeclaredTask] = {}
    current: list[DeclaredTask] = []
    for line in (_expanded(line, variables) for line in lines):
        rule = _MAKE_RULE.fullmatch(line)
        if rule:
            current = [
                tasks.setdefault(target, DeclaredTask("make", target, f"make {target}", name, []))
                for target in rule[1].split()
            ]
            for task in current:
                task.needs.extend(rule[2].replace("|", " ").split())
                task.lines.extend([_without_sigils(rule[3])] if rule[3] else [])
        elif line.startswith("\t"):
            for task in current:
                task.lines.append(_without_sigils(line))
        elif line.strip() and not line.startswith("#") and not _MAKE_CONDITIONAL.match(line):
            current = []
    return list(tasks.values())


def of_just(root: Path) -> list[DeclaredTask]:
    name = files.first_of(root, *JUSTFILES)
    return just_recipes(name, files.text(root / name)) if name else []


def just_recipes(name: str, text: str) -> list[DeclaredTask]:
    variables = dict(_JUST_VARIABLE.findall(text))
    text = _JUST_REFERENCE.sub(lambda match: variables.get(match[1].strip(), ""), text)
    tasks = {task.name: task for task in _just_recipes(re.sub(r"\\\n\s*", " ", text), name)}
    for alias, recipe in _JUST_ALIAS.findall(text):
        if recipe in tasks:
            tasks[alias] = replace(tasks[recipe], name=alias)
    return list(tasks.values())


def _just_recipes(text: str, source: str) -> Iterator[DeclaredTask]:
    body: list[str] = []
    attributes = ""
    for line in text.splitlines():
        if not line or line.startswith("#"):
            continue
        if line[0].isspace():
            body.append(_without_sigils(line))
            continue
        if line.startswith("["):
            attributes += _QUOTED.sub("", line)
            continue
        body = []
        recipe = _JUST_RECIPE.fullmatch(_QUOTED.sub("''", line))
        if recipe and not re.fullmatch(r"\[windows\]\s*", attributes):
            name, parameters, needs = recipe.groups()
            needs_input = "confirm" in attributes or any(
                "=" not in word and not word.startswith("*") for word in parameters.split()
            )
            command = "" if needs_input else f"just {name}"
            yield DeclaredTask("just", name, command, source, body, re.findall(r"[\w-]+", needs))
        attributes = ""


def _make_variables(lines: list[str]) -> dict[str, str]:
    variables = {"MAKE": "make"}
    for match in filter(None, map(_MAKE_VARIABLE.fullmatch, lines)):
        name, operator, value = match.groups()
        before = variables.get(name, "") if operator == "+" else ""
        variables[name] = f"{before} {value.partition('#')[0]}".strip()
    return variables


def _expanded(line: str, variables: dict[str, str]) -> str:
    for _ in range(3):  # variables refer to others, and may refer to themselves
        line = _MAKE_REFERENCE.sub(lambda match: variables.get(match[1], match[0]), line)
    return line


def _without_sigils(line: str) -> str:
    return line.strip().lstrip("@-+ ")
