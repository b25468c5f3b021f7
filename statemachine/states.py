"""The states that every run has. The others are the phases of its pipeline."""

QUEUED = "queued"
PREPARE = "prepare"
WAITING = "waiting"
PAUSED = "paused"
BLOCKED = "blocked"
DONE = "done"
CANCELLED = "cancelled"

SUSPENDED = (WAITING, PAUSED, BLOCKED)
ENDED = (DONE, CANCELLED)
STOPPED = SUSPENDED + ENDED

PLAN = "plan"
PLAN_REVIEW = "plan_review"
IMPLEMENT = "implement"
GATE = "gate"
ADDRESS = "address"
NEXT_SCOPE = "next_scope"
GIT = "git"

REVIEW_DRAFT = "review_draft"
REVIEW_JUDGE = "review_judge"
DELIVER = "deliver"

# A run in a working state shows as one of these, depending on whether its owner lives.
RUNNING = "running"
INTERRUPTED = "interrupted"
STATUSES = (QUEUED, RUNNING, INTERRUPTED, *STOPPED)
