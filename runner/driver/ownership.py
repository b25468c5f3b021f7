"""What a driver does when it becomes a run's owner, and when it is cut off from the run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loopd.common.errors import DatabaseUnavailable, OwnedError
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff
from loopd.runner.driver.control import Control
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import cleanup
from loopd.statemachine.events import HostChanged
from loopd.workspace import processes


def take_over(context: Context, control: Control, process: StepProcess) -> HostChanged | None:
    """Deal with what the previous owner has left. Return an event if that was on another host."""
    run = context.run
    # A dead owner's `git commit` may still be in a slow hook.
    processes.wait_for_git(context.workspace.mark, context.commit_timeout, control.should_stop_now)
    if context.is_elsewhere:
        return handoff.take_over(context)
    if not process.is_alive:
        cleanup.end_processes(context)
        created_just_now = run.seq == 1 and not run.queue_entry
        if not (created_just_now or run.open_steps or control.read_request()):
            handoff.fetch(context)
    return None


@contextmanager
def stopping_steps_if_cut_off(
    current_context: Callable[[], Context], observer: Observer
) -> Iterator[None]:
    """Stop the steps if the run is taken over, or if the user gives up during an outage."""
    try:
        yield
    except OwnedError:
        context = current_context()
        if context.home.shared:
            handoff.abandon(context)
        raise
    except DatabaseUnavailable:
        context = current_context()
        if observer.request:
            StepProcess(context.home, context.run.id).ask_to_stop()
        raise
