"""What loopd asks of an engine, and what it gets back. These names are public."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from loopd.common.redaction import without_database_login
from loopd.statemachine.pipeline import Budget
from loopd.statemachine.results import Usage

__all__ = [
    "Adapter", "Budget", "Call", "Capability", "Command", "Engine", "Outcome", "Role",
    "Transcript", "Usage",
]  # fmt: skip

Role = Literal["coder", "reviewer"]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rates(BaseModel):
    """Dollars for a million tokens. Cached tokens cost as much as input, unless given."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None


class Adapter(BaseModel):
    """A table `[adapters.NAME]` in the config."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: str | None = None
    """The engine that this one is a variant of, or `openai-compatible`."""
    model: str | None = None
    """The model to use where `[engines]` names none."""
    executable: str | None = None
    """The engine's program, if it is not on PATH under its usual name."""
    args: list[str] = []
    """Further arguments for a CLI as a coder."""
    env: dict[str, str] = {}
    """Further environment variables."""
    base_url: str | None = None
    """Where the engine finds its model."""
    api_key_env: str | None = None
    """The variable that holds the API key. For a CLI, that key then pays in place of its login."""
    rates: Rates | None = None
    """Dollars for a million `input` and `output` tokens; optionally `cached` and `cache_write`."""
    max_turns: int = Field(200, ge=1)
    """For a model API: the replies that one step may take."""
    max_output_tokens: int | None = Field(None, ge=1)
    """For a model API: the longest reply."""
    command: list[str] | None = Field(None, min_length=1)
    """Any other CLI. Placeholders: `{prompt_file}` `{cwd}` `{model}` `{effort}`."""
    review_command: list[str] | None = Field(None, min_length=1)
    """The command as a reviewer, if it differs."""
    efforts: list[str] | None = None
    """The values that `effort` may have."""
    read: list[str] = []
    """Further paths that the engine may read inside the jail."""
    write: list[str] = []
    """Further paths that the engine may write inside the jail."""


@dataclass(frozen=True)
class Capability:
    """What an engine can do in a role."""

    write: bool
    shell: bool
    """It can start programs that are free to change things."""
    needs_jail: bool = False
    """The limits hold only inside loopd's jail, since the engine cannot enforce them itself."""


CODER = Capability(write=True, shell=True)
READ_ONLY = Capability(write=False, shell=False)
JAILED = Capability(write=False, shell=False, needs_jail=True)


@dataclass(frozen=True, kw_only=True)
class Call:
    role: Role
    cwd: Path
    """The worktree, or a reviewer's export."""
    exchange: Path
    """Holds the task, the findings and a reviewer's diff, and takes a coder's answers."""
    state: Path
    """A folder for the engine's own files. It lasts for the whole run, one for each role."""
    prompt_file: Path
    """The prompt, which is also on stdin."""
    result_file: Path
    base: str
    """The commit that the run started from."""
    model: str | None = None
    effort: str | None = None
    conversation: str | None = None
    """Continue this one rather than start anew."""
    schema: Mapping[str, Any] | None = None
    """The shape of the structured answer that is wanted."""
    wanted: str = "verdict"
    """What that answer is called. A planner has a reviewer's role and rights, and gives a plan."""
    budget: Budget = field(default_factory=Budget)
    """What is left of the run's budget."""


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to the user's environment. None removes a variable."""
    cwd: Path | None = None
    """Where to start, if not in the call's folder."""
    last_lines: Sequence[Mapping[str, str]] = ()
    """If the output is JSON lines: the fields of each kind of line that ends it."""


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What a call left behind."""

    stdout: Callable[[], Iterable[str]]
    complaint: Callable[[], str]
    """The last lines of its error output."""
    exit_code: int | None
    """None if it did not exit by itself."""
    state: Path
    result_file: bytes | None = None
    conversation: str | None = None
    """The one that the call was to continue."""
    billed: Usage = field(default_factory=Usage)
    """What earlier calls in that conversation were counted with."""


@dataclass(frozen=True)
class Outcome:
    """Classified from structured fields, never from words that the agent or its tools printed."""

    kind: Literal[
        "finished", "limit", "login", "too_large", "fault", "fatal", "forgotten", "budget"
    ]
    """`fault` may pass by itself. `forgotten`: the engine no longer knows the conversation."""
    text: str = ""
    """The agent's last words, or else what went wrong."""
    answer: bytes | None = None
    """A reviewer's verdict, or a planner's plan."""
    usage: Usage = field(default_factory=Usage)
    """Of this call alone. With no cost in it, loopd works one out from the tokens."""
    model: str | None = None
    conversation: str | None = None
    retry_at: datetime | None = None
    denials: tuple[str, ...] = ()


