"""What a step found. Gate results and reviews name the tree that they judged."""

from typing import Annotated, Literal

from pydantic import Field

from loopd.statemachine.records import Prose, Record
from loopd.statemachine.verdict import Verdict


class Usage(Record):
    """None means unknown, never zero. Each token is in one of the four kinds, and in `tokens`."""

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
        return self.but(
            **{name: round((mine[name] or 0) + (theirs[name] or 0), 8) for name in known}
        )

    def since(self, earlier: "Usage") -> "Usage":
        """The new part of a running total. A total that has fallen was started afresh."""
        before = dict(earlier)
        known = {name: value for name, value in self if value is not None}
        if any(value < (before[name] or 0) for name, value in known.items()):
            return self
        return self.but(
            **{name: round(value - (before[name] or 0), 8) for name, value in known.items()}
        )


class Conversation(Record):
    """An engine's own conversation, which a later step of the same phase can continue."""

    engine: str
    id: str
    billed: Usage = Usage()
    """Counted already. Some engines report totals for the whole conversation."""


class Work(Record):
    """Where the code stands after a coder or the user has touched it."""

    head: str
    tree: str
    draft: str | None = None
    """A commit off the branch that holds what is still uncommitted in the worktree."""
    docs_only: bool = False
    """The change since the last known tree lies within `docs_paths`."""
    protected: tuple[Prose, ...] = ()
    """Protected paths that a coder has changed."""


class Prepared(Record):
    kind: Literal["prepare"] = "prepare"
    leftovers: tuple[Prose, ...] = ()
    """What setup left in the worktree. It is never staged."""
    rewritten: tuple[Prose, ...] = ()


class Coded(Record):
    kind: Literal["code"] = "code"
    summary: Prose = ""
    response: Prose = ""
    """The coder's answer to the findings."""
    refusal: Prose | None = None
    """Why git or a hook refused the commit."""


class Receipt(Record):
    command: Prose
    exit_code: int
    seconds: float


class Gated(Record):
    kind: Literal["gate"] = "gate"
    tree: str
    passed: bool
    receipts: tuple[Receipt, ...] = ()
    timed_out: bool = False
    tail: Prose = ""
    log: str = ""
    rewritten: tuple[Prose, ...] = ()
    """Tracked files that the gate changed. They were set aside and restored."""

    @property
    def failure(self) -> str:
        if not self.receipts:
            return "the gate failed"
        last = self.receipts[-1]
        how = "timed out" if self.timed_out else f"failed with exit code {last.exit_code}"
        return f"`{last.command}` {how}"


class Reviewed(Record):
    kind: Literal["review"] = "review"
    tree: str
    head: str
    verdict: Verdict
    reviewer: str = ""
    weakened: tuple[Prose, ...] = ()
    """Tests that the change deletes or skips."""
    uncommitted: tuple[Prose, ...] = ()
    """Ignored paths that the gate could see, and that setup did not make."""


class Delivered(Record):
    kind: Literal["git"] = "git"
    tree: str | None
    """The tree on the branch, or None if the branch or the worktree is not as last journaled."""
    description: str = ""


Result = Annotated[Prepared | Coded | Gated | Reviewed | Delivered, Field(discriminator="kind")]


class Round(Record):
    """One valid verdict, and the coder's answer to it."""

    phase: str
    number: int
    review: Reviewed
    answer: Prose | None = None

    @property
    def is_open(self) -> bool:
        return not self.review.verdict.approved and self.answer is None


class Progress(Record):
    """The work and the evidence so far. A fork inherits exactly this."""

    head: str
    tree: str
    draft: str | None = None
    pinned: str | None = None
    """A coder's phase that has begun, or was asked for, and has not completed."""
    finished: tuple[str, ...] = ()
    """Coders' phases that are not to be repeated."""
    summaries: dict[str, Prose] = {}
    refusal: Prose | None = None
    gates: dict[str, Gated] = {}
    baselines: dict[str, bool | None] = {}
    """Whether each gate passes on the base commit. Known once it has been red."""
    rounds: tuple[Round, ...] = ()
    judged: dict[str, str] = {}
    """For each review phase, the tree that its latest verdict stands for."""
    coders: tuple[str, ...] = ()
    reviewers: tuple[str, ...] = ()
    """The engines that have been started in each role."""
    protected: tuple[Prose, ...] = ()
    allowed: tuple[str, ...] = ()
    guidance: tuple[Prose, ...] = ()
    heard: int = 0
    """How much of the guidance an agent has acted on."""

    @property
    def round(self) -> int:
        return max((round.number for round in self.rounds), default=0)

    @property
    def violations(self) -> list[str]:
        return [path for path in self.protected if path not in self.allowed]

    def latest(self, phase: str) -> Round | None:
        return next((round for round in reversed(self.rounds) if round.phase == phase), None)

    def gate(self, phase: str) -> Gated | None:
        """This gate's result, if it is of the current tree."""
        result = self.gates.get(phase)
        return result if result and result.tree == self.tree else None

    def verdict(self, phase: str) -> Verdict | None:
        """This review's verdict, if it stands for the current tree."""
        latest = self.latest(phase)
        return latest.review.verdict if latest and self.judged.get(phase) == self.tree else None

    def is_green(self, phase: str) -> bool:
        return (result := self.gate(phase)) is not None and result.passed

    def is_red(self, phase: str) -> bool:
        return (result := self.gate(phase)) is not None and not result.passed

    def is_approved(self, phase: str) -> bool:
        return (verdict := self.verdict(phase)) is not None and verdict.approved

    def is_rejected(self, phase: str) -> bool:
        return (verdict := self.verdict(phase)) is not None and not verdict.approved
