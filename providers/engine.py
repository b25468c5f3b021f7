"""The interface between loopd and an engine. These names are the public plugin API."""

import json
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from loopd.common.redaction import without_database_login
from loopd.providers import programs, servers
from loopd.providers.sandbox_needs import CredentialCommand, SandboxNeeds
from loopd.statemachine.pipeline import Budget
from loopd.statemachine.results import Usage

__all__ = [
    "Adapter", "Budget", "Call", "Capability", "Command", "CredentialCommand", "Engine", "Outcome",
    "Role", "SandboxNeeds", "Transcript", "Usage",
]  # fmt: skip

Role = Literal["coder", "reviewer"]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _server(entry: str) -> str:
    if not servers.addresses([entry]):
        raise ValueError('must be a host or a URL, such as "api.example.com" or "localhost:8080"')
    return entry


class Rates(BaseModel):
    """Prices in dollars per million tokens. Cached tokens cost as much as input by default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None


class Adapter(BaseModel):
    """A table `[adapters.NAME]` in the config."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: str | None = None
    """The engine that this one is a variant of, `openai-compatible` or `acp`."""
    model: str | None = None
    """The model to use where `[engines]` names none."""
    executable: str | None = None
    """The engine's program, if it is not on PATH under its usual name."""
    args: list[str] = []
    """Further arguments for a CLI as a coder."""
    env: dict[str, str] = {}
    """Further environment variables."""
    base_url: str | None = None
    """The URL of the model's API."""
    api_key_env: str | None = None
    """The variable that holds the API key. A CLI then uses that key instead of its login."""
    rates: Rates | None = None
    """Dollars for a million `input` and `output` tokens; optionally `cached` and `cache_write`."""
    max_turns: int = Field(200, ge=1)
    """For a model API: the most replies in one step."""
    max_output_tokens: int | None = Field(None, ge=1)
    """For a model API: the most tokens in one reply."""
    command: list[str] | None = Field(None, min_length=1)
    """Any other CLI. Placeholders: `{prompt_file}` `{cwd}` `{model}` `{effort}`."""
    review_command: list[str] | None = Field(None, min_length=1)
    """The command as a reviewer, if it differs."""
    efforts: list[str] | None = None
    """The values that `effort` may have."""
    read: list[str] = []
    """Further paths that the engine may read inside the sandbox."""
    write: list[str] = []
    """Further paths that the engine may write inside the sandbox."""
    servers: list[Annotated[str, AfterValidator(_server)]] = []
    """Further servers that only this engine may reach from the sandbox, as hosts or URLs."""
    variables: list[str] = []
    """The names of further variables that only this engine inherits in the sandbox."""


@dataclass(frozen=True)
class Capability:
    """What an engine can do in a role."""

    write: bool
    shell: bool
    """It can start programs that are free to change things."""
    needs_jail: bool = False
    """The limits apply only inside loopd's sandbox, since the engine cannot enforce them."""


CODER = Capability(write=True, shell=True)
READ_ONLY = Capability(write=False, shell=False)
SANDBOXED = Capability(write=False, shell=False, needs_jail=True)


