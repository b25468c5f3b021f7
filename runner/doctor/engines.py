"""Checks each configured engine: its program, its version and its login."""

import subprocess
from collections.abc import Iterator

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.config.loader import Values
from loopd.config.pipelines import ROLES, agent_phases, pipeline_of
from loopd.config.schema import Config, EngineConfig, Fallback
from loopd.config.templates import OVERRIDES
from loopd.providers import registry
from loopd.runner.base import engine_choice
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import scratch_run
from loopd.runner.doctor.check import Check
from loopd.storage import rate_limits
from loopd.storage.database import Database

_PROBE = {f"{OVERRIDES}/review.md": "{{TASK}} Open no file, and approve at once."}


def check(
    config: Config, values: Values, database: Database | None, observer: Observer
) -> Iterator[Check]:
    cast: dict[tuple[str, str | None], EngineSelection] = {}
    problems: dict[Check, None] = {}
    for phase in agent_phases(pipeline_of(config)):
        role = ROLES[phase.kind]
        first = config.choice(phase.name, role)
        choices: list[EngineConfig | Fallback] = [first, *first.fallback]
        for choice in choices:
            try:
                selection = engine_choice.selection(config, choice, role)
                cast.setdefault((selection.name, selection.model), selection)
            except InputError as error:
                spare = choice is not first and isinstance(error, engine_choice.Unavailable)
                problems[
                    Check.from_message(
                        choice.name or "engine", "warning" if spare else "failed", error
                    )
                ] = None
    yield from problems
    for selection in cast.values():
        yield (version := _version(selection))
        # A custom command has no way to say that it needs a login.
        if version.status == "ok" and selection.kind != registry.CUSTOM:
            yield (login := _login(selection, values, observer))
            if database and login.status == "ok":
                rate_limits.clear(database, selection.login)


def _version(selection: EngineSelection) -> Check:
    if not (argv := selection.engine.version()):
        return Check(
            selection.name, "ok", f"{selection.engine.program(selection.rights)} is installed."
        )
    try:
        done = subprocess.run(
            argv, env=selection.engine.environment(), input="", capture_output=True, text=True,
            errors="replace", timeout=60,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        return Check(selection.name, "failed", f"It does not start: {error}", "Reinstall it.")
    if done.returncode:
        return Check(
            selection.name, "failed", f"It does not start: {one_line(done.stderr)}", "Reinstall it."
        )
    return Check(selection.name, "ok", one_line(done.stdout))


def _login(selection: EngineSelection, values: Values, observer: Observer) -> Check:
    """Only a real call shows that a login has not expired. It is a tiny one, as a reviewer."""
    name = f"{selection.name} login"
    chosen = {"name": selection.name, "model": selection.model, "effort": selection.effort}
    probe = scratch_run.engine_settings(values) | {
        "phases": ["review"],
        "engines": {"default": chosen},
        "verdict_retries": 0,
        "retries": 0,
        "timeout": "3m",
    }
    try:
        run = scratch_run.of_sample(
            _PROBE, "This only checks that you can be reached.", probe, observer
        )
    except InputError as error:
        return Check(
            name, "warning", f"It could not be tried as a reviewer: {error}", "A run will show."
        )
    cause = run.stop.detail.partition("\n")[0]
    match run.stop.reason:
        case "login":
            return Check(name, "failed", cause, f"{selection.engine.how_to_log_in()}.")
        case "usage_limit":
            return Check(
                name, "warning", cause, f"Runs wait until {run.wake_at}, or use a fallback."
            )
        case str(reason) if reason not in ("round_limit", "verdict_malformed"):
            fix = f"Check the model's name, the network and [adapters.{selection.name}]."
            return Check(name, "failed", one_line(run.stop.detail, 400), fix)
    payer = selection.engine.payer()
    return Check(
        name, "ok", f"{selection.model or 'The model'} answers{f', paid by {payer}' * bool(payer)}."
    )
