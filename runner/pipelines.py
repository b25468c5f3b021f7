"""Turns the config's list of phases into a pipeline."""

import re

from loopd.providers.engine import Role
from loopd.runner.config import Config
from loopd.statemachine import states
from loopd.statemachine.errors import InputError
from loopd.statemachine.pipeline import Budget, Kind, Phase, Pipeline
from loopd.statemachine.wording import nearest

BUILT_IN: dict[str, Kind] = {
    "implement": "agent",
    "gate": "gate",
    "review": "review",
    "address": "address",
    "docs": "agent",
    "git": "git",
}
ROLES: dict[Kind, Role] = {"agent": "coder", "address": "coder", "review": "reviewer"}
_ENGINE_KEYS = ("default", "coder", "planner", "reviewer", "plan", "plan_review")
_RESERVED = (*BUILT_IN, *states.STATUSES, states.PREPARE, *_ENGINE_KEYS)


def pipeline_of(config: Config) -> Pipeline:
    _check_names(config)
    names = [name for name in config.phases if name != states.GIT]
    names += [states.GIT] if states.ADDRESS in names else [states.ADDRESS, states.GIT]
    phases = [_phase(name, config) for name in names]
    return Pipeline(
        phases=tuple(p for p in phases if p.kind != "gate" or config.gate_commands(p.name)),
        repairs=states.ADDRESS in config.phases,
        max_rounds=config.max_rounds,
        max_gate_fixes=config.max_gate_fixes,
        verdict_retries=config.verdict_retries,
        retries=config.retries,
        budget=Budget(
            usd=config.budget.usd, tokens=config.budget.tokens, seconds=config.budget.time
        ),
    )


def agent_phases(pipeline: Pipeline) -> list[Phase]:
    """Those in which an agent may run without the user asking for it."""
    agents = (phase for phase in pipeline.phases if phase.kind in ROLES)
    return [phase for phase in agents if pipeline.repairs or phase.kind != "address"]


def _phase(name: str, config: Config) -> Phase:
    if custom := config.phase.get(name):
        return Phase(
            name=name, kind=custom.kind, optional=custom.kind == "agent" and custom.optional
        )
    return Phase(name=name, kind=BUILT_IN[name], optional=name == "docs")


def _check_names(config: Config) -> None:
    for name in config.phase:
        if name in _RESERVED or not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII):
            raise InputError(
                f"[phase.{name}]: choose another name, of letters, digits, - and _, "
                "that loopd does not use itself."
            )
    known = [*BUILT_IN, *config.phase]
    for name in config.phases:
        if name not in known:
            raise InputError(
                f"there is no phase {name!r}.{nearest(name, known)} Choose from "
                f"{', '.join(known)}, or describe it under [phase.{name}] in loopd.toml."
            )
        if config.phases.count(name) > 1:
            raise InputError(
                f"the phase {name!r} is listed twice. It repeats by itself when needed."
            )
    if not config.phases or states.GIT in config.phases[:-1]:
        raise InputError("`phases` must name at least one phase, and `git` can only be the last.")
    for key in config.engines.keys() - {*known, *_ENGINE_KEYS}:
        raise InputError(
            f"unknown key `engines.{key}`.{nearest(key, [*known, *_ENGINE_KEYS])} "
            "A key there is `default`, a role or a phase."
        )
