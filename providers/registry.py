"""Finds the engines, and is the one place that decides whether an engine may fill a role."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import metadata

from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.common.text import nearest
from loopd.providers.engine import Adapter, Engine, Outcome, Role, Transcript

_log = get_logger(__name__)

ENTRY_POINTS = "loopd.engines"
CUSTOM = "command"
ACP = "acp"
# In the order in which loopd picks one when none is configured.
BUILT_IN = {
    "claude": "loopd.providers.claude:Claude",
    "codex": "loopd.providers.codex:Codex",
    "gemini": "loopd.providers.gemini:Gemini",
    "agy": "loopd.providers.agy:Agy",
    "anthropic": "loopd.providers.api.engines:Anthropic",
    "openai": "loopd.providers.api.engines:OpenAI",
    "opencode": "loopd.providers.acp.agents.opencode:OpenCode",
    "qwen": "loopd.providers.acp.agents.qwen:Qwen",
}
# A plugin may have had one of these names before it was built in, and keeps it.
_LEFT_TO_PLUGINS = ("opencode", "qwen")
KINDS = BUILT_IN | {
    "openai-compatible": "loopd.providers.api.engines:OpenAICompatible",
    ACP: "loopd.providers.acp.engine:AcpEngine",
    CUSTOM: "loopd.providers.command:CustomCommand",
}


def kind_of(name: str, adapters: Mapping[str, Adapter]) -> str:
    """Return the kind of engine that a name refers to, or raise InputError."""
    adapter = adapters.get(name) or Adapter()
    if adapter.kind == ACP:
        if not adapter.command:
            raise InputError(
                f"[adapters.{name}] needs the `command` that starts the agent with the Agent "
                'Client Protocol, such as ["gemini", "--acp"].'
            )
        return ACP
    kind = CUSTOM if adapter.command else adapter.kind or name
    if adapter.command or (kind not in (CUSTOM, ACP) and (kind in KINDS or kind in _plugins())):
        return kind
    if name in adapters:
        kinds = [kind for kind in (*KINDS, *_plugins()) if kind != CUSTOM]
        raise InputError(
            f"[adapters.{name}] needs a `command`, or a `kind` out of: {', '.join(kinds)}."
        )
    known = list(dict.fromkeys([*BUILT_IN, *_plugins(), *adapters]))
    raise InputError(
        f"there is no engine {name!r}.{nearest(name, known)} Choose from: {', '.join(known)}; "
        f"or give [adapters.{name}] a `command` in loopd.toml."
    )


def resolve(
    name: str, role: Role, adapters: Mapping[str, Adapter], effort: str | None = None
) -> Engine:
    """Return the named engine, after checking that it supports the role and the effort."""
    engine = _load(kind_of(name, adapters))(adapters.get(name) or Adapter())
    capability = engine.capabilities.get(role)
    if capability is None or (role == "reviewer" and (capability.write or capability.shell)):
        raise InputError(f"the engine {name!r} cannot be a {role}. Choose another in [engines].")
    efforts = engine.adapter.efforts or engine.efforts
    if effort and efforts is not None and effort not in efforts:
        advice = f"Choose from: {', '.join(efforts)}" if efforts else "It has none: leave it out"
        raise InputError(f"{name} has no effort {effort!r}. {advice}.")
    return engine


class OutputParser:
    """Parses a step's output. An exception in an engine's parser must not leave a run stuck."""

    def __init__(self, kind: str | None, adapter: Adapter | None = None) -> None:
        if kind is None or (kind not in KINDS and kind not in _plugins()):
            kind = CUSTOM  # the output of a plugin that was removed is read as plain text
        self.engine = _load(kind)(adapter or Adapter())

    def outcome(self, transcript: Transcript) -> Outcome:
        try:
            return self.engine.outcome(transcript)
        except OSError:
            raise
        except Exception as error:
            _log.debug("%s cannot parse the output", type(self.engine).__name__, exc_info=True)
            return Outcome("fatal", f"its adapter cannot read what it printed: {error!r}")

    def describe(self, line: str) -> list[str]:
        try:
            return [str(text) for text in self.engine.describe(line)]
        except Exception:
            _log.debug("%s cannot describe a line", type(self.engine).__name__, exc_info=True)
            return [line]


def installed() -> list[str]:
    """Return the built-in engines that can start on this machine."""
    return [name for name in BUILT_IN if not _load(name)(Adapter()).missing("coder")]


@cache
def _plugins() -> dict[str, str]:
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINTS)}


def _load(kind: str) -> type[Engine]:
    plugin = _plugins().get(kind) if kind in _LEFT_TO_PLUGINS else None
    target = plugin or KINDS.get(kind) or _plugins()[kind]
    try:
        found = pkgutil.resolve_name(target)
    except Exception as error:  # a plugin may raise anything
        raise InputError(
            f"the engine {kind!r} ({target}) does not load: {error!r}. Reinstall it."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Engine)):
        raise InputError(f"the engine {kind!r} ({target}) must be a subclass of loopd's Engine.")
    return found