@dataclass(frozen=True, kw_only=True)
class Call:
    """One request to an agent, from which an engine builds its command."""

    role: Role
    cwd: Path
    """The workspace, or a reviewer's export."""
    exchange: Path
    """The folder with the task, the findings and a reviewer's diff. A coder answers there."""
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
    """The id of the conversation to continue, or None to start a new one."""
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of the structured answer, if one is required."""
    wanted: str = "verdict"
    """What that answer is called. A planner has a reviewer's role and rights, and gives a plan."""
    budget: Budget = field(default_factory=Budget)
    """What is left of the run's budget."""
    user_checkouts: Sequence[Path] = ()
    """The user's checkout, and then the main one if that is a linked worktree.

    An engine's trust in these applies to a coder's `cwd` too.
    """
    home: Path | None = None
    """In a run's sandbox, the folder that replaces the engine's own. It lasts for the whole run."""
    can_nest: bool = False
    """Whether bubblewrap can start in that sandbox, if the engine has asked for that."""
    inbox: Path | None = None
    """For a coder that `takes_messages`, the folder in which they appear as `NUMBER.md`."""
    interactive: bool = False
    """Whether a person wants its CLI on a terminal. There is then no prompt, and no outcome."""


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to the user's environment. None removes a variable."""
    cwd: Path | None = None
    """The working directory, if it is not the call's folder."""
    last_lines: Sequence[Mapping[str, str]] = ()
    """For output in JSON lines, the fields that identify each kind of final line."""
    busy_lines: Sequence[tuple[Mapping[str, object], Mapping[str, object]]] = ()
    """The fields of the lines that open and close a period in which it may be silent."""


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The output and the exit code of a finished call."""

    stdout: Callable[[], Iterable[str]]
    complaint: Callable[[], str]
    """Returns the last lines of its error output."""
    exit_code: int | None
    """None if it did not exit by itself."""
    state: Path
    result_file: bytes | None = None
    conversation: str | None = None
    """The id of the conversation that the call was asked to continue."""
    billed: Usage = field(default_factory=Usage)
    """The usage that is already recorded for earlier calls in that conversation."""
    home: Path | None = None
    """As in the call."""


@dataclass(frozen=True)
class Outcome:
    """How a call ended.

    It is classified from structured fields, never from text that the agent or its tools printed.
    """

    kind: Literal[
        "finished", "limit", "login", "too_large", "fault", "fatal", "forgotten", "budget"
    ]
    """`fault` is a transient error. `forgotten` means that the engine lost the conversation."""
    text: str = ""
    """The agent's last message, or the error message."""
    answer: bytes | None = None
    """A reviewer's verdict, or a planner's plan."""
    usage: Usage = field(default_factory=Usage)
    """The usage of this call alone. If it has no cost, loopd calculates one from the tokens."""
    model: str | None = None
    conversation: str | None = None
    retry_at: datetime | None = None
    denials: tuple[str, ...] = ()
    heard: tuple[int, ...] = ()
    """The numbers of the inbox's messages that the model was sent before the call ended."""


def finished(message: str, structured: object = None) -> Outcome:
    """Return the outcome of a call whose answer is its structured output, or else its message."""
    answer = message if structured is None else json.dumps(structured)
    return Outcome("finished", message, answer=answer.encode(errors="replace"))


def unfinished(transcript: Transcript, *, had_started: bool = False) -> Outcome:
    """Return the outcome of a call that printed no result.

    A program that exits before it has started to work would do so again, so that is fatal.
    """
    code = transcript.exit_code
    transient = had_started or code is None or not 0 <= code <= 128
    message = f"it ended without a result\n{transcript.complaint()}"
    return Outcome("fault" if transient else "fatal", message)


def answer_in_last_message(call: Call) -> str:
    """Return `Engine.how_to_answer` for a reviewer that cannot write files."""
    return (
        f"Give the {call.wanted}, and nothing else, as your last message. You cannot write "
        "files: if anything above asks you to write one, use the message instead."
    )


