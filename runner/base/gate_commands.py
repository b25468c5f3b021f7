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
    """Return the commands of one gate phase. A plan's command that the config has runs once."""
    phase = context.run.pipeline.phase(gate)
    configured = [] if phase and phase.bare else context.config.gate_commands(gate)
    commands = list(map(GateCommand, configured))
    active_plan = context.run.progress.active_plan
    if active_plan and gate == GATE:
        known = set(map(shown, configured))
        planned = plan_text.verification(context, active_plan)
        commands += [
            GateCommand(text, scope) for text, scope in planned.items() if text not in known
        ]
    return commands


def all_commands(context: Context) -> list[str]:
    """Return the commands of all gates, for a prompt. A run with none has the configured ones."""
    gates = context.run.pipeline.names("gate")
    if not gates and context.run.pipeline.product in ("plan", "branch"):
        return list(map(shown, context.config.gate or []))
    return [shown(each.command) for gate in gates for each in of_gate(context, gate)]
