"""Says what an event adds to a run's cost."""

from loopd.common.cost import Cost
from loopd.statemachine import events
from loopd.statemachine.run import Run

# After these, nobody will read what an open step has spent.
ABANDONS_STEP = (events.HostChanged, events.RunCancelled)


def charge(run: Run, event: events.Event) -> Cost:
    """Return the cost of the agents' calls that this event ends, if it ends any."""
    if isinstance(event, ABANDONS_STEP):
        return Cost.sum(Cost.of_call(None) for step in run.open_steps if step.engine)
    if not isinstance(event, events.StepEnded):
        return Cost()
    side = run.side_step(event.step)
    step = side.start if side else run.step
    return Cost.of_call(event.usage.cost_usd) if step and step.engine else Cost()


def with_unpriced_calls(run: Run, event: events.Event) -> Run:
    """Count a call that this event ends without a price."""
    added = charge(run, event).unpriced_calls
    return run.replace(unpriced_calls=run.unpriced_calls + added) if added else run
