"""Starts a drafted run in the foreground or elsewhere, or shows what it would do."""

import sys
from collections import defaultdict
from typing import NoReturn

import click

from loopd.cli.terminal import final_output, screen
from loopd.cli.terminal.run_progress import RunProgress
from loopd.cli.terminal.signals import pause_on_signals
from loopd.common.text import listing, missing_checks, one_line
from loopd.config.linked_files import MAX_FILES
from loopd.config.pipelines import agent_phases, standby_phases
from loopd.config.schema import SandboxConfig, shown
from loopd.runner.base import engine_choice
from loopd.runner.operations.drafts import RunDraft
from loopd.scheduler import detached, foreground
from loopd.statemachine.events import RunCreated
from loopd.statemachine.pipeline import Phase, Pipeline
from loopd.statemachine.plans.model import Scope
from loopd.statemachine.states import ADDRESS, PLAN_REVIEW
from loopd.storage.database import Database
from loopd.storage.journal import user


def launch(draft: RunDraft, *, quiet: bool, as_json: bool, no_wait: bool) -> NoReturn:
    err = as_json or draft.event.pipeline.product == "review"  # stdout is for the result
    progress = RunProgress(quiet=quiet, err=err)
    pause_on_signals([progress])
    journal = draft.create(Database(draft.home))
    created = journal.run.created
    _print_start(draft, created, quiet=quiet, err=err)
    try:
        foreground.start(journal, progress, wait=not no_wait)
    finally:
        progress.close()
    final_output.finish(draft.home, [created.id], as_json=as_json)


def detach(draft: RunDraft, *, quiet: bool, as_json: bool, no_wait: bool) -> NoReturn:
    created = detached.start(draft, wait=not no_wait)
    _print_start(draft, created, quiet=quiet, err=as_json)
    final_output.finish_detached(draft.home, [created.id], as_json=as_json, single=True)


def enqueue(draft: RunDraft, *, quiet: bool, as_json: bool) -> NoReturn:
    with Database(draft.home).writing() as connection:
        created = draft.enqueue(connection, user()).created
    _print_start(draft, created, quiet=quiet, err=as_json)
    final_output.finish_queued(draft.home, [created.id], as_json=as_json, single=True)


def _print_start(draft: RunDraft, created: RunCreated, *, quiet: bool, err: bool) -> None:
    screen.echo(screen.styled(f"run {created.id} {screen.safe(created.name)}", bold=True), err=err)
    if not quiet:
        screen.echo(_header(draft, created), err=err)
    for warning in draft.warnings:
        screen.warn(warning)


def show_dry_run(draft: RunDraft, as_json: bool) -> NoReturn:
    for warning in draft.warnings:
        screen.warn(warning)
    event, prompts = draft.event, draft.prompts()
    screen.echo(f"A dry run: nothing is created.\n{_header(draft, event)}", err=as_json)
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


def _header(draft: RunDraft, created: RunCreated) -> str:
    pipeline, config = created.pipeline, draft.inputs.config
    project_gates = [phase for phase in pipeline.phases if phase.kind == "gate" and not phase.bare]
    gates = [command for phase in project_gates for command in config.gate_commands(phase.name)]
    setup = config.setup if pipeline.has_branch else []
    scopes = [f"{scope.label}. {one_line(scope.title, 80)}" for scope in _scopes(created)]
    skipped = created.inherited.finished if created.inherited and created.adoption else ()
    fields = [
        ("repo", created.repo),
        _subject(created),
        ("members", listing(member_names(created), 50)),
        ("phases", " ".join(each for each in _usual_phases(pipeline) if each not in skipped)),
        ("linked", listing(list(draft.inputs.linked_files), MAX_FILES)),
        ("left out", listing(draft.inputs.left_out_files)),
        ("scopes", "\n".join(scopes)),
        *(("engine", line) for line in _engine_lines(draft, pipeline)),
        *(
            ("engine", f"{_describe_engine(draft, phase)} ({phase.name}, if needed)")
            for phase in standby_phases(pipeline)
        ),
        ("sandbox", _sandbox(config.sandbox)),
        ("workdir", config.workdir if setup or gates else None),
        ("setup", "\n".join(map(shown, setup))),
        ("gate", "\n".join(map(shown, gates))),
        ("unchecked", missing_checks(pipeline.unchecked)),
        ("chosen", "\n".join(draft.notes)),
    ]
    return draft.secrets.mask(screen.fields(fields))


