"""Checks what the user changes when they resume or fork a run, and turns it into an event."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.common.text import listing, nearest
from loopd.config import base_copy, defaults, engine_flags, loader
from loopd.config.base_copy import ConfigFolder
from loopd.config.loader import Flags
from loopd.config.pipelines import wants_planner, without_planner
from loopd.config.schema import Config
from loopd.config.snapshot import Inputs
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.git import publish_checks, rebase
from loopd.runner.operations import change_request, create, preflight
from loopd.runner.operations.change_request import DraftComment
from loopd.statemachine import findings
from loopd.statemachine.events import RunResumed
from loopd.statemachine.events.forge import ChangesRequested
from loopd.statemachine.kinds import BRANCH_PRODUCTS
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.statemachine.states import DONE, PLAN, PLAN_REVIEW, PREPARE
from loopd.storage.journal import user

logger = get_logger(__name__)

# The keys of [sandbox] that can change a gate's result, also on the base.
_ACCESS = ("network", "ports", "env", "read", "write")


@dataclass(frozen=True)
class Overrides:
    """The options of `resume` and `fork` that change the run."""

    message: str | None = None
    from_phase: str | None = None
    allow: tuple[str, ...] = ()
    config: Path | None = None
    flags: Flags = field(default_factory=Flags)
    interactive: bool | None = None
    waive: tuple[str, ...] = ()
    onto: str | None = None
    update: bool = False
    comments: tuple[DraftComment, ...] = ()
    keeps_batch_budget: bool = False
    """Whether a run that is queued stays bound by a budget that its batch has spent."""
    warn: Callable[[str], None] = logger.warning
    """Is told of each flag that does not do what the user would expect."""

    @property
    def reopens(self) -> bool:
        """Whether these changes give a run that is done more to do."""
        return bool(self.message or self.from_phase or self.config or self.onto or self.comments)


def resume_event(
    context: Context, changes: Overrides, *, here: bool = True
) -> tuple[RunResumed, Inputs | None]:
    """Return the event, and the new inputs if they change, for the caller to `freeze`.

    If `here` is false, another host may continue the run, so this host's tools are not checked.
    """
    if changes.message is not None and not changes.message.strip():
        raise InputError("the message is empty. Give some guidance, or leave --message out.")
    reopens_a_change = context.run.state == DONE and context.run.pipeline.has_branch
    event = RunResumed(
        message=storable(changes.message) if changes.message else None,
        for_coder=reopens_a_change and bool(changes.message) and not changes.from_phase,
        from_phase=changes.from_phase,
        allow=tuple(storable(path).removeprefix("./") for path in changes.allow),
        waive=_finding_ids(context.run, changes.waive),
        by=user() if changes.allow or changes.waive else "",
        onto=changes.onto,
        update=changes.update,
        interactive=changes.interactive,
    )
    if changes.comments:
        event = _with_comments(context, event, changes.comments)
    if changes.update and changes.onto is not None:
        raise InputError("--update stays on the run's branch, and --onto leaves it. Give only one.")
    if changes.update:
        rebase.require_commits(context)
    if changes.onto is not None:
        has_message = bool(
            changes.message or changes.comments or context.run.progress.unheard_messages
        )
        rebase.check(context, changes.onto, more_to_do=has_message)
    inputs = None
    if changes.config or changes.flags.given():
        adoption = context.run.created.adoption if here or changes.config else None
        with base_copy.folder_for(context.repository, adoption) as source:
            inputs, event = _reconfigured(context, changes, event, source, here)
    if event.message and context.secrets.mask(event.message) != event.message:
        secrets = context.secrets.find(event.message.encode())
        inputs = (inputs or context.inputs).with_message(event.message, secrets)
    if changes.from_phase:
        _check_start_phase(
            context.run.replace(pipeline=event.pipeline or context.run.pipeline), changes.from_phase
        )
    return event, inputs


def _with_comments(
    context: Context, event: RunResumed, drafts: tuple[DraftComment, ...]
) -> ChangesRequested:
    """Return the event as a request for changes. Its comments also answer an open question."""
    run = context.run
    if run.stop.reason == "needs_input" and not (run.is_answered or event.message):
        event = event.replace(message="See the newest comments on the change.")
    return ChangesRequested(**dict(event), feedback=change_request.to_feedback(context, drafts))


def _finding_ids(run: Run, given: tuple[str, ...]) -> tuple[str, ...]:
    """Return the ids that `--waive` names, and raise if one of them cannot be waived."""
    known = findings.waivable(run.progress) if run.pipeline.product != "review" else {}
    words = (word for item in given for word in item.upper().replace(",", " ").split() or [item])
    ids = tuple(dict.fromkeys(f"F{word}" if word.isdigit() else word for word in words))
    unknown = [id for id in ids if id not in known]
    if unknown:
        others = f"Those that can are {listing(list(known), 20)}." if known else "None is open."
        raise InputError(f"run {run.id} has no finding {unknown[0]!r} that can be waived. {others}")
    return ids


def _check_start_phase(run: Run, phase: str) -> None:
    known = [PREPARE, *run.pipeline.names()]
    if phase not in known:
        raise InputError(
            f"this run has no phase {phase!r}.{nearest(phase, known)} "
            f"Its phases are: {', '.join(known)}."
        )
    unplanned = PLAN in known and run.progress.active_plan is None
    if unplanned and phase not in (PREPARE, PLAN, PLAN_REVIEW):
        raise InputError(
            f"this run has no accepted plan yet, so it cannot go to {phase}. To settle the plan "
            f"yourself, edit the file that `loopd status {run.id}` names, and resume."
        )


def freeze(context: Context, event: RunResumed, inputs: Inputs | None) -> RunResumed:
    """Save the new inputs in the run's folder, and return the event with their masked form."""
    if inputs is None:
        return event
    frozen_inputs, artifacts = inputs.freeze(
        context.run_folder, inputs.secrets(context.repository.root)
    )
    return event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts)


