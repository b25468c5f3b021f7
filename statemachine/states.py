"""The states that every run has. The others are the phases of its pipeline."""

QUEUED = "queued"
PREPARE = "prepare"
WAITING = "waiting"
PAUSED = "paused"
BLOCKED = "blocked"
DONE = "done"
CANCELLED = "cancelled"

RESTING = (WAITING, PAUSED, BLOCKED)
ENDED = (DONE, CANCELLED)
STOPPED = RESTING + ENDED

IMPLEMENT = "implement"
ADDRESS = "address"
GIT = "git"

# A run in a working state shows as one of these, depending on whether its owner lives.
RUNNING = "running"
INTERRUPTED = "interrupted"
STATUSES = (QUEUED, RUNNING, INTERRUPTED, *STOPPED)
