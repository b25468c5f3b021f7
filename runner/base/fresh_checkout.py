"""Runs setup and gates in a checkout that has only a commit and the `copy` files."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from loopd.config.schema import argv
from loopd.runner.base.context import Context
from loopd.runner.base.gate_commands import GateCommand
from loopd.statemachine.states import PREPARE
from loopd.workspace import checkout, files
from loopd.workspace.checkout import local_files
from loopd.workspace.checkout.overlay import TreeChange
from loopd.workspace.steps import Job


class PhaseCommand(NamedTuple):
    phase: str
    command: GateCommand


def setup_commands(context: Context) -> list[PhaseCommand]:
    return [PhaseCommand(PREPARE, GateCommand(command)) for command in context.config.setup]


def project_gates(context: Context) -> list[str]:
    phases = context.run.pipeline.phases
    return [phase.name for phase in phases if phase.kind == "gate" and not phase.bare]


def project_commands(context: Context) -> list[PhaseCommand]:
    """Return setup and the project's gates. A plan's own commands would be red on the base."""
    gates = [
        PhaseCommand(gate, GateCommand(command))
        for gate in project_gates(context)
        for command in context.config.gate_commands(gate)
    ]
    return [*setup_commands(context), *gates]


def make(
    context: Context,
    commit: str,
    *,
    empty_submodules: Collection[str] = (),
    changes: Sequence[TreeChange] = (),
) -> None:
    folder, source = context.fresh_checkout, context.workspace.interruptible_source
    files.remove(folder)
    checkout.make(
        source,
        folder,
        commit,
        branch=context.branch.name,
        remote=context.config.remote,
        empty_submodules=empty_submodules,
        changes=changes,
    )
    git, base = checkout.git_in(source, folder), context.run.created.base
    local_files.copy_in(git, context.copied, context.repository.root, base)


def inputs(context: Context, code: str, commands: Sequence[PhaseCommand]) -> str:
    """Return a digest of all that a result depends on: code, commands, copies and sandbox."""
    copied = local_files.digest(context.copied, context.repository.root)
    parts = [code, commands, context.config.workdir, copied]
    if context.sandbox.is_on:
        parts.append(context.config.sandbox.model_dump_json())
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def job(context: Context, commands: Sequence[PhaseCommand]) -> Job:
    """Return the job in which each command sees its own phase, and each phase has its `timeout`."""
    phases = {each.phase for each in commands}
    return Job(
        [["env", f"LOOPD_PHASE={each.phase}", *argv(each.command.command)] for each in commands],
        cwd=str(context.fresh_checkout / (context.config.workdir or "")),
        timeout=context.config.timeout * len(phases),
        sandbox=context.sandbox.in_fresh_checkout(context.fresh_checkout),
    )
