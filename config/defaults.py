"""Detects the engine and the gate where the config does not name them."""

from pathlib import Path

from loopd.common.errors import InputError
from loopd.config import detect, loader
from loopd.config.loader import Values
from loopd.config.pipelines import ROLES, engine_phases, pipeline_of
from loopd.providers import registry
from loopd.statemachine.kinds import BRANCH_PRODUCTS, Product


def with_detected(
    values: Values, repo: Path, product: Product = "branch", *, scoped: bool = False
) -> tuple[Values, list[str]]:
    """Fill in the engine and the gate if the config names none, and say what was chosen."""
    values, engine_notes = with_engine(values, product, scoped=scoped)
    values, gate_notes = with_gate(values, repo) if product in BRANCH_PRODUCTS else (values, [])
    return values, engine_notes + gate_notes


def with_engine(
    values: Values, product: Product = "branch", *, scoped: bool = False
) -> tuple[Values, list[str]]:
    config = loader.validate(values, "the config")
    phases = engine_phases(pipeline_of(config, product, scoped=scoped))
    named = all(config.choice(phase.name, ROLES[phase.kind]).name for phase in phases)
    installed = [] if named else registry.installed()
    if not installed:
        return values, []
    engines = values.get("engines", {})
    default = engines.get("default", {}) | {"name": installed[0]}
    note = f"No engine is configured; found {installed[0]}."
    return values | {"engines": engines | {"default": default}}, [note]


def with_gate(values: Values, repo: Path) -> tuple[Values, list[str]]:
    config = loader.validate(values, "the config")
    if config.gate is not None or "gate" not in config.phases:
        return values, []
    guess = detect.guess(repo)
    if not guess.has_tests:
        raise InputError(
            f"found no test command in {repo}. Put one in loopd.toml, such as "
            'gate = ["make test"] (`loopd init` writes the file), or gate = [] to run without.'
        )
    found = ", ".join(f"`{command}`" for command in guess.gate)
    note = f"No gate is configured; found {found}."
    return {"setup": guess.setup, **values, "gate": guess.gate}, [note]
