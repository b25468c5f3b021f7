"""Converts the config of aloop, a similar tool, and names what does not carry over."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import isfile
from pathlib import Path
from typing import Any

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.common.text import listing
from loopd.config import loader, presets, templates
from loopd.config.aloop import node_module
from loopd.config.loader import Values
from loopd.config.pipelines import BUILT_IN, pipeline_of
from loopd.config.schema import DEFAULT_PHASES
from loopd.providers import registry
from loopd.statemachine.states import ADDRESS, GIT
from loopd.workspace import textfile

FILE_NAME = "loop.config.mjs"
_RENAMED = {"baseBranch": "base_branch", "remote": "remote", "maxRounds": "max_rounds"}
_CONVERTED = (
    "phases reviewRoles engines adapters gate setup shell timeoutMs budget preset promptDir"
)
# aloop's extra reviewers, and the names of their prompt files there.
_ROLES = {"security": "review-security", "api-compat": "review-api", "test-quality": "review-tests"}

_PUBLISH = 'For a draft pull request, set publish = "github", "gitlab" or "gitea".'
_DESCRIBE = "loopd writes the pull request's description itself, in its `git` phase."
_HOME = "Worktrees and records are kept under LOOPD_HOME. Set that variable to move them."
_JUDGE = "loopd notices findings that keep returning by itself. Nothing is needed."
_REPAIR = (
    "Failed gates and findings all go to `address`. Write its prompt in .loop/prompts/address.md."
)
_QUIET = "Use `loopd run --quiet`, and `loopd status` to see how a run is doing."
_INSTEAD = {
    "branchPrefix": "Set `branch_prefix`.",
    "publish": _PUBLISH,
    "worktrees": "A run always has its own worktree. Use `setup` and `copy` to prepare it.",
    "worktreeRoot": _HOME,
    "runsDir": _HOME,
    "quiet": _QUIET,
    "heartbeatMinutes": _QUIET,
    "hermetic": 'Set kind = "container" and an `image` under [sandbox], or kind = "bubblewrap".',
    "judge": _JUDGE,
    "judges": _JUDGE,
}
_INSTEAD_IN_A_PHASE = {
    "hermetic": _INSTEAD["hermetic"],
    "maxRounds": "Set `max_rounds` for reviews and `max_gate_fixes` for gates, for all phases.",
    "retry": "Set `retries`, which applies to all phases.",
    "repair": _REPAIR,
}


def hint(repo: Path) -> str | None:
    if not isfile(repo / FILE_NAME) or isfile(repo / loader.FILE_NAME):
        return None
    return f"loopd does not read {FILE_NAME}. Convert it with `loopd init --from {FILE_NAME}`."


@contextmanager
def hinted(repo: Path) -> Iterator[None]:
    """Add the hint to any InputError, since the missing setting may be in aloop's file."""
    try:
        yield
    except InputError as error:
        raise InputError("\n".join(filter(None, (str(error), hint(repo))))) from None


def convert(path: Path, repo: Path) -> tuple[Values, dict[str, str]]:
    """Return loopd's settings, and advice for each of aloop's that could not be converted."""
    source = textfile.read(path, "aloop config")
    conversion = _Conversion(node_module.default_export(path, repo), source, repo)
    conversion.run()
    # These go into a file that is committed, where one machine's paths mean nothing.
    left_out = conversion.left_out.items()
    return conversion.values, {key: text.replace(f"{repo}/", "") for key, text in left_out}


