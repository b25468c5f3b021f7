"""What a step found. Gate results and reviews name the tree that they judged."""

from typing import Annotated, Literal, Self

from pydantic import Field

from loopd.statemachine.change_summary import ChangeSummary
from loopd.statemachine.masked_paths import MaskedPath
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.records import MaskedText, Record
from loopd.statemachine.verdict import Verdict


class Usage(Record):
    """Tokens and cost. None means unknown, never zero.

    Each token is counted in one of the four kinds, and in `tokens`.
    """

    tokens: int | None = None
    cost_usd: float | None = None
    input: int | None = None
    """Input that was neither read from a cache nor written to one."""
    cached: int | None = None
    cache_write: int | None = None
    output: int | None = None

    @classmethod
    def of(
        cls, *, input: int = 0, cached: int = 0, cache_write: int = 0, output: int = 0
    ) -> "Usage":
        total = input + cached + cache_write + output
        return cls(tokens=total, input=input, cached=cached, cache_write=cache_write, output=output)

    def __add__(self, other: "Usage") -> "Usage":
        mine, theirs = dict(self), dict(other)
        known = [name for name in mine if (mine[name], theirs[name]) != (None, None)]
        return self.replace(
            **{name: round((mine[name] or 0) + (theirs[name] or 0), 8) for name in known}
        )

    def since(self, earlier: "Usage") -> "Usage":
        """Return the new part of a running total. A total that has fallen was started anew."""
        before = dict(earlier)
        known = {name: value for name, value in self if value is not None}
        if any(value < (before[name] or 0) for name, value in known.items()):
            return self
        return self.replace(
            **{name: round(value - (before[name] or 0), 8) for name, value in known.items()}
        )


class Conversation(Record):
    """An engine's own conversation, which a later step of the same phase can continue."""

    engine: str
    id: str
    billed: Usage = Usage()
    """The usage that is counted already. Some engines report totals for a conversation."""


class Withheld(Record):
    """Why the work in the workspace stays out of the user's repository."""

    phase: str
    """The phase that did the work."""
    problem: MaskedText
    paths: tuple[MaskedPath, ...] = ()
    """The unsafe files. With none, it is the history that is wrong."""
    secret_blobs: tuple[str, ...] = ()
    """The ids of the versions that have a secret."""


class Work(Record):
    """Where the code stands after a coder or the user has touched it."""

    head: str
    tree: str
    draft: str | None = None
    """A commit off the branch that has what is still uncommitted in the workspace."""
    docs_only: bool = False
    """The change since the last known tree lies within `docs_paths`."""
    protected: tuple[MaskedPath, ...] = ()
    """Protected paths that a coder has changed."""
    withheld: Withheld | None = None
    """With this, the workspace has newer work, and the other fields are as they were before."""
    left_out: tuple[MaskedText, ...] = ()
    """Files that loopd has taken out of the new commits."""
    lost: bool = False
    """It comes from a step that was lost, so its files may be incomplete."""
    blank: tuple[MaskedText, ...] = ()
    """New files of that step that have no content, and that git has no version of."""
    change: ChangeSummary | None = None


class Proposal(Record):
    """A plan as an agent wrote it: either parsed, or with its format errors as findings."""

    text: MaskedText
    digest: str = ""
    """The digest of the text as it was saved for the user, to notice an edit."""
    plan: Plan | None = None
    errors: Verdict | None = None


class Planned(Record):
    kind: Literal["plan"] = "plan"
    proposal: Proposal
    response: MaskedText = ""


class Coded(Record):
    kind: Literal["code"] = "code"
    summary: MaskedText = ""
    response: MaskedText = ""
    """The coder's answer to the findings."""
    replies: MaskedText = ""
    """Its answers to the comments on the pull request."""
    refusal: MaskedText | None = None
    """Why git or a hook refused the commit."""
    account: MaskedText = ""
    """A new account of the whole change, in place of the earlier summaries."""
    is_rework: bool = False
    """The change has taken another course, so earlier approvals no longer describe it."""
    repairs: tuple[MaskedText, ...] = ()
    """What the coder says it has repaired beyond the task."""
    repaired_files: tuple[MaskedText, ...] = ()
    """The files that it changed while a gate was red that is red on the base commit too."""
    split: Proposal | None = None


class Receipt(Record):
    """One command of a gate, and how it ended."""

    command: MaskedText
    exit_code: int
    seconds: float


