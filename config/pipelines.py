"""Turns the config's list of phases into a pipeline."""

import re
from typing import Any

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config.schema import AgentRole, Config
from loopd.statemachine import states
from loopd.statemachine.kinds import BRANCH_PRODUCTS, PhaseKind, Product
from loopd.statemachine.pipeline import Budget, Phase, Pipeline

BUILT_IN: dict[str, PhaseKind] = {
    "plan": "plan",
    "plan_review": "plan_review",
    "implement": "agent",
    "gate": "gate",
    "review": "review",
    "address": "address",
    "docs": "agent",
    "git": "git",
}
# Further reviewers that need only be named in `phases`. A [phase.NAME] may also redefine them.
SPECIALISTS = ("security", "api-compat", "test-quality")
ROLES: dict[PhaseKind, AgentRole] = {
    "plan": "planner",
    "plan_review": "reviewer",
    "agent": "coder",
    "address": "coder",
    "review": "reviewer",
    "opinion": "reviewer",
    "consult": "consultant",
}
# Entries of [engines] that work only when they are needed. As phases, they have a role.
ESCALATION = Phase(name="escalation", kind="agent")
CONSULTANT = Phase(name=states.CONSULTANT, kind="consult")
_PLAN = Phase(name=states.PLAN, kind="plan")
_PLAN_REVIEW = Phase(name=states.PLAN_REVIEW, kind="plan_review")
_DELIVER = Phase(name=states.DELIVER, kind="deliver")
_OPINION_PHASES = (states.REVIEW_DRAFT, states.REVIEW_JUDGE)
_READ_ONLY: dict[Product, tuple[Phase, ...]] = {
    "plan": (_PLAN, _PLAN_REVIEW, _DELIVER),
    "review": (*(Phase(name=name, kind="opinion") for name in _OPINION_PHASES), _DELIVER),
}
_ENGINE_KEYS = ("default", "coder", "planner", "reviewer", *_OPINION_PHASES)
_RESERVED = (
    *BUILT_IN, *_ENGINE_KEYS, *states.STATUSES, states.PREPARE, states.NEXT_SCOPE, states.DELIVER,
)  # fmt: skip


def pipeline_of(config: Config, product: Product = "branch", *, scoped: bool = False) -> Pipeline:
    """Return the pipeline for a config. `scoped` means that the task is already a plan."""
    _check_names(config)
    is_integration = product == "integration"
    if is_integration:
        phases = _integration_phases(config)
    else:
        phases = _READ_ONLY.get(product) or _branch_phases(config, scoped)
    has_commands = bool(config.setup) or any(phase.kind == "gate" for phase in phases)
    repairs, has_coder = states.ADDRESS in config.phases, product in BRANCH_PRODUCTS
    has_gate = any(phase.kind == "gate" and not phase.bare for phase in phases)
    # These hold for a whole run, and each step's supervisor sees only its own processes.
    has_limits = config.limits.memory or config.limits.processes
    return Pipeline(
        phases=phases,
        clean_check=(config.clean_check or is_integration) and has_commands,
        proves_tests=config.prove_tests and has_gate and product == "branch",
        parallel_checks=config.parallel_checks and not has_limits,
        product=product,
        repairs=repairs,
        escalates=has_coder and repairs and _is_configured(config, ESCALATION),
        consults=product == "branch" and _is_configured(config, CONSULTANT),
        max_rounds=config.max_rounds,
        stuck_rounds=config.stuck_rounds,
        max_scopes=config.max_scopes,
        max_gate_fixes=config.max_gate_fixes,
        verdict_retries=config.verdict_retries,
        retries=config.retries,
        max_jobs=config.max_jobs,
        notifies=bool(config.notify),
        budget=Budget(
            usd=config.budget.usd, tokens=config.budget.tokens, seconds=config.budget.time
        ),
    )


def agent_phases(pipeline: Pipeline) -> list[Phase]:
    """Return the phases in which an agent may run without the user asking for it."""
    agents = (phase for phase in pipeline.phases if phase.kind in ROLES)
    return [phase for phase in agents if pipeline.repairs or phase.kind != "address"]


