"""Starts a drafted run in the foreground, for `run` and `fork`."""

from typing import NoReturn

from loopd.cli import options, screen
from loopd.cli.live import Live, pause_on_signals
from loopd.runner import players
from loopd.runner.config import shown
from loopd.runner.pipelines import agent_phases
from loopd.runner.start import Draft
from loopd.scheduler import foreground
from loopd.statemachine.events import RunCreated
from loopd.storage.database import Database


def launch(draft: Draft, *, quiet: bool, as_json: bool, no_wait: bool) -> NoReturn:
    live = Live(quiet=quiet, err=as_json)
    pause_on_signals([live])
    journal = draft.create(Database(draft.home))
    created = journal.run.created
    screen.say(
        screen.styled(f"run {created.id} {screen.safe(created.name)}", bold=True), err=as_json
    )
    if not quiet:
        screen.say(header(draft, created), err=as_json)
    for warning in draft.warnings:
        screen.warn(warning)
    try:
        foreground.start(journal, live, wait=not no_wait)
    finally:
        live.close()
    options.finish(draft.home, [created.id], as_json=as_json)


def header(draft: Draft, created: RunCreated) -> str:
    pipeline, config = created.pipeline, draft.inputs.config
    users: dict[str, list[str]] = {}
    for phase in agent_phases(pipeline):
        player = players.first_choice(config, phase)
        payer, fallbacks = player.engine.payer(), config.choice(phase.name, player.role).fallback
        parts = (
            player.name,
            player.model,
            player.effort and f"{player.effort} effort",
            payer and f"paid by {payer}",
            "in the jail" * player.jailed,
            *(f"or else {fallback.name}" for fallback in fallbacks),
        )
        users.setdefault(", ".join(filter(None, parts)), []).append(phase.name)
    gates = [command for gate in pipeline.names("gate") for command in config.gate_commands(gate)]
    lines = [
        ("repo", created.repo),
        ("branch", f"{created.branch}, from {created.base_branch} at {created.base[:10]}"),
        ("phases", " ".join(n for n in pipeline.names() if pipeline.repairs or n != "address")),
        *(
            ("engine", f"{engine} ({', '.join(phases)})" if len(users) > 1 else engine)
            for engine, phases in users.items()
        ),
        ("setup", "\n".join(map(shown, config.setup))),
        ("gate", "\n".join(map(shown, gates))),
        ("unchecked", " and ".join(f"no {check}" for check in pipeline.unchecked)),
        ("chosen", "\n".join(draft.notes)),
    ]
    return draft.secrets.mask(screen.fields(lines))
