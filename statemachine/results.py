"""What a step found. Gate results and reviews name the tree that they judged."""

from typing import Annotated, Literal

from pydantic import Field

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


class Work(Record):
    """Where the code stands after a coder or the user has touched it."""

    head: str
    tree: str
    draft: str | None = None
    """A commit off the branch that has what is still uncommitted in the worktree."""
    docs_only: bool = False
    """The change since the last known tree lies within `docs_paths`."""
    protected: tuple[MaskedPath, ...] = ()
    """Protected paths that a coder has changed."""


class Prepared(Record):
    kind: Literal["prepare"] = "prepare"
    leftovers: tuple[MaskedText, ...] = ()
    """What setup left in the worktree. It is never staged."""
    rewritten: tuple[MaskedText, ...] = ()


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
    refusal: MaskedText | None = None
    """Why git or a hook refused the commit."""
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

    @property
    def failure(self) -> str:
        if not self.receipts:
            return "the gate failed"
        last = self.receipts[-1]
        how = "timed out" if self.timed_out else f"failed with exit code {last.exit_code}"
        whose = f", the Verification of scope {self.scope}," if self.scope else ""
        return f"`{last.command}`{whose} {how}"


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


class Delivered(Record):
    kind: Literal["git"] = "git"
    tree: str | None
    """The tree on the branch, or None if the branch or the worktree is not as last journaled."""
    description: str = ""
    """The file with the pull request's text, the plan or the review."""
    backup: str | None = None
    """The copy of the file that a plan has replaced."""
    pushed: str | None = None
    """The commit that the remote's branch was seen to have."""
    pr_url: str | None = None


PhaseResult = Annotated[
    Prepared | Planned | Coded | Gated | Reviewed | Delivered, Field(discriminator="kind")
]
