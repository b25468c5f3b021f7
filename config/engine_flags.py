"""`--engine`, `--model` and `--effort`, each of which sets a part of one entry of [engines]."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config.pipelines import (
    BUILT_IN,
    ESCALATION,
    ROLES,
    SPECIALISTS,
    agent_phases,
    standby_phases,
)
from loopd.config.schema import Config, EngineConfig
from loopd.statemachine import states
from loopd.statemachine.pipeline import Phase, Pipeline

DEFAULT = "default"
# The key in an entry of [engines] that each flag sets.
FIELDS = {"engine": "name", "model": "model", "effort": "effort"}
Given = str | Sequence[str] | Mapping[str, str]
"""One flag's values: each is VALUE or ROLE=VALUE. From Python, also a mapping of roles."""
Entries = dict[str, dict[str, Any]]
"""Entries of [engines], by their role or phase."""

_WITH_ROLE = re.compile(r"([\w-]*)\s*=\s*(.*)", re.DOTALL)
_KEYS = (
    DEFAULT, *ROLES.values(), *(name for name, kind in BUILT_IN.items() if kind in ROLES),
    *SPECIALISTS, states.REVIEW_DRAFT, states.REVIEW_JUDGE, ESCALATION.name,
)  # fmt: skip


@dataclass(frozen=True)
class EngineFlag:
    """One use of a flag, such as `--engine coder=codex`."""

    name: str
    key: str
    value: str

    @property
    def argument(self) -> str:
        is_plain = self.key == DEFAULT and not _WITH_ROLE.fullmatch(self.value)
        return self.value if is_plain else f"{self.key}={self.value}"

    def __str__(self) -> str:
        return f"--{self.name} {shlex.quote(self.argument)}"


def parse(options: Mapping[str, Given | None]) -> Entries:
    """Return the entries that the three flags set. Of two values for one role, the last wins."""
    entries: Entries = {}
    for name, field in FIELDS.items():
        for argument in _arguments(name, options.get(name) or ()):
            match = _WITH_ROLE.fullmatch(argument)
            key, value = match.groups() if match else (DEFAULT, argument)
            if match and not (key and value):
                raise InputError(f"--{name} takes NAME or ROLE=NAME, not {argument!r}.")
            if value:
                entries.setdefault(key, {})[field] = value
    return entries


def _arguments(name: str, given: Given) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{key}={value}" for key, value in given.items()]
    arguments = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(argument, str) for argument in arguments):
        raise InputError(f"`{name}` should be a string, or a list of them, not {given!r}.")
    return list(map(str, arguments))


def each(entries: Entries) -> Iterator[EngineFlag]:
    """Yield the flags that set these entries."""
    for name, field in FIELDS.items():
        for key, entry in entries.items():
            if field in entry:
                yield EngineFlag(name, key, entry[field])


def checked(entries: Entries, custom_phases: Sequence[str]) -> Entries:
    """Return the entries, or raise if a flag names something that is neither a role nor a phase.

    A model's own name may have an equals sign, so there an unknown word is a part of the name.
    """
    known = list(dict.fromkeys([*_KEYS, *custom_phases]))
    found: Entries = {}
    for flag in each(entries):
        key, value = flag.key, flag.value
        if key not in known and flag.name == "model":
            key, value = DEFAULT, flag.argument
        elif key not in known:
            hint = nearest(key, known) or f" Choose from: {', '.join(known)}."
            raise InputError(f"{flag}: {key!r} is no role, and no agent's phase.{hint}")
        found.setdefault(key, {})[FIELDS[flag.name]] = value
    return found


def merged(lower: Entries, upper: Entries) -> Entries:
    """Return `lower` with `upper` applied. One engine's settings never pass to another engine."""
    entries = dict(lower)
    for key in sorted(upper, key=lambda key: key != DEFAULT):
        old, name = entries.get(key, {}), upper[key].get("name")
        default = entries.get(DEFAULT, {})
        if name and "name" not in old and name == default.get("name"):
            old = default | old
        entries[key] = upper[key] if name not in (None, old.get("name")) else old | upper[key]
    return entries


def why_ignored(flag: EngineFlag, config: Config, pipeline: Pipeline) -> str | None:
    """Return a warning if the flag applies to no phase of the run."""
    if any(phase.name == flag.key for phase in standby_phases(pipeline)):
        return None
    alone = config.model_copy(update={"engines": {}})
    phases = [phase for phase in agent_phases(pipeline) if _decides(flag.key, flag, alone, phase)]
    if not phases:
        return f"{flag} changes nothing, since no phase of this run uses that entry of [engines]."
    keys = [_overriding_key(flag, config, phase) for phase in phases]
    if None in keys:
        return None
    return f"{flag} changes nothing, {_advice(flag, list(dict.fromkeys(filter(None, keys))))}"


def why_ignored_in(flag: EngineFlag, config: Config, phase: Phase) -> str | None:
    """Return a warning if the flag is meant for this phase, and another entry wins there."""
    alone = config.model_copy(update={"engines": {}})
    if phase.kind not in ROLES or not _decides(flag.key, flag, alone, phase):
        return None
    key = _overriding_key(flag, config, phase)
    return key and f"{flag} changes nothing in the phase {phase.name}, {_advice(flag, [key])}"


def why_ignored_after_escalation(flag: EngineFlag, config: Config) -> str | None:
    """Return a warning if the flag is meant for the coder that the escalation has replaced."""
    repair = Phase(name=states.ADDRESS, kind="address")
    alone = config.model_copy(update={"engines": {}})
    is_for_coder = any(_decides(flag.key, flag, alone, phase) for phase in (repair, ESCALATION))
    chosen = getattr(config.choice(ESCALATION.name, "coder"), FIELDS[flag.name])
    if not is_for_coder or chosen == flag.value:
        return None
    instead = EngineFlag(flag.name, ESCALATION.name, flag.value)
    return f"{flag} does not change the coder, since the escalation has taken over. Use {instead}"


def _advice(flag: EngineFlag, keys: list[str]) -> str:
    entries = " and ".join(f"`engines.{key}`" for key in keys)
    verb = "overrides" if len(keys) == 1 else "override"
    flags = " ".join(str(EngineFlag(flag.name, key, flag.value)) for key in keys)
    return f"since {entries} {verb} it. Use --{flag.name} ROLE={flag.value}, as in: {flags}"


def _overriding_key(flag: EngineFlag, config: Config, phase: Phase) -> str | None:
    """Return the entry that gives the phase another value than the flag's, if one does."""
    field = FIELDS[flag.name]
    if getattr(config.choice(phase.name, ROLES[phase.kind]), field) == flag.value:
        return None
    setting = (key for key, entry in config.engines.items() if entry.name or getattr(entry, field))
    return next((key for key in setting if _decides(key, flag, config, phase)), None)


def _decides(key: str, flag: EngineFlag, config: Config, phase: Phase) -> bool:
    """Return whether the phase would follow if the flag changed the entry `key`."""
    field, marker = FIELDS[flag.name], "\0"
    entry = config.engines.get(key, EngineConfig()).model_copy(update={field: marker})
    changed = config.model_copy(update={"engines": config.engines | {key: entry}})
    return bool(getattr(changed.choice(phase.name, ROLES[phase.kind]), field) == marker)
