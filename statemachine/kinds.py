"""The fixed sets of words that runs are described with. It loads no library, for `status`."""

from typing import Literal

Product = Literal["branch", "plan", "review", "integration"]
# The runs that have a branch and a workspace.
BRANCH_PRODUCTS: tuple[Product, ...] = ("branch", "integration")

PhaseKind = Literal[
    "prepare", "plan", "plan_review", "agent", "gate", "review", "address", "next_scope",
    "clean_check", "git", "opinion", "deliver", "merge", "bisect", "consult", "prove_tests",
]  # fmt: skip
CODER_KINDS: tuple[PhaseKind, ...] = ("agent", "address")
# Their rejections send the work back. An `opinion` is a verdict that is only reported.
JUDGE_KINDS: tuple[PhaseKind, ...] = ("plan_review", "review")
REVIEWER_KINDS: tuple[PhaseKind, ...] = (*JUDGE_KINDS, "opinion")
READER_KINDS: tuple[PhaseKind, ...] = ("plan", "consult", *REVIEWER_KINDS)

MemberStatus = Literal["pending", "merged", "repaired", "left_out"]

IssueState = Literal["open", "closed", "gone"]
PullState = Literal["open", "closed", "merged"]
CheckState = Literal["pending", "passed", "failed"]
ChecksState = Literal["none", CheckState]
ReviewState = Literal["none", "approved", "changes_requested"]

DiffSide = Literal["old", "new"]

FindingStatus = Literal["open", "fixed", "rebutted", "waived"]

# Why a run is blocked, waiting or still queued. These are released, so they are only added to.
StopReason = Literal[
    "batch_budget",
    "budget",
    "dependency",
    "engine_failed",
    "fault",
    "follow_up_limit",
    "gate_failed",
    "git_failed",
    "login",
    "needs_input",
    "no_change",
    "no_worker",
    "nothing_merged",
    "outage",
    "plan_invalid",
    "protected_path",
    "publish_failed",
    "resource_limit",
    "reviewer_wrote",
    "round_limit",
    "sandbox_failed",
    "scope_limit",
    "setup_failed",
    "stuck",
    "unsafe_commit",
    "usage_limit",
    "verdict_malformed",
    "window_closed",
    "write_failed",
]
# The blocks that `engines.escalation` tries to avert.
ESCALATED_REASONS: tuple[StopReason, ...] = ("gate_failed", "round_limit", "stuck")
# Follows the place of a finding whose file loopd has not found.
NO_SUCH_FILE = "(no such file in the code or the diff)"
