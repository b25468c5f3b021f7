"""Starts a drafted run in the foreground, or shows what it would do."""

import sys
from typing import NoReturn

import click

from loopd.cli.terminal import final_output, screen
from loopd.cli.terminal.run_progress import RunProgress
from loopd.cli.terminal.signals import pause_on_signals
from loopd.common.text import missing_checks, one_line
from loopd.config.pipelines import agent_phases
from loopd.config.schema import shown
from loopd.runner.base import engine_choice
from loopd.runner.operations.create import RunDraft
from loopd.scheduler import foreground
from loopd.statemachine.events import RunCreated
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.plans.model import Scope
from loopd.statemachine.states import ADDRESS, PLAN_REVIEW
from loopd.storage.database import Database
from loopd.storage.journal import user


def launch(draft: RunDraft, *, quiet: bool, as_json: bool, no_wait: bool) -> NoReturn:
    err = as_json or draft.event.pipeline.product == "review"  # stdout is for the result
    live = RunProgress(quiet=quiet, err=err)
    pause_on_signals([live])
    journal = draft.create(Database(draft.home))
    created = journal.run.created
    _announce(draft, created, quiet=quiet, err=err)
    try:
        foreground.start(journal, live, wait=not no_wait)
    finally:
        live.close()
    final_output.finish(draft.home, [created.id], as_json=as_json)


def enqueue(draft: RunDraft, *, quiet: bool, as_json: bool) -> NoReturn:
    with Database(draft.home).writing() as connection:
        created = draft.enqueue(connection, user()).created
    _announce(draft, created, quiet=quiet, err=as_json)
    final_output.leave(draft.home, [created.id], as_json=as_json, single=True)


def _announce(draft: RunDraft, created: RunCreated, *, quiet: bool, err: bool) -> None:
    screen.echo(screen.styled(f"run {created.id} {screen.safe(created.name)}", bold=True), err=err)
    if not quiet:
        screen.echo(header(draft, created), err=err)
    for warning in draft.warnings:
        screen.warn(warning)


def show_dry_run(draft: RunDraft, as_json: bool) -> NoReturn:
    for warning in draft.warnings:
        screen.warn(warning)
    event, prompts = draft.event, draft.prompts()
    screen.echo(f"A dry run: nothing is created.\n{header(draft, event)}", err=as_json)
    if as_json:
        screen.print_json(
            {
                **event.model_dump(include={"name", "repo", "branch", "base"}),
                "phases": event.pipeline.names(),
                "unchecked": event.pipeline.unchecked,
                "scopes": [scope.model_dump(context=draft.secrets) for scope in _scopes(event)],
                "prompts": prompts,
            }
        )
    else:
        for phase, prompt in prompts.items():
            click.echo(screen.styled(f"\n──── the prompt for {phase} ────\n", "cyan", bold=True))
            click.echo(screen.safe(prompt), nl=False)
    sys.exit(0)


def header(draft: RunDraft, created: RunCreated) -> str:
    pipeline, config = created.pipeline, draft.inputs.config
    users: dict[str, list[str]] = {}
    for phase in (p for p in agent_phases(pipeline) if p.name in _usual_phases(pipeline)):
        selection = engine_choice.first_choice(config, phase, here=False)
        payer, fallbacks = (
            selection.engine.payer(),
            config.choice(phase.name, selection.role).fallback,
        )
        parts = (
            selection.name,
            selection.model,
            selection.effort and f"{selection.effort} effort",
            payer and f"paid by {payer}",
            "in the jail" * selection.sandboxed,
            *(f"or else {fallback.name}" for fallback in fallbacks),
        )
        users.setdefault(", ".join(filter(None, parts)), []).append(phase.name)
    own_gates = [p.name for p in pipeline.phases if p.kind == "gate" and not p.bare]
    gates = [command for gate in own_gates for command in config.gate_commands(gate)]
    lines = [
        ("repo", created.repo),
        _subject(created),
        ("phases", " ".join(_usual_phases(pipeline))),
        ("scopes", "\n".join(f"{s.label}. {one_line(s.title, 80)}" for s in _scopes(created))),
        *(
            ("engine", f"{engine} ({', '.join(phases)})" if len(users) > 1 else engine)
            for engine, phases in users.items()
        ),
        ("setup", "\n".join(map(shown, config.setup if pipeline.product == "branch" else []))),
        ("gate", "\n".join(map(shown, gates))),
        ("unchecked", missing_checks(pipeline.unchecked)),
        ("chosen", "\n".join(draft.notes)),
    ]
    return draft.secrets.mask(screen.fields(lines))


def _subject(created: RunCreated) -> tuple[str, str]:
    start = f"{created.base_branch} at {created.base[:10]}"
    if created.queue_entry:
        source = (
            f"run {created.queue_entry.after}" if created.queue_entry.after else created.base_branch
        )
        start = f"{source} as it is when this run starts"
    if created.pipeline.product == "branch":
        return "branch", f"{created.branch}, from {start}"
    if created.pipeline.product == "review" and created.inherited:
        return "commits", f"from {start} to {created.inherited.head[:10]}"
    return "code", start


def _usual_phases(pipeline: Pipeline) -> list[str]:
    """Without those that run only when the user asks for a repair, or the coder for a split."""
    rare = {ADDRESS: not pipeline.repairs, PLAN_REVIEW: not pipeline.names("plan")}
    return [name for name in pipeline.names() if not rare.get(name)]


def _scopes(created: RunCreated) -> tuple[Scope, ...]:
    active_plan = created.inherited and created.inherited.active_plan
    return active_plan.plan.scopes if active_plan else ()
