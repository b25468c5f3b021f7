"""What the user changes when they resume or fork a run, checked and turned into an event."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import listing, nearest
from loopd.config import defaults, loader
from loopd.config.loader import Flags
from loopd.config.pipelines import wants_planner
from loopd.config.snapshot import Inputs
from loopd.runner.base.context import Context
from loopd.runner.git import publish, rebase
from loopd.runner.operations import create
from loopd.statemachine import findings
from loopd.statemachine.events import RunResumed
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.statemachine.states import PLAN, PLAN_REVIEW, PREPARE
from loopd.storage.journal import user


@dataclass(frozen=True)
class Overrides:
    message: str | None = None
    from_phase: str | None = None
    allow: tuple[str, ...] = ()
    config: Path | None = None
    flags: Flags = field(default_factory=Flags)
    interactive: bool | None = None
    waive: tuple[str, ...] = ()
    onto: str | None = None

    @property
    def reopens(self) -> bool:
        return bool(self.message or self.from_phase or self.config or self.onto)


def resume_event(
    context: Context, changes: Overrides, *, here: bool = True
) -> tuple[RunResumed, Inputs | None]:
    """The event, and the new inputs if they change. The caller freezes those into the event.

    Without `here`, another host may be the one to go on, so this one's tools do not matter.
    """
    if changes.message is not None and not changes.message.strip():
        raise InputError("the message is empty. Give some guidance, or leave --message out.")
    event = RunResumed(
        message=changes.message and storable(changes.message),
        from_phase=changes.from_phase,
        allow=tuple(storable(path).removeprefix("./") for path in changes.allow),
        waive=_waived(context.run, changes.waive),
        by=user() if changes.allow or changes.waive else "",
        onto=changes.onto,
        interactive=changes.interactive,
    )
    if changes.onto is not None:
        rebase.check(context, changes.onto, more_to_do=bool(changes.message))
    inputs = None
    if changes.config or changes.flags.given():
        inputs, event = _reconfigured(context, changes, event, here)
    if event.message and context.secrets.mask(event.message) != event.message:
        inputs = replace(
            inputs or context.inputs, messages=(*context.inputs.messages, event.message)
        )
    if changes.from_phase:
        _check_start(
            context.run.replace(pipeline=event.pipeline or context.run.pipeline), changes.from_phase
        )
    return event, inputs


def _waived(run: Run, given: tuple[str, ...]) -> tuple[str, ...]:
    known = findings.waivable(run.progress) if run.pipeline.product != "review" else {}
    words = (word for item in given for word in item.upper().replace(",", " ").split() or [item])
    ids = tuple(dict.fromkeys(f"F{word}" if word.isdigit() else word for word in words))
    for id in (id for id in ids if id not in known):
        others = f"Those that can are {listing(list(known), 20)}." if known else "None is open."
        raise InputError(f"{id!r} is no finding of run {run.id} that can be waived. {others}")
    return ids


def _check_start(run: Run, phase: str) -> None:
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
    if inputs is None:
        return event
    frozen_inputs, artifacts = inputs.freeze(
        context.records, inputs.secrets(context.repository.root)
    )
    return event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts)


def freeze_for_other_host(context: Context, event: RunResumed, inputs: Inputs | None) -> RunResumed:
    """The run's host would never see a file that is written here, so its secrets stay put."""
    if inputs is None:
        return event
    old, new = (
        context.run.frozen_inputs,
        inputs.frozen_inputs(inputs.secrets(context.repository.root)),
    )
    if new.pinned and not old.pinned:
        raise InputError(
            "this change holds a secret, which the database never gets. Take it out, or resume "
            f"run {context.run.id} on {context.run.host}."
        )
    return event.replace(
        frozen_inputs=new.replace(secrets_file=old.secrets_file, pinned=old.pinned)
    )


def _reconfigured(
    context: Context, changes: Overrides, event: RunResumed, here: bool
) -> tuple[Inputs, RunResumed]:
    root, old, values = context.repository.root, context.config, context.inputs.values
    flags = context.inputs.flags
    if changes.config:
        values = loader.from_files(root, changes.config, flags.get("preset"))
        values = loader.with_flags(values, Flags(**flags))
    if changes.flags.engine not in (None, flags.get("engine")):
        flags = {name: value for name, value in flags.items() if name not in ("model", "effort")}
    # Whether a run is planned was settled at its start.
    product, active_plan = context.run.pipeline.product, context.run.progress.active_plan
    values = loader.with_flags(values, changes.flags) | {"plan": wants_planner(old)}
    values = loader.for_url(values) if context.repository.url else values
    values, _ = defaults.with_detected(values, root, product, scoped=bool(active_plan))
    inputs, pipeline = create.checked_inputs(
        replace(context.inputs, values=values, flags=flags | changes.flags.given()),
        root,
        product,
        plan=active_plan.plan if active_plan else None,
        keep_templates=not changes.config,
    )
    gates = {*pipeline.names("gate"), *context.run.pipeline.names("gate")}
    new = inputs.config
    if here:
        create.require_tools(new, pipeline)
    if here and product == "branch" and (new.publish, new.remote) != (old.publish, old.remote):
        publish.check(context.repository, new)
    return inputs, event.replace(
        changed=changes.flags.given() | ({"config": str(changes.config)} if changes.config else {}),
        config_file=loader.fingerprint(root, changes.config) if changes.config else None,
        pipeline=pipeline,
        new_gate=any(new.gate_commands(gate) != old.gate_commands(gate) for gate in gates),
        new_setup=(new.setup, new.copy_) != (old.setup, old.copy_),
    )