def standby_phases(pipeline: Pipeline) -> list[Phase]:
    """Return the escalation and the consultant, of those that the run has."""
    wanted = ((ESCALATION, pipeline.escalates), (CONSULTANT, pipeline.consults))
    return [phase for phase, is_wanted in wanted if is_wanted]


def engine_phases(pipeline: Pipeline) -> list[Phase]:
    """Return a phase for each entry of [engines] whose engine the run may start."""
    return [*agent_phases(pipeline), *standby_phases(pipeline)]


def _is_configured(config: Config, standby: Phase) -> bool:
    """Return whether its own entry sets anything. That of a custom phase stays the phase's."""
    entry = None if standby.name in config.phase else config.engines.get(standby.name)
    return bool(entry and (entry.name or entry.model or entry.effort))


def wants_planner(config: Config) -> bool:
    return config.plan or states.PLAN in config.phases


def without_planner(values: dict[str, Any]) -> dict[str, Any]:
    """Return the settings for a run that has no task to plan."""
    phases = [name for name in values.get("phases", ()) if name != states.PLAN]
    return values | {"plan": False} | ({"phases": phases} if phases else {})


def _listed_phases(config: Config) -> list[Phase]:
    positioned_by_loopd = (states.PLAN, states.PLAN_REVIEW, states.GIT)
    names = [name for name in config.phases if name not in positioned_by_loopd]
    names += [states.GIT] if states.ADDRESS in names else [states.ADDRESS, states.GIT]
    phases = [_phase(name, config) for name in names]
    return [phase for phase in phases if phase.kind != "gate" or config.gate_commands(phase.name)]


def _integration_phases(config: Config) -> tuple[Phase, ...]:
    """Return the phases without those in which a coder would start work of its own."""
    return tuple(phase for phase in _listed_phases(config) if phase.kind != "agent")


def _branch_phases(config: Config, scoped: bool) -> tuple[Phase, ...]:
    phases = _listed_phases(config)
    if wants_planner(config):
        return (_PLAN, *_in_scopes(phases))
    return _in_scopes(phases) if scoped else tuple(phases)


def _in_scopes(phases: list[Phase]) -> tuple[Phase, ...]:
    """Arrange the phases for a plan with scopes.

    Each scope goes through the phases before `next_scope`. The rest, like `docs`, run once.
    """
    names = [phase.name for phase in phases]
    if states.IMPLEMENT not in names:
        raise InputError("a plan's scopes need the phase `implement`. Add it to `phases`.")
    address = phases.pop(names.index(states.ADDRESS))
    coder = [phase.name for phase in phases].index(states.IMPLEMENT)
    if states.GATE not in names:
        phases.insert(coder + 1, Phase(name=states.GATE, kind="gate", bare=True))
    checks = [index for index, phase in enumerate(phases) if phase.name in (states.GATE, "review")]
    last_check = max(coder, *checks)
    end = next(
        index
        for index, phase in enumerate(phases)
        if index > last_check and phase.kind in ("agent", "git")
    )
    next_scope = Phase(name=states.NEXT_SCOPE, kind="next_scope")
    # `plan_review` also judges the splits that a coder proposes.
    return (_PLAN_REVIEW, *phases[:end], address, next_scope, *phases[end:])


def _phase(name: str, config: Config) -> Phase:
    custom = config.phase.get(name)
    if custom:
        return Phase(
            name=name, kind=custom.kind, optional=custom.kind == "agent" and custom.optional
        )
    return Phase(name=name, kind=BUILT_IN.get(name, "review"), optional=name == "docs")


def _check_names(config: Config) -> None:
    for name in config.phase:
        if name in _RESERVED or not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII):
            raise InputError(
                f"[phase.{name}]: choose another name, of letters, digits, - and _, "
                "that loopd does not use itself."
            )
    known = list(dict.fromkeys([*BUILT_IN, *SPECIALISTS, *config.phase]))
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
    keys = [*known, *_ENGINE_KEYS, ESCALATION.name, CONSULTANT.name]
    for key in config.engines.keys() - set(keys):
        raise InputError(
            f"unknown key `engines.{key}`.{nearest(key, keys)} "
            "A key there is `default`, a role, a phase, `escalation` or `consultant`."
        )
