"""The fold's part for steps that have started before their turn."""

from loopd.statemachine.events import Entry, StepStarted
from loopd.statemachine.run import Run, SideStep


def started(run: Run, event: StepStarted) -> Run:
    side = SideStep(start=event, guidance=len(run.progress.guidance))
    reviewers = {*run.progress.reviewers, *filter(None, [event.engine])}
    return run.replace(
        steps=event.step,
        side_steps=(*run.side_steps, side),
        side_tries=(*run.side_tries, event.phase),
        progress=run.progress.replace(reviewers=tuple(sorted(reviewers))),
    )


def collected(run: Run, ended: Run, side: SideStep) -> Run:
    """Return the run with what a side step has found and spent, and otherwise as it was.

    `ended` is the run as it would be if that had been the step in flight.
    """
    return run.replace(
        side_steps=tuple(each for each in run.side_steps if each != side),
        progress=ended.progress,
        refused_hosts=ended.refused_hosts,
        unneeded_hosts=ended.unneeded_hosts,
        usage=ended.usage,
        unpriced_calls=ended.unpriced_calls,
        seconds=ended.seconds,
    )


def after(run: Run, entry: Entry) -> Run:
    """Note when a side step began, or put one in flight if the run is now in its phase."""
    if isinstance(entry.event, StepStarted) and entry.event.is_side:
        *earlier, newest = run.side_steps
        return run.replace(side_steps=(*earlier, newest.replace(started_at=entry.at)))
    if run.step is None and any(each.start.phase == run.state for each in run.side_steps):
        return run.as_if_in(run.state)
    if run.side_tries and not run.open_steps and run.kind != "review":
        return run.replace(side_tries=())
    return run
