"""Says what an event adds to a run's cost."""

from loopd.common.cost import Cost
from loopd.statemachine import events
from loopd.statemachine.run import Run

# After these, nobody will read what the step in flight has spent.
ABANDONS_STEP = (events.HostChanged, events.RunCancelled)


def charge(run: Run, event: events.Event) -> Cost:
    """Return the cost of the agent's call that this event ends, if it ends one."""
    if run.step is None or run.step.engine is None:
        return Cost()
    if isinstance(event, events.StepEnded):
        return Cost.of_call(event.usage.cost_usd)
    return Cost.of_call(None) if isinstance(event, ABANDONS_STEP) else Cost()


def with_unpriced_calls(run: Run, event: events.Event) -> Run:
    """Count a call that this event ends without a price."""
    added = charge(run, event).unpriced_calls
    return run.replace(unpriced_calls=run.unpriced_calls + added) if added else run
