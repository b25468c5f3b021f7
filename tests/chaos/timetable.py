"""Draws the faults of a night from its seed."""

import random
from dataclasses import dataclass, field

# The last tasks begin after the last fault, so that there is work left to go on with.
SHARE_OF_TASKS = 0.7


@dataclass
class Fault:
    kind: str
    seconds: float
    delay: float
    """From the cue for a group's first fault, and from that fault's start for the others."""
    variant: str = ""
    began: float | None = None
    ended: float | None = None
    lost_runs: set[str] = field(default_factory=set)
    """The runs whose step was in flight at a kill of everything."""

    def __str__(self):
        return f"{self.kind} ({self.variant})" if self.variant else self.kind


@dataclass
class Group:
    """Faults that overlap. The first one strikes a night that is working normally."""

    faults: list[Fault]
    after_tasks: int
    """How many tasks must have begun before it."""

    @property
    def ended(self):
        return max(fault.ended for fault in self.faults)


def draw(options):
    """Return the groups in order. In each round, each kind is the first fault of one group."""
    rng = random.Random(options.seed)
    kinds = options.faults
    firsts = [kind for _ in range(options.rounds) for kind in rng.sample(kinds, len(kinds))]
    groups = []
    for number, kind in enumerate(firsts):
        # A server's fault begins in the very request that is its cue.
        delay = 0 if kind in ("model", "remote") else rng.uniform(0, options.think + 1)
        faults = [_fault(rng, options, kind, delay)]
        others = [other for other in kinds if other != kind]
        if others and rng.random() < options.overlap:
            delay = rng.uniform(0, faults[0].seconds)
            faults.append(_fault(rng, options, rng.choice(others), delay))
        groups.append(Group(faults, int(options.tasks * SHARE_OF_TASKS * number / len(firsts))))
    return groups


def _fault(rng, options, kind, delay):
    shortest, longest = options.seconds
    # A short night has a generous timeout, so that a busy machine cannot fail it.
    if kind == "freeze" and not options.short:
        shortest = max(shortest, options.timeout + 1)
    seconds = rng.uniform(shortest, max(shortest, longest))
    return Fault(kind, seconds, delay, rng.choice(["refused", "503"]) if kind == "remote" else "")
