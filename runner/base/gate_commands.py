"""The commands of a gate: the project's own, and then the plan's."""

from typing import NamedTuple

from loopd.config.schema import ShellCommand, shown
from loopd.runner.base import plan_text
from loopd.runner.base.context import Context
from loopd.statemachine.states import GATE


class GateCommand(NamedTuple):
    command: ShellCommand
    scope: str | None = None
    """The scope whose Verification it is."""


def of_gate(context: Context, gate: str) -> list[GateCommand]:
    phase, active_plan = context.run.pipeline.phase(gate), context.run.progress.active_plan
    own = [] if phase and phase.bare else context.config.gate_commands(gate)
    planned = plan_text.verification(context, active_plan) if active_plan and gate == GATE else {}
    added = (GateCommand(command, scope) for command, scope in planned.items())
    known = set(map(shown, own))
    return [
        *map(GateCommand, own),
        *(check for check in added if shown(check.command) not in known),
    ]


def all_commands(context: Context) -> list[str]:
    if not (gates := context.run.pipeline.names("gate")) and context.run.pipeline.product == "plan":
        return list(map(shown, context.config.gate or []))
    return [shown(check.command) for gate in gates for check in of_gate(context, gate)]
