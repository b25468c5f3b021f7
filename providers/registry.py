"""The engines that exist, and the one place that decides whether one may fill a role."""

import os
import shutil
from collections.abc import Mapping

from loopd.providers.claude import Claude
from loopd.providers.command import CustomCommand
from loopd.providers.engine import Adapter, Engine, Role
from loopd.statemachine.errors import InputError
from loopd.statemachine.wording import nearest

CUSTOM = "command"
BUILT_IN: dict[str, type[Engine]] = {"claude": Claude}
KINDS: dict[str, type[Engine]] = {**BUILT_IN, CUSTOM: CustomCommand}


def kind_of(name: str, adapters: Mapping[str, Adapter]) -> str:
    adapter = adapters.get(name, Adapter())
    kind = CUSTOM if adapter.command else adapter.kind or name
    if kind in BUILT_IN or adapter.command:
        return kind
    if name in adapters:
        raise InputError(
            f"[adapters.{name}] needs a `command`, or a `kind` out of: {', '.join(BUILT_IN)}."
        )
    known = [*BUILT_IN, *(other for other in adapters if other not in BUILT_IN)]
    raise InputError(
        f"there is no engine {name!r}.{nearest(name, known)} Choose from: {', '.join(known)}; "
        f"or give [adapters.{name}] a `command` in loopd.toml."
    )


def resolve(name: str, role: Role, adapters: Mapping[str, Adapter], effort: str | None) -> Engine:
    engine = KINDS[kind_of(name, adapters)](adapters.get(name, Adapter()))
    capability = engine.capabilities.get(role)
    if capability is None or (role == "reviewer" and (capability.write or capability.shell)):
        raise InputError(f"the engine {name!r} cannot be a {role}. Choose another in [engines].")
    efforts = engine.adapter.efforts or engine.efforts
    if effort and efforts is not None and effort not in efforts:
        raise InputError(f"{name} has no effort {effort!r}. Choose from: {', '.join(efforts)}.")
    return engine


def require_installed(name: str, engine: Engine, role: Role) -> None:
    program, key = engine.program(role), engine.adapter.api_key_env
    if not shutil.which(program, path=engine.adapter.env.get("PATH")):
        raise InputError(
            f"the engine {name!r} needs the program {program!r}, which is not installed or not "
            f"executable. Install it, correct its path in [adapters.{name}], or use --engine."
        )
    if key and not os.environ.get(key):
        raise InputError(f"the engine {name!r} takes its API key from {key}. Set that variable.")


def reader(kind: str | None) -> Engine:
    """An engine that is good only for reading what a step of this kind printed."""
    return KINDS.get(kind or CUSTOM, CustomCommand)(Adapter())


def installed() -> list[str]:
    return [
        name for name, kind in BUILT_IN.items() if shutil.which(kind(Adapter()).program("coder"))
    ]