class Engine(ABC):
    """An engine builds a command line and parses the output. It starts no process itself."""

    executable: ClassVar[str]
    capabilities: ClassVar[Mapping[Role, Capability]] = {"coder": CODER, "reviewer": SANDBOXED}
    efforts: ClassVar[tuple[str, ...] | None] = None
    """The valid values of `effort`, or None if any value is passed on."""
    default_model: ClassVar[str | None] = None
    account: ClassVar[tuple[str, ...]] = ()
    """Variables that select its account. A rate limit or logout applies until they change."""
    needs_model: ClassVar[bool] = False
    reports: ClassVar[Literal["nothing", "tokens", "cost"]] = "nothing"

    takes_messages = False
    """Whether its command reads `Call.inbox`. Otherwise a message ends the step."""
    has_interactive_mode = False
    """Whether its command heeds `Call.interactive`. Otherwise `loopd attach` opens a shell."""
    runs_in_container = False
    """Whether loopd has found its program for a container, so that this machine needs none."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    @abstractmethod
    def command(self, call: Call) -> Command:
        """Return the command that carries out the call."""

    @abstractmethod
    def outcome(self, transcript: Transcript) -> Outcome:
        """Classify how a call ended."""

    def describe(self, line: str) -> list[str]:
        """Return a line of output as readable lines for a person."""
        return [line]

    def how_to_answer(self, call: Call) -> str:
        """Return the sentence that tells a reviewer how to submit its structured answer."""
        return f"Write the {call.wanted}, and nothing else, to the file {call.result_file}."

    def program(self, role: Role) -> str:
        return self.adapter.executable or self.executable

    def client(self) -> "Engine | None":
        """Return the program that starts this one and speaks to it, if there is one.

        The client's command is then the beginning of this engine's.
        """
        return None

    def missing(self, role: Role) -> str | None:
        """Return what the engine needs in order to start and does not have, with the fix."""
        program, key = self.program(role), self.adapter.api_key_env
        found = shutil.which(program, path=self.adapter.env.get("PATH"))
        if not (found or self.runs_in_container):
            fix = "Install it, or correct its path under [adapters]"
            if os.path.isfile(program) and "/" in program:
                fix = "Allow that with `chmod +x`"
            elif " -" in program:
                fix = 'Give each argument its own quotes, as in ["my-agent", "--yes"]'
            return f"the program {program!r}, which is not installed or not executable. {fix}"
        problem = found and programs.script_problem(Path(found))
        if problem:
            return f"the script {program!r}, which {problem}"
        if key and not self.environment().get(key):
            return f"an API key in {key}. Set that variable"
        return None

    def version(self) -> list[str] | None:
        """Return the command that prints the engine's version."""
        return [self.program("coder"), "--version"]

    def minimum_version(self) -> str | None:
        """Return the oldest version that works, such as "1.2.0"."""
        return None

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        """Raise InputError if the code or a credential would go to a server that is not meant.

        `checkouts` is as in `Call.user_checkouts`.
        """
        return

    def payer(self) -> str | None:
        """Return a phrase that names the login or key that is billed."""
        return None

    def how_to_log_in(self) -> str:
        return "Log in to it again"

    def own_files(self) -> list[Path]:
        """Return the paths that the engine may write in the sandbox.

        The first is its folder for logins and sessions.
        """
        return []

    def own_settings(self, checkouts: Sequence[Path]) -> list[Path]:
        """Return the paths that the engine may only read under Landlock."""
        return []

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        """Return what a call needs in a run's sandbox, besides what its adapter names.

        By default those are the variables of `account`, and a copy of `own_files` under `$HOME`.
        """
        home, paths = Path.home(), self.own_files()
        copies = {str(path.relative_to(home)): path for path in paths if home in path.parents}
        others = [path for path in paths if path not in copies.values()]
        return SandboxNeeds(variables=self.account, read=others, files=copies, links=list(copies))

    def check_sandbox(self, role: Role, checkouts: Sequence[Path]) -> None:
        """Raise InputError if the engine's way of logging in cannot work in a run's sandbox."""
        return

    def installation(self) -> list[Path]:
        """Return the folders that its program needs, besides those that are next to that.

        By default this is a plugin's own package, which its command may run.
        """
        package = sys.modules[type(self).__module__.partition(".")[0]]
        folders = getattr(package, "__path__", None) or [package.__file__]
        return [] if package.__name__ == "loopd" else list(map(Path, filter(None, folders)))

    def environment(self) -> dict[str, str]:
        return {**without_database_login(os.environ), **self.adapter.env}
