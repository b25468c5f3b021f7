"""What loopd asks of an engine, and what it gets back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from loopd.statemachine.results import Usage

Role = Literal["coder", "reviewer"]


class Adapter(BaseModel):
    """A table `[adapters.NAME]` in the config."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: str | None = None
    """The built-in engine that this one is a variant of."""
    executable: str | None = None
    """The built-in engine's program, if it is not on PATH under its usual name."""
    args: list[str] = []
    """Further arguments for the built-in engine as a coder."""
    env: dict[str, str] = {}
    """Further environment variables."""
    base_url: str | None = None
    """Where the built-in engine finds its model."""
    api_key_env: str | None = None
    """The variable that holds the API key to pay with, in place of a saved login."""
    command: list[str] | None = Field(None, min_length=1)
    """Any other CLI. Placeholders: `{prompt_file}` `{cwd}` `{model}` `{effort}`."""
    review_command: list[str] | None = Field(None, min_length=1)
    """The command as a reviewer, if it differs."""
    efforts: list[str] | None = None
    """The values that `effort` may have."""
    read: list[str] = []
    """Further paths that the command may read inside the jail."""
    write: list[str] = []
    """Further paths that the command may write inside the jail."""


@dataclass(frozen=True)
class Capability:
    """What an engine can do in a role."""

    write: bool
    shell: bool
    needs_jail: bool = False
    """The limits hold only inside loopd's jail, since the engine cannot enforce them itself."""


@dataclass(frozen=True)
class Call:
    role: Role
    cwd: Path
    exchange: Path
    prompt_file: Path
    result_file: Path
    model: str | None = None
    effort: str | None = None
    conversation: str | None = None
    """Continue this one rather than start anew."""
    schema: Mapping[str, Any] | None = None
    """The shape of the structured answer that is wanted."""


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to the user's environment. None removes a variable."""
    last_line: Mapping[str, str] | None = None
    """If the output is JSON lines: the fields of the one that carries the result."""


@dataclass(frozen=True)
class Transcript:
    """What a call left behind."""

    stdout: Callable[[], Iterable[str]]
    complaint: Callable[[], str]
    """The last lines of its error output."""
    exit_code: int | None
    """None if it did not exit by itself."""
    result_file: bytes | None = None
    continued: bool = False
    billed: Usage = field(default_factory=Usage)
    """What earlier calls in this conversation were counted with."""


@dataclass(frozen=True)
class Outcome:
    """Classified from structured fields, never from words that the agent or its tools printed."""

    kind: Literal["finished", "limit", "login", "too_large", "fault", "fatal", "forgotten"]
    """`fault` may pass by itself. `forgotten`: the engine no longer knows the conversation."""
    text: str = ""
    """The agent's last words, or else what went wrong."""
    answer: bytes | None = None
    usage: Usage = field(default_factory=Usage)
    conversation: str | None = None
    retry_at: datetime | None = None
    denials: tuple[str, ...] = ()


class Engine(Protocol):
    capabilities: ClassVar[Mapping[Role, Capability]]
    efforts: ClassVar[tuple[str, ...] | None]
    """None if any value is passed on."""
    reports_usage: ClassVar[bool]
    adapter: Adapter

    def __init__(self, adapter: Adapter) -> None: ...

    def program(self, role: Role) -> str:
        """What must be installed."""

    def payer(self) -> str | None:
        """Which login or key pays, in words."""

    def how_to_answer(self, call: Call) -> str:
        """The sentence that tells a reviewer how to hand in its structured answer."""

    def command(self, call: Call) -> Command: ...

    def outcome(self, transcript: Transcript) -> Outcome: ...

    def describe(self, line: str) -> list[str]:
        """A line of output as a person would like to read it."""
