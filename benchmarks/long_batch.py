"""The processor time and peak memory of a batch of 1,000 instant tasks, beside one of 100."""

from growth import cost
from measuring import Measurement

from support.night import Night

SIZES = (100, 1000)


def instant_batch(project, tasks):
    """The cheapest whole run: one coder's step that adds a file, and the delivery."""
    night = Night(project)
    del project.env["LOOPD_CLOCK"]  # each reading of that clock reads a file
    project.agent_script.write_text('#!/bin/sh\necho work > "$LOOPD_RUN_ID.txt"\n')
    for number in range(tasks):
        night.task(f"task-{number}", priority=number % 3)
    return "batch", night.tasks, "-y"


def measure(folder):
    short, long = (cost(folder / str(size), instant_batch, size) for size in SIZES)
    for name, unit in (("processor time", "s"), ("peak memory", "MB")):
        yield Measurement(
            f"A batch of {SIZES[1]:,} instant tasks: {name}",
            f"{long[unit]:.0f} {unit}, against {short[unit]:.0f} {unit} for {SIZES[0]:,}",
            long[unit] / short[unit],
            12,
        )
