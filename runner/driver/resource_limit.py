"""Explains to the user why the supervisor has ended a step that took too much."""

import os
from pathlib import Path

from loopd.common.text import file_size
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.event_parts import Stop
from loopd.workspace.steps import LimitBreach


def stop(context: Context, breach: LimitBreach) -> Stop:
    """Return the stop that names the figure, the limit and the next step."""
    advice = {
        "disk": "Delete what is not needed and resume, or raise the limit and resume with --config",
        "room": "Delete what is not needed, or make room on that disk, and resume",
        "inodes": "Delete what is not needed, and resume",
    }.get(breach.resource, "Raise the limit and resume with --config, or make the step use less")
    lines = [figures(context.run.state, breach), _where(context, breach.largest), f"{advice}."]
    return Stop(reason="resource_limit", detail="\n".join(filter(None, lines)))


def figures(phase: str, breach: LimitBreach) -> str:
    """Return a sentence with what the step has reached, and the limit."""
    step, left = f"the {phase} step", breach.limit - breach.reached
    reached, limit = file_size(breach.reached), file_size(breach.limit)
    what = {
        "memory": f"{step} reached {reached} of memory, and `limits.memory` is {limit}",
        "processes": f"{step} reached {breach.reached:,} processes and threads, and "
        f"`limits.processes` is {breach.limit:,}",
        "disk": f"in {step}, the run's files reached {reached} on disk, and "
        f"`limits.disk` is {limit}",
        "room": f"{step} was about to fill the disk at {breach.disk}: it had added {reached}, and "
        f"{file_size(left)} remained",
        "inodes": f"{step} was about to fill the disk at {breach.disk}: it had added "
        f"{breach.reached:,} files, and {left:,} inodes remained",
    }[breach.resource]
    return f"{what}."


def _where(context: Context, largest: str) -> str:
    """Say where most of the room has gone. loopd may have set that file aside since."""
    if not largest:
        return ""
    if largest.startswith("/proc/"):
        return "Most of it was in a temporary file, which is gone."
    path, workspace = Path(largest), context.workspace.path.resolve()
    if path.is_relative_to(workspace) and not os.path.lexists(path):
        path = context.aside / path.relative_to(workspace)
    [name] = printable([str(path)])
    if path.is_relative_to(context.fresh_checkout.resolve()):
        return f"The largest part was {name}, in a fresh checkout that loopd removes."
    return f"The largest part is {name}."
