"""Reads and merges the config.

The precedence is: flags, the repository's file, a preset's file, the user's file.
"""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import chain
from os.path import expanduser, isfile, lexists
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from loopd.common import user_folders
from loopd.common.digest import file_digest
from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config import engine_flags, presets, schema, subprojects
from loopd.config.schema import Config
from loopd.providers.engine import Adapter, Rates
from loopd.statemachine.event_parts import ConfigFile
from loopd.statemachine.records import storable
from loopd.workspace import textfile

FILE_NAME = subprojects.FILE_NAME
Values = dict[str, Any]
_TABLES: dict[str, type[BaseModel]] = {
    "engines": schema.EngineConfig,
    "adapters": Adapter,
    "phase": schema.CustomPhase,
    "budget": schema.BudgetConfig,
    "limits": schema.LimitsConfig,
    "sandbox": schema.SandboxConfig,
}

_SANDBOX_LISTS = {"network", "ports", "env", "read", "write"}
_INNER_TABLES: dict[str, type[BaseModel]] = {"fallback": schema.Fallback, "rates": Rates}
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|node|deno|bun|ruby|perl")


@dataclass(frozen=True)
class Flags:
    """The command-line options that override config."""

    engine: str | None = None
    model: str | None = None
    effort: str | None = None
    phases: list[str] | None = None
    max_rounds: int | None = None
    base_branch: str | None = None
    budget_usd: float | None = None
    budget_tokens: int | None = None
    budget_time: str | None = None
    preset: str | None = None
    plan: bool | None = None
    max_scopes: int | None = None
    engines: engine_flags.Entries | None = None
    """What `ROLE=VALUE` has set. `engine`, `model` and `effort` are those of `default`."""

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Return the flags for options as a user gives them, with `ROLE=VALUE` among them."""
        return cls._of(options, engine_flags.parse(options))

    @classmethod
    def _of(cls, options: Values, entries: engine_flags.Entries) -> Self:
        roles = dict(entries)
        default = roles.pop(engine_flags.DEFAULT, {})
        plain: Values = {name: default.get(field) for name, field in engine_flags.FIELDS.items()}
        return replace(cls(**options | plain), engines=roles or None)

    def given(self) -> Values:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def engine_entries(self) -> engine_flags.Entries:
        given = self.given()
        default = {key: given[name] for name, key in engine_flags.FIELDS.items() if given.get(name)}
        return ({engine_flags.DEFAULT: default} if default else {}) | (self.engines or {})

    def over(self, earlier: "Flags") -> Self:
        """Return these flags, together with the earlier ones that they do not replace."""
        entries = engine_flags.merged(earlier.engine_entries(), self.engine_entries())
        return self._of(earlier.given() | self.given(), entries)


def user_file() -> Path:
    return user_folders.config() / "config.toml"


def of_user(repo: Path) -> Values:
    return _read(user_file(), repo) if user_file().exists() else {}


def from_files(repo: Path, explicit: Path | None, preset: str | None = None) -> Values:
    """Return the merged config files. `preset` is the flag, which wins over the files' key."""
    user_values, path = of_user(repo), explicit or repo / FILE_NAME
    repo_values = _read(path, repo, explicit=bool(explicit)) if explicit or path.exists() else {}
    defaults = of_preset(
        (user_values | repo_values).get("preset") if preset is None else preset, repo
    )
    values = merged(merged(user_values, defaults), repo_values)
    validate({"sandbox": values.get("sandbox", {})}, "the config")
    return values


def commands_folder(values: Values, repo: Path) -> Path:
    """Return the folder of the user's checkout that corresponds to `workdir`."""
    return repo / str(values.get("workdir") or "")


def unused_file_note(repo: Path, *starts: Path, option: str = "--config") -> str | None:
    """Say so if one of these folders has a `loopd.toml` that only `option` would bring in."""
    found = next(filter(None, (subprojects.nearest_file(start, repo) for start in starts)), None)
    if found is None:
        return None
    name = os.path.relpath(found, os.path.realpath(repo))
    typed = os.path.relpath(found) if option == "--config" else str(found)
    return (
        f"{name} is not used, since loopd reads the config at the repository's top. "
        f"To use it, add `{option} {shlex.quote(typed)}`."
    )


def fingerprint(repo: Path, explicit: Path | None) -> ConfigFile:
    path = (explicit or repo / FILE_NAME).absolute()
    return ConfigFile(path=storable(str(path)), digest=file_digest(path))


def of_preset(name: str | None, repo: Path) -> Values:
    folder = presets.folder(name, repo)
    if folder is None or not isfile(folder / FILE_NAME):
        return {}
    path = folder / FILE_NAME
    values = _read(path, repo)
    if "preset" in values:
        raise InputError(f"{path}: a preset cannot name another. Take `preset` out of this file.")
    return values


def merged(lower: Values, upper: Values) -> Values:
    tables = {key: lower[key] | upper[key] for key in _TABLES if key in lower and key in upper}
    if "sandbox" in tables:  # what a repository needs comes on top of what the user always allows
        for key in _SANDBOX_LISTS & lower["sandbox"].keys() & upper["sandbox"].keys():
            both = (values["sandbox"][key] for values in (lower, upper))
            lists = (each if isinstance(each, list) else [each] for each in both)
            tables["sandbox"][key] = list(dict.fromkeys(chain(*lists)))
    return lower | upper | tables