class Gated(Record):
    kind: Literal["gate"] = "gate"
    tree: str
    passed: bool
    receipts: tuple[Receipt, ...] = ()
    timed_out: bool = False
    scope: str | None = None
    """The scope whose Verification failed, if the project's own commands passed."""
    tail: MaskedText = ""
    log: str = ""
    rewritten: tuple[MaskedText, ...] = ()
    """Tracked files that the gate changed. They were set aside and restored."""
    made: tuple[MaskedText, ...] = ()
    """New files that the gate has left. Git ignores them from then on."""
    flaky: bool = False
    """It was red on the same tree just before."""
    inputs: str = ""
    """For a clean check: a digest of the tree, the commands and the `copy` files."""
    reused: bool = False
    """For a clean check: an earlier one had the same inputs, so nothing was run."""
    differences: tuple[MaskedText, ...] = ()
    """For a red clean check: what the workspace has, and the fresh checkout lacks."""

    @property
    def is_clean_check(self) -> bool:
        return bool(self.inputs)

    @property
    def advice(self) -> str:
        if not self.timed_out:
            return ""
        return "If it watches files or waits for input, start it with CI=true. Or raise `timeout`."

    @property
    def failure(self) -> str:
        if not self.receipts:
            return "the gate failed"
        last = self.receipts[-1]
        how = "timed out" if self.timed_out else f"failed with exit code {last.exit_code}"
        whose = f", the Verification of scope {self.scope}," if self.scope else ""
        return f"`{last.command}`{whose} {how}"


ProofOutcome = Literal[
    "untried", "red", "proven", "green", "only_tests", "no_tests", "base_red", "unknown"
]
_PROVEN: dict[ProofOutcome, bool] = {"proven": True, "green": False, "only_tests": False}


class Proof(Record):
    """What the gates say of a change's tests when they run without the rest of the change."""

    kind: Literal["proof"] = "proof"
    tree: str
    base: str
    """The commit over which the test files are laid."""
    outcome: ProofOutcome = "untried"
    """`red` becomes `proven` or `base_red` once the base's own result is known."""
    files: tuple[MaskedText, ...] = ()
    """The first of the test files that the change adds or edits."""
    tests: str = ""
    """A digest of the change to the test files."""
    inputs: str = ""
    """A digest of the base, the commands and the `copy` files."""
    baselines: dict[str, bool] = {}
    """Whether each gate passes on the base alone, as far as that is known."""
    base_failures: dict[str, Gated] = {}
    """How a gate has failed there, if `prove_tests` itself has found that."""
    failure: MaskedText = ""
    """The command that was red with the test files, or why the outcome is `unknown`."""
    tail: MaskedText = ""
    reused: bool = False
    """The base and the test files were the same as before, so nothing was run."""

    @property
    def needs_step(self) -> bool:
        return self.outcome in ("untried", "red")

    @property
    def is_proven(self) -> bool | None:
        return _PROVEN.get(self.outcome)

    def unknown(self, why: str) -> Self:
        return self.replace(outcome="unknown", failure=why, tail="")


class TakenOut(Record):
    """New binary files that a gate has written, and is still to show that it makes."""

    commit: str
    """The commit that has them."""
    digests: tuple[str, ...]
    """Of the files as the gate left them."""


class Prepared(Record):
    kind: Literal["prepare"] = "prepare"
    leftovers: tuple[MaskedText, ...] = ()
    """What setup left in the workspace. It is never staged."""
    rewritten: tuple[MaskedText, ...] = ()
    slot: int | None = None
    """The `LOOPD_SLOT` that setup saw."""
    postponed: bool = False
    """Setup has not run, since an integration may never need it in the workspace."""
    failure: Gated | None = None
    """Setup has failed on a coder's change, and the coder is to repair that."""


class Reviewed(Record):
    kind: Literal["review"] = "review"
    tree: str
    head: str
    verdict: Verdict
    reviewer: str = ""
    weakened: tuple[MaskedText, ...] = ()
    """Tests that the change deletes or skips."""
    uncommitted: tuple[MaskedText, ...] = ()
    """Ignored paths that the gate could see, and that setup did not make."""
    untouched: tuple[str, ...] = ()
    """The ids of this reviewer's last findings whose file has not changed since."""


class Delivered(Record):
    kind: Literal["git"] = "git"
    tree: str | None
    """The tree on the branch, or None if the branch or the workspace is not as last journaled."""
    description: str = ""
    """The file with the pull request's text, the plan or the review."""
    backup: str | None = None
    """The copy of the file that a plan has replaced."""
    pushed: str | None = None
    """The commit that the remote's branch was seen to have."""
    pr_url: str | None = None
    binaries: tuple[MaskedText, ...] = ()
    """The binary files that the change adds."""
    comments: tuple[str, ...] = ()
    """The keys of loopd's own replies on the pull request."""
    change: ChangeSummary | None = None


PhaseResult = Annotated[
    Prepared | Planned | Coded | Gated | Proof | Reviewed | Delivered, Field(discriminator="kind")
]
