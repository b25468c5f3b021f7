"""Finds a plan's text and commands as they were written. The journal has their secrets masked.

The originals are the task and the plans in the run's folder.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from loopd.common.redaction import MASK, could_be
from loopd.runner.base.context import Context
from loopd.statemachine.plans.model import ActivePlan, Plan, Scope
from loopd.statemachine.plans.parser import InvalidPlan, parse_plan
from loopd.workspace import files


def unmasked(context: Context, piece: str) -> str:
    """Return the original of a plan, of a scope's text or of a completion condition."""
    if MASK not in piece:
        return piece
    originals = _sources(context)
    for plan in _plans(context):
        originals += [plan.completion, *(scope.text for scope in plan.scopes)]
    possible = [text for text in originals if could_be(piece, text)]
    # The secrets that this process knows may differ from those that were masked.
    certain = [text for text in possible if context.secrets.mask(text) == piece]
    return (certain or possible or [piece])[-1]


def verification(context: Context, active_plan: ActivePlan) -> dict[str, str]:
    """Return the commands of the scopes so far, each with the first scope that names it."""
    found: dict[str, str] = {}
    for scope in active_plan.plan.scopes[: active_plan.done + 1]:
        for command in _commands(context, scope):
            found.setdefault(command, scope.label)
    return found


def inherit(parent: Path, records: Path) -> None:
    """Copy a run's plans to its fork, which needs them also once the parent's folder is gone."""
    for number, text in enumerate(_saved(parent)):
        files.sync(files.write(records / f"plan-inherited-{number:03}.md", text))


def _commands(context: Context, scope: Scope) -> Sequence[str]:
    """Return a scope's commands. They go by position, since two may differ only in a secret."""
    if not any(MASK in command for command in scope.commands):
        return scope.commands
    written = [scope for plan in _plans(context) for scope in plan.scopes]
    whole, _, part = scope.label.partition(".")
    same = [s for s in written if s.label == (part or whole) and could_be(scope.text, s.text)]
    # The last part of a split also has the commands of the scope that was split.
    inherited = [(), *(s.commands for s in written if part and s.label == whole)]
    for commands in reversed([own.commands + more for own in same for more in inherited]):
        if len(commands) == len(scope.commands) and all(map(could_be, scope.commands, commands)):
            return commands
    return scope.commands


def _plans(context: Context) -> Iterator[Plan]:
    for source in _sources(context):
        with suppress(InvalidPlan):
            plan = parse_plan(source, warnings=[])
            if plan:
                yield plan


def _sources(context: Context) -> list[str]:
    return [context.inputs.task, *_saved(context.run_folder)]


def _saved(records: Path) -> list[str]:
    """Return the saved plans. The user's edits come last, and so win over an agent's version."""
    patterns = ("plan-inherited-*.md", "steps/*/plan.md", "plan-edited-*.md")
    paths = (path for pattern in patterns for path in sorted(records.glob(pattern)))
    return [path.read_text(errors="replace") for path in paths]
