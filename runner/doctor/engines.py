"""Checks each configured engine: its program, its version and its login."""

import subprocess
from collections.abc import Iterator

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.config.loader import Values
from loopd.config.pipelines import ROLES, engine_phases, pipeline_of
from loopd.config.schema import Config, EngineConfig, Fallback
from loopd.config.templates import OVERRIDES
from loopd.providers import registry, versions
from loopd.runner.base import engine_choice
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import scratch_run
from loopd.runner.doctor.check import Check
from loopd.runner.outages import needs
from loopd.storage import outages
from loopd.storage.database import Database

_PROBE_FILES = {f"{OVERRIDES}/review.md": "{{TASK}} Open no file, and approve at once."}


def check(
    config: Config, values: Values, database: Database | None, observer: Observer
) -> Iterator[Check]:
    """Check every engine and fallback. A login that works is no longer marked as unavailable."""
    selections, problems = _configured_engines(config)
    yield from problems
    for selection in selections:
        version = _check_version(config, selection)
        yield version
        # A custom command has no way to say that it needs a login.
        if version.status == "ok" and selection.kind != registry.CUSTOM:
            login = _check_login(selection, values, observer)
            yield login
            if database and login.status == "ok":
                for key in needs.keys_of(selection):
                    outages.end(database, key)


def _configured_engines(config: Config) -> tuple[list[EngineSelection], list[Check]]:
    """Return each usable pair of engine and model once, and a check for each that is not usable."""
    selections: dict[tuple[str, str | None], EngineSelection] = {}
    problems: list[Check] = []
    for phase in engine_phases(pipeline_of(config)):
        role = ROLES[phase.kind]
        first = config.choice(phase.name, role)
        choices: list[EngineConfig | Fallback] = [first, *first.fallback]
        for choice in choices:
            try:
                selection = engine_choice.selection(config, choice, role)
                selections.setdefault((selection.name, selection.model), selection)
            except InputError as error:
                name = choice.name or "engine"
                optional = choice is not first and isinstance(error, engine_choice.Unavailable)
                problem = Check.from_message(name, "warning" if optional else "failed", error)
                if problem not in problems:
                    problems.append(problem)
    return list(selections.values()), problems


def _check_version(config: Config, selection: EngineSelection) -> Check:
    name, engine = selection.name, selection.engine
    if engine.runs_in_container:
        program = engine_choice.program_in_container(config, name, engine, selection.rights)
        source = "this machine" if program.mounts else "the image"
        return Check(name, "ok", f"{one_line(program.version) or program.path}, from {source}.")
    argv = selection.engine.version()
    if not argv:
        return Check(
            selection.name, "ok", f"{selection.engine.program(selection.rights)} is installed."
        )
    try:
        process = versions.run(selection.engine, argv)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Check(selection.name, "failed", f"It does not start: {error}", "Reinstall it.")
    if process.returncode:
        return Check(
            selection.name,
            "failed",
            f"It does not start: {one_line(process.stderr)}",
            "Reinstall it.",
        )
    return Check(selection.name, "ok", one_line(process.stdout))


def _check_login(selection: EngineSelection, values: Values, observer: Observer) -> Check:
    """Call the engine once, briefly and as a reviewer: only that shows whether a login works."""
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
        run = scratch_run.run_on_sample(
            _PROBE_FILES, "This only checks that you can be reached.", probe, observer
        )
    except InputError as error:
        return Check(
            name,
            "warning",
            f"It could not be tried as a reviewer: {error}",
            "A run will show whether it works.",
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
    paid_by = f", paid by {payer}" if payer else ""
    return Check(name, "ok", f"{selection.model or 'The model'} answers{paid_by}.")