def with_flags(values: Values, flags: Flags) -> Values:
    values, given = dict(values), flags.given()
    entries = engine_flags.checked(flags.engine_entries(), list(values.get("phase", ())))
    if entries:
        values["engines"] = engine_flags.merged(values.get("engines", {}), entries)
    for name, value in given.items():
        if name.startswith("budget_"):
            values["budget"] = values.get("budget", {}) | {name.removeprefix("budget_"): value}
        elif name in Config.model_fields and name != "engines":
            values[name] = value
    validate(values, "the command line")
    return values


def for_url(values: Values) -> Values:
    """Return the config for a run on a git URL.

    Such a run always publishes, since a branch in loopd's own clone is of no use to anyone.
    """
    publish = values.get("publish", "none")
    return values | {"remote": "origin", "publish": "push" if publish == "none" else publish}


def validate(values: Values, source: str, *, context: str | None = None) -> Config:
    try:
        return Config.model_validate(values, context=context)
    except ValidationError as error:
        problems = error.errors()
        unknown_keys = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        first = (unknown_keys or problems)[0]
        explanation = _explain(first["loc"], first["type"], first["msg"])
        raise InputError(f"{source}: {explanation}") from None


def _read(path: Path, repo: Path, *, explicit: bool = False) -> Values:
    """Read a config file. Only one that the user has named can be that of a single folder."""
    values = textfile.read_toml(path, "config file")
    folder = subprojects.folder_of(path, repo) if explicit and "workdir" not in values else None
    if values.get("workdir") in (".", "./"):
        values["workdir"] = None
    engines = values.get("engines")
    if isinstance(engines, dict):
        values["engines"] = {
            key: {"name": entry} if isinstance(entry, str) else entry
            for key, entry in engines.items()
        }
    validate(values, str(path), context=schema.ONE_FILE)
    for adapter in values.get("adapters", {}).values():
        _make_paths_absolute(adapter, repo, repo / (folder or ""))
    return subprojects.moved_into(folder, values, repo) if folder else values


def _make_paths_absolute(adapter: Values, repo: Path, folder: Path) -> None:
    """Resolve an adapter's paths against the user's checkout: in `folder`, or else at its top.

    If they were relative to the workspace, a coder could rewrite its own reviewer.
    """

    def locate(name: str) -> str:
        return str(folder / name if lexists(folder / name) else repo / name)

    def program(word: str) -> str:
        return locate(expanduser(word)) if "/" in word and "{" not in word else word

    for key in adapter.keys() & {"command", "review_command"}:
        adapter[key][0] = program(adapter[key][0])
    # A reviewer's script too, as in ["python", "review.py"]. A coder's may be a file to edit.
    words = adapter.get("review_command") or adapter.get("command") or []
    index = _script_index(words, locate)
    if index is not None:
        adapter["review_command"] = [*words[:index], locate(words[index]), *words[index + 1 :]]
    for key in adapter.keys() & {"read", "write"}:
        adapter[key] = [locate(expanduser(path)) for path in adapter[key]]
    if "executable" in adapter:
        adapter["executable"] = program(adapter["executable"])


def _script_index(words: list[str], locate: Callable[[str], str]) -> int | None:
    """Return the position of the script in a command, if it has one.

    An interpreter's options may come before its script. For any other program only the first
    argument counts, since later files are ones to review.
    """
    for index, word in enumerate(words[1:], start=1):
        if isfile(locate(word)):
            return index
        if word in ("-c", "-m") or not _INTERPRETER.fullmatch(Path(words[0]).name):
            break
    return None


def _explain(location: tuple[int | str, ...], kind: str, message: str) -> str:
    """Turn a validation error into a message that names the key and the fix."""
    key = ".".join(part for part in location if isinstance(part, str))
    if kind == "missing":
        return f"`{key}` is missing. Add it."
    if key == "sandbox" and kind == "model_type":
        return '`sandbox` should be a table. To turn it on, write sandbox.kind = "bubblewrap".'
    if kind in ("model_type", "dict_type"):
        return f"`{key}` should be a table, written as [{key}] or {key} = {{ ... }}."
    if kind == "list_type":
        return f'`{key}` should be a list, with each word in its own quotes: ["one", "two"].'
    if kind in ("int_type", "bool_type"):
        wanted = "a whole number" if kind == "int_type" else "true or false"
        return f"`{key}` should be {wanted}, with no quotes."
    if kind != "extra_forbidden":
        return f"`{key}` {message.removeprefix('Value error, ').removeprefix('Input ')}."
    tables = [_INNER_TABLES.get(str(part)) for part in location[2:-1]]
    known = _keys(next(filter(None, tables), _TABLES.get(str(location[0]), Config)))
    unknown = str(location[-1])
    if len(location) > 1 and unknown in _keys(Config):
        return f"unknown key `{key}`. Move `{unknown}` above the first [table] of the file."
    hint = nearest(unknown.lower(), known) or f" The keys here are: {', '.join(known)}."
    return f"unknown key `{key}`.{hint}"


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]