class _Conversion:
    def __init__(self, aloop_config: Values, source: str, repo: Path) -> None:
        self.aloop_config, self.repo = _without_empty(aloop_config), repo
        self.values: Values = {}
        self.left_out: dict[str, str] = {}
        # A secret that is already written in the old file may be written in the new one too.
        self.secrets = Secrets(os.environ)
        self.guard_secrets = self.secrets.mask(source) == source

    def run(self) -> None:
        for key, value in self.aloop_config.items():
            if key in _RENAMED:
                self._keep(key, {_RENAMED[key]: value})
            elif key == "timeoutMs":
                self._keep(key, {"timeout": _duration(value)})
            elif key not in _CONVERTED.split() and not _matches_loopd(key, value):
                self.left_out[key] = _INSTEAD.get(key, "loopd has no such setting.")
        for key in ("gate", "setup"):
            commands = self._commands(key, self.aloop_config.get(key, []))
            if commands:
                self._keep(key, {key: commands})
        for key, value in self._typed_setting("budget", dict).items():
            limit = {"time": _duration(value)} if key == "wallClockMs" else {key: value}
            self._keep(f"budget.{key}", {"budget": limit})
        self._convert_preset()
        self._convert_phases()
        self._convert_engines()
        self._check_prompts()

    def _keep(self, key: str, values: Values) -> bool:
        """Add settings if they are valid, and return whether they were.

        Each setting is validated by itself, so that an invalid one does not cost the others.
        """
        merged, text = loader.merged(self.values, values), json.dumps(values, ensure_ascii=False)
        try:
            if self.guard_secrets and self.secrets.mask(text) != text:
                raise InputError(
                    "It contains a secret. Set it by hand, with a $VARIABLE in its place."
                )
            config = loader.validate(merged, "Set it by hand")
            pipeline_of(config)
            presets.folder(config.preset, self.repo)
        except InputError as error:
            self.left_out[key] = str(error)
            return False
        self.values = merged
        return True

    def _typed_setting(self, key: str, expected: type[list[Any] | Values]) -> Any:
        value = self.aloop_config.get(key, expected())
        if not isinstance(value, expected):
            self.left_out[key] = f"It is not {'an object' if expected is dict else 'a list'}."
            return expected()
        return _without_empty(value) if isinstance(value, dict) else value

    def _commands(self, key: str, entries: object) -> list[object]:
        commands: list[object] = []
        shell = self.aloop_config.get("shell", "sh")
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries]):
            match entry:
                case {"argv": list(argv)}:
                    commands.append(argv)
                case str(line) | {"posix": str(line)}:
                    commands.append(line if shell in ("sh", "/bin/sh") else [shell, "-c", line])
                case _:
                    self.left_out[f"{key}[{number}]"] = (
                        "It is not a string, `argv` or `posix` command. Add one for /bin/sh."
                    )
        return commands

    def _convert_preset(self) -> None:
        if "preset" in self.aloop_config:
            self._keep("preset", {"preset": self.aloop_config["preset"]})
        if self._prompt_folder() == Path(templates.OVERRIDES):
            return
        if "preset" in self.values:
            self.left_out["promptDir"] = f"Move its prompts to {templates.OVERRIDES}."
        else:
            self._keep("promptDir", {"preset": self.aloop_config["promptDir"]})

    def _prompt_folder(self) -> Path:
        return Path(str(self.aloop_config.get("promptDir", templates.OVERRIDES)))

    def _convert_phases(self) -> None:
        entries = self._typed_setting("phases", list)
        if not entries:
            self.left_out.setdefault("publish", _PUBLISH)  # which aloop does by default
        names: list[str] = []
        for number, entry in enumerate(entries or DEFAULT_PHASES[:-1]):
            phase = _without_empty(entry) if isinstance(entry, dict) else {"name": entry}
            name = phase.pop("name", None)
            if not isinstance(name, str):
                self.left_out[f"phases[{number}]"] = "It has no name. Add it by hand."
            elif name in names:
                self.left_out[f"phases[{number}]"] = (
                    f"`{name}` is listed once, and repeats by itself when needed. To run "
                    "something else here, add a [phase.NAME]."
                )
            else:
                names += self._convert_phase(name, phase)
        if any(isinstance(entry, dict) and entry.get("repair") for entry in entries):
            names.append(ADDRESS)
        if "review" not in names and "reviewRoles" in self.aloop_config:
            self.left_out["reviewRoles"] = "There is no `review` phase. Add them to `phases`."
        phases = [*dict.fromkeys(names), GIT]
        if names and phases != DEFAULT_PHASES:
            self._keep("phases", {"phases": phases})

    def _convert_phase(self, name: str, phase: Values) -> list[str]:
        """Convert a phase, and return the names of the phases that it becomes in loopd.

        Each field is removed from `phase` as it is handled, and those that remain are reported.
        """
        key = f"phases.{name}"
        kind = phase.pop("kind", None)
        role = phase.pop("role", None)
        if name in ("publish", GIT, "pr-description") or kind == "publish":
            self.left_out[key] = _DESCRIBE if name == "pr-description" else _PUBLISH
            return []
        if role == "repair" and name != ADDRESS:
            self.left_out[key] = _REPAIR
            return []
        if name in BUILT_IN:
            self._convert_built_in_phase(name, phase)
        else:
            kept = self._keep(key, {"phase": {name: self._custom_phase(name, kind, phase)}})
            if not kept:
                return []
        for field in phase:
            self.left_out[f"{key}.{field}"] = _INSTEAD_IN_A_PHASE.get(
                field, "In loopd a phase's kind decides this. Nothing is needed."
            )
        if name == "review":
            return [name, *self._convert_review_roles()]
        return [name]

    def _convert_built_in_phase(self, name: str, phase: Values) -> None:
        key = f"phases.{name}"
        if name == "gate":
            commands = self._commands(f"{key}.commands", phase.pop("commands", []))
            if commands:
                self._keep(f"{key}.commands", {"gate": commands})
        prompt = phase.pop("prompt", name)
        if prompt != name:
            self.left_out[f"{key}.prompt"] = f"Copy {prompt}.md to {templates.OVERRIDES}/{name}.md."

    def _custom_phase(self, name: str, kind: object, phase: Values) -> Values:
        if kind == "gate":
            own = phase.pop("commands", self.aloop_config.get("gate", []))
            return {"kind": kind, "commands": self._commands(f"phases.{name}.commands", own)}
        prompt = self._prompt(name, phase.pop("prompt", name))
        writes = "write-worktree" in str(phase.pop("permissions", ""))
        gives_verdict = phase.pop("verdict", False)
        if gives_verdict:
            return {"kind": "review", **prompt}
        if kind == "agent" and not writes:
            self.left_out[f"phases.{name}.permissions"] = (
                'It was read-only, and now is a coder that may write. Only kind = "review" cannot.'
            )
        return {"kind": kind, "optional": phase.pop("optional", False) is True, **prompt}

    def _prompt(self, name: str, stem: object) -> Values:
        """Return the `prompt` key, unless loopd would find the file by the phase's name."""
        path = self._prompt_folder() / f"{stem}.md"
        if stem == name:
            return {}
        if isfile(self.repo / path):
            return {"prompt": str(path)}
        folders = presets.prompt_folders(self.values.get("preset"), self.repo)
        for folder in folders:
            if isfile(folder / path.name):
                return {"prompt": os.path.relpath(folder / path.name, self.repo)}
        return {}

    def _convert_review_roles(self) -> list[str]:
        roles = []
        for role in map(str, self._typed_setting("reviewRoles", list)):
            key = f"reviewRoles.{role}"
            if role not in _ROLES:
                self.left_out[key] = f'Describe it under [phase.{role}], with kind = "review".'
                continue
            table = {"kind": "review", **self._prompt(role, _ROLES[role])}
            kept = self._keep(key, {"phase": {role: table}})
            if kept:
                roles.append(role)
        return roles

    def _convert_engines(self) -> None:
        for name in self._typed_setting("adapters", dict):
            self.left_out[f"adapters.{name}"] = (
                f"It is JavaScript. Give [adapters.{name}] the same `command`, as a list of words"
                + (f"; until then the built-in {name} runs." if name in registry.BUILT_IN else ".")
            )
        engines = {"default": "claude"} | self._typed_setting("engines", dict)
        entries = {
            key: _without_empty(entry) if isinstance(entry, dict) else {"name": entry}
            for key, entry in engines.items()
        }
        phases = self.values.get("phases", DEFAULT_PHASES)
        for role in (role for role in _ROLES if role in phases):
            # In aloop they start from the engine of `review`, and here from the default.
            own = entries.get(f"review-{role}", {})
            entries[f"review-{role}"] = own if "name" in own else entries.get("review", {}) | own
        for key, entry in entries.items():
            role = key.removeprefix("review-")
            loopd_key = role if role in _ROLES and key not in phases else key
            if loopd_key not in ("default", *phases):
                self.left_out[f"engines.{key}"] = "No such phase runs. Nothing is needed."
                continue
            choice = self._convert_engine(key, entry, entries["default"].get("name"))
            if choice:
                self._keep(f"engines.{key}", {"engines": {loopd_key: choice}})

    def _convert_engine(self, key: str, entry: Values, default: object) -> Values:
        choice, name = dict(entry), str(entry.get("name", default))
        persona = choice.pop("agent", None)
        if persona:
            self.left_out[f"engines.{key}.agent"] = (
                f"Put that persona's text into the phases' prompts, in {templates.OVERRIDES}."
            )
        if name in registry.BUILT_IN and "effort" in choice:
            try:
                registry.resolve(name, "coder", {}, str(choice["effort"]))
            except InputError as error:
                self.left_out[f"engines.{key}.effort"] = str(error)
                del choice["effort"]
        return choice

    def _check_prompts(self) -> None:
        config = loader.validate(self.values, FILE_NAME)
        for phase in pipeline_of(config).names("agent", "address", "review"):
            try:
                templates.read_template(self.repo, config, phase)
            except InputError as error:
                self.left_out[f"the prompt of {phase}"] = str(error)
        unused = (self._prompt_folder() / f"{n}.md" for n in (GIT, "pr-description", "fix-gate"))
        found = [str(path) for path in unused if isfile(self.repo / path)]
        if found:
            self.left_out[listing(found)] = "No such agent runs in loopd. Nothing is needed."


def _matches_loopd(key: str, value: object) -> bool:
    """Return whether a setting asks for what loopd does anyway: worktrees on, anything else off."""
    return value is True if key == "worktrees" else value is False


def _without_empty(table: Values) -> Values:
    return {key: value for key, value in table.items() if value not in (None, [], {})}


def _duration(milliseconds: object) -> object:
    if type(milliseconds) is not int and type(milliseconds) is not float:
        return [milliseconds]  # a list is never a valid time, whereas a string might be
    units = (("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
    whole = round(milliseconds)
    return next(f"{whole // size}{unit}" for unit, size in units if whole % size == 0)