def _engine_lines(draft: RunDraft, pipeline: Pipeline) -> list[str]:
    """Return a line for each engine selection, with its phases if there are several."""
    phases_by_engine = defaultdict(list)
    for phase in agent_phases(pipeline):
        if phase.name in _usual_phases(pipeline):
            phases_by_engine[_describe_engine(draft, phase)].append(phase.name)
    if len(phases_by_engine) == 1:
        return list(phases_by_engine)
    return [f"{engine} ({', '.join(phases)})" for engine, phases in phases_by_engine.items()]


def _describe_engine(draft: RunDraft, phase: Phase) -> str:
    config = draft.inputs.config
    selection = engine_choice.first_choice(config, phase, here=False)
    payer = selection.engine.payer()
    parts = [selection.name, selection.model]
    if selection.effort:
        parts.append(f"{selection.effort} effort")
    if payer:
        parts.append(f"paid by {payer}")
    if selection.sandboxed and config.sandbox.kind == "none":
        parts.append("confined by Landlock")
    for fallback in config.choice(phase.name, selection.role).fallback:
        parts.append(f"or else {fallback.name}")
    return ", ".join(filter(None, parts))


def _sandbox(config: SandboxConfig) -> str | None:
    if config.kind == "none":
        return None
    kind = f"a container of {config.image}" if config.kind == "container" else config.kind
    hosts = ["any host"] if "all" in config.network else config.network
    allowed = [*hosts, *(f"the port {port}" for port in config.ports)]
    return f"{kind}, with {listing(allowed, 20) if allowed else 'no network but the engines'}"


def _subject(created: RunCreated) -> tuple[str, str]:
    """Return the labelled line that says which code the run works on."""
    start = f"{created.base_branch} at {created.base[:10]}"
    if created.adoption:
        adoption = created.adoption
        change = f"{adoption.pr_url or adoption.branch} at {adoption.head[:10]}"
        return "branch", f"{created.branch}, from {change}, which is based on {start}"
    if created.queue_entry:
        parents = " and ".join(f"run {id}" for id in created.queue_entry.parents)
        source = parents or created.base_branch
        start = f"{source} as it is when this run starts"
    elif created.pipeline.is_integration:
        start = created.base_branch
    if created.pipeline.has_branch:
        return "branch", f"{created.branch}, from {start}"
    if created.pipeline.product == "review" and created.inherited:
        return "commits", f"from {start} to {created.inherited.head[:10]}"
    return "code", start


def _usual_phases(pipeline: Pipeline) -> list[str]:
    """Return the phases, except those that run only for a requested repair or a proposed split."""
    rare = set()
    if not pipeline.repairs:
        rare.add(ADDRESS)
    if not pipeline.names("plan"):
        rare.add(PLAN_REVIEW)
    if pipeline.clean_check_name and not pipeline.is_integration:
        rare.add(pipeline.clean_check_name)  # no config lists it, and nearly every run has it
    return [phase.name for phase in pipeline.working_phases if phase.name not in rare]


def member_names(created: RunCreated) -> list[str]:
    integration = created.inherited.integration if created.inherited else None
    return [member.name for member in integration.members] if integration else []


def _scopes(created: RunCreated) -> tuple[Scope, ...]:
    active_plan = created.inherited and created.inherited.active_plan
    return active_plan.plan.scopes if active_plan else ()
