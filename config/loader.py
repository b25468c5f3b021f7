"""Reads and merges config. The order is: flags, the repository's file, a preset's, the user's."""

import os
import re
from dataclasses import asdict, dataclass
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ValidationError

from loopd.common.digest import file_digest
from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config import presets, schema
from loopd.config.schema import Config
from loopd.providers.engine import Adapter, Rates
from loopd.statemachine.events import ConfigFile
from loopd.statemachine.records import storable
from loopd.workspace import textfile

FILE_NAME = "loopd.toml"
Values = dict[str, Any]
_TABLES: dict[str, type[BaseModel]] = {
    "engines": schema.EngineConfig,
    "adapters": Adapter,
    "phase": schema.CustomPhase,
    "budget": schema.BudgetConfig,
    "sandbox": schema.SandboxConfig,
}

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

    def given(self) -> Values:
        return {name: value for name, value in asdict(self).items() if value is not None}


def user_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME")
    return (
        Path(folder, "loopd") if folder else platformdirs.user_config_path("loopd")
    ) / "config.toml"


def from_files(repo: Path, explicit: Path | None, preset: str | None = None) -> Values:
    """`preset` is the flag, which wins over the files' key."""
    users, own = (
        _read(path, repo) if path.exists() or path == explicit else {}
        for path in (user_file(), explicit or repo / FILE_NAME)
    )
    defaults = of_preset((users | own).get("preset") if preset is None else preset, repo)
    return merged(merged(users, defaults), own)


def fingerprint(repo: Path, explicit: Path | None) -> ConfigFile:
    path = (explicit or repo / FILE_NAME).absolute()
    return ConfigFile(path=storable(str(path)), digest=file_digest(path))


def of_preset(name: str | None, repo: Path) -> Values:
    folder = presets.folder(name, repo)
    if not (folder and isfile(path := folder / FILE_NAME)):
        return {}
    if "preset" in (values := _read(path, repo)):
        raise InputError(f"{path}: a preset cannot name another. Take `preset` out of this file.")
    return values


def merged(lower: Values, upper: Values) -> Values:
    tables = {key: lower[key] | upper[key] for key in _TABLES if key in lower and key in upper}
    return lower | upper | tables


def with_flags(values: Values, flags: Flags) -> Values:
    values, given = dict(values), flags.given()
    default = values.get("engines", {}).get("default", {})
    if flags.engine and flags.engine != default.get("name"):
        default = {"name": flags.engine}  # another engine's model would mean nothing to it
    if default := default | {key: given[key] for key in ("model", "effort") if key in given}:
        values["engines"] = values.get("engines", {}) | {"default": default}
    for name, value in given.items():
        if name.startswith("budget_"):
            values["budget"] = values.get("budget", {}) | {name.removeprefix("budget_"): value}
        elif name in Config.model_fields:
            values[name] = value
    validate(values, "the command line")
    return values


def for_url(values: Values) -> Values:
    """A branch in loopd's own clone would be of no use to anyone."""
    publish = values.get("publish", "none")
    return values | {"remote": "origin", "publish": "push" if publish == "none" else publish}


def validate(values: Values, source: str) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        first = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        raise InputError(
            f"{source}: {_explain(first['loc'], first['type'], first['msg'])}"
        ) from None


def _read(path: Path, repo: Path) -> Values:
    values = textfile.read_toml(path, "config file")
    if isinstance(engines := values.get("engines"), dict):
        values["engines"] = {
            k: {"name": v} if isinstance(v, str) else v for k, v in engines.items()
        }
    validate(values, str(path))
    for adapter in values.get("adapters", {}).values():
        _anchor(adapter, repo)
    return values


def _anchor(adapter: Values, repo: Path) -> None:
    """Paths mean the user's checkout. In the worktree a coder could rewrite its own reviewer."""

    def program(word: str) -> str:
        return str(repo / expanduser(word)) if "/" in word and "{" not in word else word

    for key in adapter.keys() & {"command", "review_command"}:
        adapter[key][0] = program(adapter[key][0])
    # A reviewer's script too, as in ["python", "review.py"]. A coder's may be a file to edit.
    words = adapter.get("review_command") or adapter.get("command") or []
    if at := _script_in(words, repo):
        adapter["review_command"] = [*words[:at], str(repo / words[at]), *words[at + 1 :]]
    for key in adapter.keys() & {"read", "write"}:
        adapter[key] = [str(repo / expanduser(path)) for path in adapter[key]]
    if "executable" in adapter:
        adapter["executable"] = program(adapter["executable"])


def _script_in(words: list[str], repo: Path) -> int | None:
    """An interpreter's options may come first. Another program's later files are to be judged."""
    for at, word in enumerate(words[1:], start=1):
        if isfile(repo / word):
            return at
        if word in ("-c", "-m") or not _INTERPRETER.fullmatch(Path(words[0]).name):
            break
    return None


def _explain(place: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(part for part in place if isinstance(part, str))
    if kind == "missing":
        return f"`{key}` is missing. Add it."
    if kind in ("model_type", "dict_type"):
        return f"`{key}` should be a table, written as [{key}] or {key} = {{ ... }}."
    if kind == "list_type":
        return f'`{key}` should be a list, with each word in its own quotes: ["one", "two"].'
    if kind in ("int_type", "bool_type"):
        wanted = "a whole number" if kind == "int_type" else "true or false"
        return f"`{key}` should be {wanted}, with no quotes."
    if kind != "extra_forbidden":
        return f"`{key}` {message.removeprefix('Value error, ').removeprefix('Input ')}."
    tables = [_INNER_TABLES.get(str(part)) for part in place[2:-1]]
    known = _keys(next(filter(None, tables), _TABLES.get(str(place[0]), Config)))
    wrong = str(place[-1])
    if len(place) > 1 and wrong in _keys(Config):
        return f"unknown key `{key}`. Move `{wrong}` above the first [table] of the file."
    hint = nearest(wrong.lower(), known) or f" The keys here are: {', '.join(known)}."
    return f"unknown key `{key}`.{hint}"


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]
