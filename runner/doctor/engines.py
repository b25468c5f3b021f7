"""Checks each configured engine: its program, its version and its login."""

import subprocess
from collections.abc import Iterator

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.config.loader import Values
from loopd.config.pipelines import ROLES, agent_phases, pipeline_of
from loopd.config.schema import Choice, Config, Fallback
from loopd.config.templates import OVERRIDES
from loopd.providers import registry
from loopd.runner.base import engine_choice
from loopd.runner.base.engine_choice import Player
from loopd.runner.base.observer import Watcher
from loopd.runner.doctor import scratch_run
from loopd.runner.doctor.check import Check
from loopd.storage import rate_limits
from loopd.storage.database import Database

_PROBE = {f"{OVERRIDES}/review.md": "{{TASK}} Open no file, and approve at once."}


def check(
    config: Config, values: Values, database: Database | None, watcher: Watcher
) -> Iterator[Check]:
    cast: dict[tuple[str, str | None], Player] = {}
    problems: dict[Check, None] = {}
    for phase in agent_phases(pipeline_of(config)):
        role = ROLES[phase.kind]
        first = config.choice(phase.name, role)
        choices: list[Choice | Fallback] = [first, *first.fallback]
        for choice in choices:
            try:
                player = engine_choice.player(config, choice, role)
                cast.setdefault((player.name, player.model), player)
            except InputError as error:
                spare = choice is not first and isinstance(error, engine_choice.Unavailable)
                problems[
                    Check.from_message(
                        choice.name or "engine", "warning" if spare else "failed", error
                    )
                ] = None
    yield from problems
    for player in cast.values():
        yield (version := _version(player))
        # A custom command has no way to say that it needs a login.
        if version.status == "ok" and player.kind != registry.CUSTOM:
            yield (login := _login(player, values, watcher))
            if database and login.status == "ok":
                rate_limits.lift(database, player.login)


def _version(player: Player) -> Check:
    if not (argv := player.engine.version()):
        return Check(player.name, "ok", f"{player.engine.program(player.rights)} is installed.")
    try:
        done = subprocess.run(
            argv, env=player.engine.environment(), input="", capture_output=True, text=True,
            errors="replace", timeout=60,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        return Check(player.name, "failed", f"It does not start: {error}", "Reinstall it.")
    if done.returncode:
        return Check(
            player.name, "failed", f"It does not start: {one_line(done.stderr)}", "Reinstall it."
        )
    return Check(player.name, "ok", one_line(done.stdout))


def _login(player: Player, values: Values, watcher: Watcher) -> Check:
    """Only a real call shows that a login has not expired. It is a tiny one, as a reviewer."""
    name = f"{player.name} login"
    chosen = {"name": player.name, "model": player.model, "effort": player.effort}
    probe = scratch_run.engine_settings(values) | {
        "phases": ["review"],
        "engines": {"default": chosen},
        "verdict_retries": 0,
        "retries": 0,
        "timeout": "3m",
    }
    try:
        run = scratch_run.of_sample(
            _PROBE, "This only checks that you can be reached.", probe, watcher
        )
    except InputError as error:
        return Check(
            name, "warning", f"It could not be tried as a reviewer: {error}", "A run will show."
        )
    cause = run.stop.detail.partition("\n")[0]
    match run.stop.reason:
        case "login":
            return Check(name, "failed", cause, f"{player.engine.how_to_log_in()}.")
        case "usage_limit":
            return Check(
                name, "warning", cause, f"Runs wait until {run.wake_at}, or use a fallback."
            )
        case str(reason) if reason not in ("round_limit", "verdict_malformed"):
            fix = f"Check the model's name, the network and [adapters.{player.name}]."
            return Check(name, "failed", one_line(run.stop.detail, 400), fix)
    payer = player.engine.payer()
    return Check(
        name, "ok", f"{player.model or 'The model'} answers{f', paid by {payer}' * bool(payer)}."
    )
