"""The event of handing a run to a stronger coder. Its docstring goes into the manual."""

from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Event


class RunEscalated(Event):
    """The run would block, so `engines.escalation` is its coder from now on, with fresh limits."""

    type = "run_escalated"
    stop: Stop
    """What the run would have blocked with."""
