"""What detection finds: a project's tasks, the checks in them, and the commands to propose."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["setup", "build", "test", "lint", "format", "types"]
# In the order in which they run.
KINDS: tuple[Kind, ...] = ("setup", "build", "test", "lint", "format", "types")


class CheckKind(NamedTuple):
    """What a command checks. Two commands with the same check are duplicates."""

    kind: Kind
    tool: str | None = None
    """None if only a task's name says what it checks."""


@dataclass(frozen=True)
class DeclaredTask:
    """A named list of commands: a target, a recipe, a package script, a session or a hook."""

    runner: str
    """The program that runs it. `script` stands for any of Node's package managers."""
    name: str
    command: str
    """The command that runs it; empty if it cannot be run by itself."""
    source: str
    lines: list[str]
    needs: list[str] = field(default_factory=list)
    """The tasks of the same runner that run with it."""


@dataclass(frozen=True)
class Candidate:
    """A command that the project declares, and that may be a check."""

    command: str
    source: str
    variables: dict[str, str] = field(default_factory=dict)
    earlier: tuple[str, ...] = ()
    """The commands before it in its CI job, which may install what it needs."""
    obstacle: str | None = None
    """Why it cannot run outside CI."""


@dataclass(frozen=True)
class ProposedCommand:
    kind: Kind
    command: str
    source: str

    @property
    def key(self) -> str:
        """The key of `loopd.toml` under which it goes."""
        return "setup" if self.kind == "setup" else "gate"

    @property
    def explanation(self) -> str:
        return f"from {self.source}" if self.kind == "setup" else f"{self.kind}, from {self.source}"


@dataclass(frozen=True)
class Skipped:
    """A check that the project declares, and that is unfit for a gate."""

    command: str
    source: str
    reason: str

    @property
    def explanation(self) -> str:
        return f"`{self.command}` from {self.source}: {self.reason}"


@dataclass(frozen=True)
class Guess:
    proposals: list[ProposedCommand] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def under(self, key: str) -> list[ProposedCommand]:
        """Return the proposals for a key of `loopd.toml`."""
        return [each for each in self.proposals if each.key == key]

    @property
    def setup(self) -> list[str]:
        return [each.command for each in self.under("setup")]

    @property
    def gate(self) -> list[str]:
        return [each.command for each in self.under("gate")]

    @property
    def has_tests(self) -> bool:
        return any(each.kind == "test" for each in self.proposals)
