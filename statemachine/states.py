"""The states that every run has. The others are the phases of its pipeline."""

from typing import Final, Literal

# What a user sees. A run in a phase is `running`, or `interrupted` if its owner has died.
RunStatus = Literal[
    "queued", "running", "interrupted", "waiting", "paused", "blocked", "done", "cancelled"
]

QUEUED: Final = "queued"
RUNNING: Final = "running"
INTERRUPTED: Final = "interrupted"
WAITING: Final = "waiting"
PAUSED: Final = "paused"
BLOCKED: Final = "blocked"
DONE: Final = "done"
CANCELLED: Final = "cancelled"

SUSPENDED: tuple[RunStatus, ...] = (WAITING, PAUSED, BLOCKED)
ENDED: tuple[RunStatus, ...] = (DONE, CANCELLED)
STOPPED: tuple[RunStatus, ...] = SUSPENDED + ENDED
STATUSES: tuple[RunStatus, ...] = (QUEUED, RUNNING, INTERRUPTED, *STOPPED)

PREPARE: Final = "prepare"
PLAN: Final = "plan"
PLAN_REVIEW: Final = "plan_review"
IMPLEMENT: Final = "implement"
GATE: Final = "gate"
ADDRESS: Final = "address"
DOCS: Final = "docs"
CONSULTANT: Final = "consultant"
NEXT_SCOPE: Final = "next_scope"
MERGE: Final = "merge"
BISECT: Final = "bisect"
CLEAN_CHECK: Final = "clean_check"
PROVE_TESTS: Final = "prove_tests"
GIT: Final = "git"
REVIEW_DRAFT: Final = "review_draft"
REVIEW_JUDGE: Final = "review_judge"
DELIVER: Final = "deliver"
