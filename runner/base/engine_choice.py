"""Which engine plays a phase: the configured one, or a fallback that is allowed to."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass

from loopd.common.errors import InputError
from loopd.config.pipelines import ROLES, agent_phases
from loopd.config.schema import AgentRole, Config, EngineConfig, Fallback
from loopd.providers import registry
from loopd.providers.engine import Engine, Role
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.workspace import sandbox


class Unavailable(InputError):
    """The engine is configured well, but cannot start on this machine."""


@dataclass(frozen=True)
class EngineSelection:
    name: str
    kind: str
    role: AgentRole
    engine: Engine
    model: str | None
    effort: str | None
    sandboxed: bool
    instead_of: str | None = None
    """For a fallback, why the first choice was skipped."""

    @property
    def rights(self) -> Role:
        return rights_of(self.role)

    @property
    def login(self) -> str:
        """Two repositories may give one name to different accounts or servers."""
        adapter = self.engine.adapter
        account = [self.kind, adapter.base_url, adapter.api_key_env, adapter.env, adapter.command]
        account += map(self.engine.environment().get, self.engine.account)
        digest = hashlib.sha256(json.dumps(account, sort_keys=True).encode()).hexdigest()
        return f"{self.name}:{digest[:8]}"


def rights_of(part: AgentRole) -> Role:
    """To an engine a planner is a reviewer, so that no adapter can take it for a coder."""
    return "coder" if part == "coder" else "reviewer"


def first_choice(config: Config, phase: Phase, *, here: bool = True) -> EngineSelection:
    role = ROLES[phase.kind]
    return selection(config, config.choice(phase.name, role), role, here=here)


def selection(
    config: Config, choice: EngineConfig | Fallback, part: AgentRole, *, here: bool = True
) -> EngineSelection:
    """Checked for its role, and ready to start, unless that is to be on another host."""
    role = rights_of(part)
    if choice.name is None:
        raise Unavailable(
            f"found no coding agent or API key (loopd looks for: {', '.join(registry.BUILT_IN)}). "
            "Install one, set ANTHROPIC_API_KEY or OPENAI_API_KEY, or describe your own under "
            "[adapters] in loopd.toml and name it under [engines]."
        )
    engine = registry.resolve(choice.name, role, config.adapters, choice.effort)
    if here and (missing := engine.missing(role)):
        raise Unavailable(f"the engine {choice.name!r} needs {missing}, or use another engine.")
    sandboxed = config.sandbox.coder == "worktree"
    if role == "reviewer":
        sandboxed = engine.capabilities[role].needs_jail and config.sandbox.reviewer != "off"
    if here and sandboxed and not sandbox.is_available():
        raise Unavailable(
            f"as a {part}, {choice.name!r} is to run in loopd's jail, and this system has no "
            f'Landlock (Linux 6.2 or later). To trust it without, set sandbox.{role} = "off" in '
            "loopd.toml."
        )
    kind = registry.kind_of(choice.name, config.adapters)
    model = choice.model or engine.adapter.model or engine.default_model
    if engine.needs_model and not model:
        raise InputError(
            f"the engine {choice.name!r} needs a model. Name one with --model, or with `model` "
            f"under [adapters.{choice.name}]."
        )
    return EngineSelection(choice.name, kind, part, engine, model, choice.effort, sandboxed)


def candidates(config: Config, run: Run, phase: Phase) -> list[EngineSelection]:
    """The first choice, and then each fallback that can start and keeps the review independent."""
    found, role = [first_choice(config, phase)], ROLES[phase.kind]
    taken = _in_the_other_role(config, run, role) if config.independent_review else set()
    for fallback in config.choice(phase.name, role).fallback:
        if fallback.name not in taken:
            with suppress(Unavailable):  # the run's header has warned of it
                found.append(selection(config, fallback, role))
    return found


def _in_the_other_role(config: Config, run: Run, part: AgentRole) -> set[str | None]:
    """A planner is on the coder's side."""
    judging = part == "reviewer"
    others = [p for p in agent_phases(run.pipeline) if (ROLES[p.kind] == "reviewer") != judging]
    so_far = run.progress.coders if judging else run.progress.reviewers
    return {*so_far, *(config.choice(phase.name, ROLES[phase.kind]).name for phase in others)}