def unfinished(transcript: Transcript, *, had_begun: bool = False) -> Outcome:
    """A program that gives up before it has begun will do so again."""
    code = transcript.exit_code
    transient = had_begun or code is None or not 0 <= code <= 128
    said = f"it ended without a result\n{transcript.complaint()}"
    return Outcome("fault" if transient else "fatal", said)


def _flaw_of_script(path: Path) -> str | None:
    """The system would say only that there is no such file, or that its format is wrong."""
    try:
        with path.open("rb") as file:
            first = file.readline(256)
    except OSError:
        return None
    if first.startswith(b"\xef\xbb\xbf#!"):
        return "starts with a BOM. Save it as UTF-8 without one"
    if first.startswith(b"#!") and first.endswith(b"\r\n"):
        return "has Windows line endings. Save it with LF"
    if not first.startswith(b"#!") and first.isascii() and b"\0" not in first:
        return "names no interpreter. Start it with a line such as #!/bin/sh"
    return None


class Engine(ABC):
    """An engine builds a command line and reads what it printed. It starts nothing itself."""

    executable: ClassVar[str]
    capabilities: ClassVar[Mapping[Role, Capability]] = {"coder": CODER, "reviewer": JAILED}
    efforts: ClassVar[tuple[str, ...] | None] = None
    """None if any value is passed on."""
    default_model: ClassVar[str | None] = None
    account: ClassVar[tuple[str, ...]] = ()
    """Variables that choose its server or account. A hold applies only while they are the same."""
    needs_model: ClassVar[bool] = False
    reports: ClassVar[Literal["nothing", "tokens", "cost"]] = "nothing"

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    @abstractmethod
    def command(self, call: Call) -> Command: ...

    @abstractmethod
    def outcome(self, transcript: Transcript) -> Outcome: ...

    def describe(self, line: str) -> list[str]:
        """A line of output as a person would like to read it."""
        return [line]

    def how_to_answer(self, call: Call) -> str:
        """The sentence that tells a reviewer how to hand in its structured answer."""
        return f"Write the {call.wanted}, and nothing else, to the file {call.result_file}."

    def program(self, role: Role) -> str:
        return self.adapter.executable or self.executable

    def missing(self, role: Role) -> str | None:
        """What it needs in order to start and does not have, with the fix."""
        program, key = self.program(role), self.adapter.api_key_env
        if not (found := shutil.which(program, path=self.adapter.env.get("PATH"))):
            fix = "Install it, or correct its path under [adapters]"
            if os.path.isfile(program) and "/" in program:
                fix = "Allow that with `chmod +x`"
            elif " -" in program:
                fix = 'Give each argument its own quotes, as in ["my-agent", "--yes"]'
            return f"the program {program!r}, which is not installed or not executable. {fix}"
        if flaw := _flaw_of_script(Path(found)):
            return f"the script {program!r}, which {flaw}"
        if key and not self.environment().get(key):
            return f"an API key in {key}. Set that variable"
        return None

    def version(self) -> list[str] | None:
        """The command that prints its version."""
        return [self.program("coder"), "--version"]

    def payer(self) -> str | None:
        """Which login or key pays, in words."""
        return None

    def how_to_log_in(self) -> str:
        return "Log in to it again"

    def own_files(self) -> list[Path]:
        """Its folder for logins and sessions, then any more. It may write them in the jail."""
        return []

    def environment(self) -> dict[str, str]:
        return {**without_database_login(os.environ), **self.adapter.env}
