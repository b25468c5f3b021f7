"""The fixed sets of words that runs are described with. It loads no library, for `status`."""

from typing import Literal

Product = Literal["branch", "plan", "review"]

FindingStatus = Literal["open", "fixed", "rebutted", "waived"]

# Why a run is blocked, waiting or still queued. These are released, so they are only added to.
StopReason = Literal[
    "batch_budget",
    "budget",
    "dependency",
    "engine_failed",
    "fault",
    "gate_failed",
    "git_failed",
    "login",
    "needs_input",
    "no_change",
    "no_worker",
    "plan_invalid",
    "protected_path",
    "publish_failed",
    "reviewer_wrote",
    "round_limit",
    "scope_limit",
    "setup_failed",
    "stuck",
    "usage_limit",
    "verdict_malformed",
    "window_closed",
    "write_failed",
]
