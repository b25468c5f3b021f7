"""Finds the engines that may do a phase: the configured one, and its fallbacks."""

import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass, replace

from loopd.common.errors import InputError
from loopd.config.pipelines import ESCALATION, ROLES, agent_phases, engine_phases
from loopd.config.schema import AgentRole, Config, EngineConfig, Fallback
from loopd.providers import registry, versions
from loopd.providers.engine import Engine, Role
from loopd.runner.base import engine_program
from loopd.runner.base.engine_program import ContainerProgram
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, IMPLEMENT
from loopd.workspace.sandbox import landlock


class Unavailable(InputError):
    """The engine is configured correctly, but cannot start on this machine."""


@dataclass(frozen=True)
class EngineSelection:
    """An engine with the role, model and effort that it has in a step."""

    name: str
    kind: str
    role: AgentRole
    engine: Engine
    model: str | None
    effort: str | None
    sandboxed: bool
    instead_of: str | None = None
    """For a fallback, why the first choice was skipped."""
    escalated: bool = False

    @property
    def rights(self) -> Role:
        return rights_of(self.role)

    @property
    def actor(self) -> str:
        """The engine and its model, as the journal names them."""
        return "/".join(filter(None, (self.name, self.model)))

    @property
    def login(self) -> str:
        """The engine's name with a digest of its account.

        Two repositories may give one name to different accounts or servers.
        """
        adapter = self.engine.adapter
        account = [self.kind, adapter.base_url, adapter.api_key_env, adapter.env, adapter.command]
        account += map(self.engine.environment().get, self.engine.account)
        digest = hashlib.sha256(json.dumps(account, sort_keys=True).encode()).hexdigest()
        return f"{self.name}:{digest[:8]}"


def rights_of(role: AgentRole) -> Role:
    """Return what an engine may do in a role. All but a coder have only a reviewer's rights."""
    return "coder" if role == "coder" else "reviewer"


def first_choice(config: Config, phase: Phase, *, here: bool = True) -> EngineSelection:
    """Return the engine that the config names for a phase."""
    role = ROLES[phase.kind]
    return selection(config, config.choice(phase.name, role), role, here=here)


def selection(
    config: Config, choice: EngineConfig | Fallback, role: AgentRole, *, here: bool = True
) -> EngineSelection:
    """Return a configured engine, checked for its role.

    With `here`, also check that it can start on this host.
    """
    rights = rights_of(role)
    if choice.name is None:
        raise Unavailable(
            f"found no coding agent or API key (loopd looks for: {', '.join(registry.BUILT_IN)}). "
            "Install one, set ANTHROPIC_API_KEY or OPENAI_API_KEY, or describe your own under "
            "[adapters] in loopd.toml and name it under [engines]."
        )
    engine = registry.resolve(choice.name, rights, config.adapters, choice.effort)
    engine.runs_in_container = config.sandbox.kind == "container"
    missing = here and (engine.missing(rights) or _outdated(config, choice.name, engine, rights))
    if missing:
        raise _unavailable(choice.name, missing)
    sandboxed = config.sandbox.coder == "worktree"
    if rights == "reviewer":
        sandboxed = engine.capabilities[rights].needs_jail and config.sandbox.reviewer != "off"
    has_runs_sandbox = config.sandbox.kind != "none"
    if here and sandboxed and not (has_runs_sandbox or landlock.is_available()):
        raise Unavailable(
            f"as a {role}, {choice.name!r} is to run in loopd's sandbox, and this system has no "
            f'Landlock (Linux 6.2 or later). To trust it without, set sandbox.{rights} = "off" in '
            "loopd.toml."
        )
    kind = registry.kind_of(choice.name, config.adapters)
    model = choice.model or engine.adapter.model or engine.default_model
    if engine.needs_model and not model:
        raise InputError(
            f"the engine {choice.name!r} needs a model. Name one with --model, or with `model` "
            f"under [adapters.{choice.name}]."
        )
    return EngineSelection(
        choice.name, kind, role, engine, model, choice.effort, sandboxed or has_runs_sandbox
    )


def candidates(config: Config, run: Run, phase: Phase) -> list[EngineSelection]:
    """Return the first choice, and each fallback that can start and keeps reviews independent."""
    escalated = is_escalated(config, run, phase)
    if escalated:
        phase = ESCALATION
    found = [first_choice(config, phase)]
    _require_recent_engines(config, run)
    role = ROLES[phase.kind]
    takes_a_side = config.independent_review and role != "consultant"
    taken = _in_the_other_role(config, run, role) if takes_a_side else set()
    for fallback in config.choice(phase.name, role).fallback:
        if fallback.name not in taken:
            with suppress(Unavailable):  # the run's header has warned of it
                found.append(selection(config, fallback, role))
    return [replace(each, escalated=escalated) for each in found]


def is_escalated(config: Config, run: Run, phase: Phase) -> bool:
    """Return whether the escalation has taken the phase over.

    A phase such as `docs` keeps an engine that the user has chosen for it by name.
    """
    has_taken_over = run.pipeline.escalates and run.progress.escalation is not None
    has_own_engine = phase.name in config.engines and phase.name not in (IMPLEMENT, ADDRESS)
    return has_taken_over and phase.kind in CODER_KINDS and not has_own_engine


def _require_recent_engines(config: Config, run: Run) -> None:
    """Raise Unavailable if a phase's engine is too old, so that no agent is paid before it."""
    for phase in engine_phases(run.pipeline):
        choice = first_choice(config, phase, here=False)
        outdated = _outdated(config, choice.name, choice.engine, choice.rights)
        if outdated:
            raise _unavailable(choice.name, outdated)


def program_in_container(config: Config, name: str, engine: Engine, role: Role) -> ContainerProgram:
    """Return the engine's program for a run in containers, or raise Unavailable."""
    program = engine_program.find(config.sandbox, engine, role)
    if program is None:
        is_own = engine.program(role) == sys.executable
        lacking = "loopd for its `python3`" if is_own else f"the program {engine.program(role)!r}"
        raise _unavailable(name, f"{lacking} in the image {config.sandbox.image}. Install it there")
    return program


def _outdated(config: Config, name: str, engine: Engine, role: Role) -> str | None:
    if not engine.runs_in_container:
        return versions.outdated(engine)
    client = engine.client()
    if client and engine_program.find(config.sandbox, client, role) is None:
        image = config.sandbox.image
        return f"loopd with its `acp` extra for `python3` in the image {image}. Install it there"
    return versions.outdated(engine, program_in_container(config, name, engine, role).version)


def _unavailable(name: str, need: str) -> Unavailable:
    return Unavailable(f"the engine {name!r} needs {need}, or use another engine.")


def _in_the_other_role(config: Config, run: Run, role: AgentRole) -> set[str | None]:
    """Return the engines on the other side of the review. A planner is on the coder's side."""
    judging = role == "reviewer"
    others = [p for p in agent_phases(run.pipeline) if (ROLES[p.kind] == "reviewer") != judging]
    so_far = run.progress.coders if judging else run.progress.reviewers
    return {*so_far, *(config.choice(phase.name, ROLES[phase.kind]).name for phase in others)}