def freeze_for_other_host(context: Context, event: RunResumed, inputs: Inputs | None) -> RunResumed:
    """Return the event with the new inputs, for a run that belongs to another host.

    That host would never see a file that is written here, so the run keeps its old secrets file.
    """
    if inputs is None:
        return event
    old = context.run.frozen_inputs
    new = inputs.frozen_inputs(inputs.secrets(context.repository.root))
    if new.pinned and not old.pinned:
        raise InputError(
            "this change contains a secret, which the database never gets. Remove it, or resume "
            f"run {context.run.id} on {context.run.host}."
        )
    return event.replace(
        frozen_inputs=new.replace(secrets_file=old.secrets_file, pinned=old.pinned)
    )


def _reconfigured(
    context: Context, changes: Overrides, event: RunResumed, source: ConfigFolder, here: bool
) -> tuple[Inputs, RunResumed]:
    """Return the inputs and the event after a new config or new flags are applied."""
    root = context.repository.root
    old = context.config
    values = context.inputs.values
    flags = Flags(**context.inputs.flags)
    if changes.config:
        values = source.read(changes.config, flags)
    product = context.run.pipeline.product
    active_plan = context.run.progress.active_plan
    # Whether a run is planned was decided when it was created.
    values = loader.with_flags(values, changes.flags) | {"plan": wants_planner(old)}
    if context.run.created.adoption and not wants_planner(old):
        values = without_planner(values)
    if context.repository.url:
        values = loader.for_url(values)
    folder = loader.commands_folder(values, source.root)
    values, _ = defaults.with_detected(values, folder, product, scoped=bool(active_plan))
    inputs, pipeline = create.checked_inputs(
        replace(context.inputs, values=values, flags=changes.flags.over(flags).given()),
        source.root,
        product,
        plan=active_plan.plan if active_plan else None,
        keep_templates=not changes.config,
    )
    inputs = source.for_checkout(inputs)
    if changes.config:
        base_copy.check(context.repository, context.run.created.adoption, inputs, source)
    gates = {*pipeline.names("gate"), *context.run.pipeline.names("gate")}
    new = inputs.config
    if here:
        create.require_tools(new, pipeline)
        git_dir = context.run.created.git_dir
        preflight.check_servers(context.repository, git_dir, new, pipeline, source.root)
    if (
        here
        and product in BRANCH_PRODUCTS
        and (new.publish, new.remote) != (old.publish, old.remote)
    ):
        publish_checks.check(context.repository, new)
    _warn_of_ignored_flags(context.run, changes, new, pipeline)
    changed = _effective_flags(changes.flags, new, pipeline)
    if changes.config:
        changed["config"] = str(changes.config)
    moved = _place_of_commands(new) != _place_of_commands(old)
    has_new_access = any(getattr(new.sandbox, key) != getattr(old.sandbox, key) for key in _ACCESS)
    has_new_gate = any(new.gate_commands(gate) != old.gate_commands(gate) for gate in gates)
    return inputs, event.replace(
        changed=changed,
        config_file=loader.fingerprint(root, changes.config) if changes.config else None,
        pipeline=pipeline,
        new_gate=moved or has_new_access or has_new_gate,
        new_setup=moved or (new.setup, new.copy_) != (old.setup, old.copy_),
    )


def _place_of_commands(config: Config) -> tuple[str | None, ...]:
    return config.workdir, config.sandbox.kind, config.sandbox.image


def _warn_of_ignored_flags(
    run: Run, changes: Overrides, config: Config, pipeline: Pipeline
) -> None:
    """Warn of each engine flag that misses the whole run, or the phase in which it has stopped."""
    phase = pipeline.phase(run.phase or "")
    entries = engine_flags.checked(changes.flags.engine_entries(), list(config.phase))
    for flag in engine_flags.each(entries):
        warning = engine_flags.why_ignored(flag, config, pipeline)
        if pipeline.escalates and run.progress.escalation:
            warning = engine_flags.why_ignored_after_escalation(flag, config) or warning
        if phase and not warning and not engine_choice.is_escalated(config, run, phase):
            warning = engine_flags.why_ignored_in(flag, config, phase)
        if warning:
            changes.warn(warning)


def _effective_flags(flags: Flags, config: Config, pipeline: Pipeline) -> loader.Values:
    """Return the flags as the journal shows them, without the engine flags that change nothing."""
    arguments: dict[str, list[str]] = {}
    for flag in engine_flags.each(flags.engine_entries()):
        if not engine_flags.why_ignored(flag, config, pipeline):
            arguments.setdefault(flag.name, []).append(flag.argument)
    others = replace(flags, engine=None, model=None, effort=None, engines=None).given()
    return {name: ", ".join(values) for name, values in arguments.items()} | others
