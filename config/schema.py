"""The keys of `loopd.toml`. Each field's docstring goes into the manual."""

import shlex
from functools import lru_cache
from typing import Annotated, Literal, Self

from pathspec import GitIgnoreSpec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from loopd.common.text import parse_duration, parse_size
from loopd.config import validators
from loopd.config.test_paths import TEST_PATHS
from loopd.providers.engine import Adapter

DEFAULT_PHASES = ["implement", "gate", "review", "address", "docs", "git"]
SandboxKind = Literal["none", "bubblewrap", "container"]
ONE_FILE = "one file"
"""As the context of a validation: another config file may have what this one lacks."""
AgentRole = Literal["coder", "planner", "reviewer", "consultant"]
# The keys of [engines] that a phase inherits from, lowest precedence first.
_INHERITED_KEYS = {
    "plan": ("coder", "implement", "planner"),
    **dict.fromkeys(("plan_review", "review_draft", "review_judge"), ("reviewer", "review")),
    "escalation": ("coder", "implement"),
    "consultant": ("reviewer", "review"),
}


_ONE_OR_MORE = BeforeValidator(validators.as_list)
Seconds = Annotated[float, BeforeValidator(parse_duration)]
Bytes = Annotated[int, BeforeValidator(parse_size)]
ShellCommand = Annotated[str | list[str], BeforeValidator(validators.command)]
Commands = Annotated[list[ShellCommand], _ONE_OR_MORE]
Patterns = Annotated[list[Annotated[str, AfterValidator(validators.pattern)]], _ONE_OR_MORE]
Paths = Annotated[list[Annotated[str, BeforeValidator(validators.path)]], _ONE_OR_MORE]
RepoPath = Annotated[str, AfterValidator(validators.path_inside_repo)]
Notifier = Annotated[str | dict[str, ShellCommand], BeforeValidator(validators.notifier)]
Count = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[int, Field(ge=1, strict=True)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Fallback(Table):
    name: str
    model: str | None = None
    effort: str | None = None


class EngineConfig(Table):
    name: str | None = None
    """A built-in engine or an adapter. Without it, the entry only adjusts the one it overrides."""
    model: str | None = None
    """Passed to the engine as it is."""
    effort: str | None = None
    """Checked against the engine's own list."""
    fallback: Annotated[
        list[Annotated[Fallback, BeforeValidator(validators.named)]], _ONE_OR_MORE
    ] = []
    """Used while it is unavailable, or keeps failing: names, or tables of name, model, effort."""


class CustomPhase(Table):
    kind: Literal["agent", "review", "gate"]
    """`agent` is a coder that need not change anything."""
    prompt: str | None = None
    """The prompt file, relative to the repository. The default is `.loop/prompts/NAME.md`."""
    commands: Commands | None = None
    """For a gate. The default is the commands in `gate`."""
    optional: bool = True
    """Whether an `agent` phase may be skipped when loopd asks."""


class BudgetConfig(Table):
    usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Dollars, as the engines report them."""
    tokens: Positive | None = None
    """Input, output and cached tokens together."""
    time: Seconds | None = None
    """The time spent in steps. Waits and pauses do not count."""


class LimitsConfig(Table):
    memory: Annotated[Bytes, AfterValidator(validators.memory)] | None = None
    """The memory of all the processes of a step."""
    processes: Positive | None = None
    """The processes of a step at one time. On Linux each thread counts as one."""
    disk: Bytes | None = None
    """The room that the run's workspace, fresh checkout and records take together."""


class SandboxConfig(Table):
    kind: Annotated[SandboxKind, BeforeValidator(validators.sandbox_kind)] = "none"
    """The [sandbox](../guides/sandbox.md) for agents, setup, the gates and git's hooks."""
    image: str | None = None
    """For `container`: an image that Podman or Docker has."""
    network: Annotated[
        list[Annotated[str, AfterValidator(validators.host)]], BeforeValidator(validators.hosts)
    ] = []
    """Hosts to allow besides the engine's own, such as `*.example.org`; or `"all"`."""
    ports: Annotated[list[int], BeforeValidator(validators.ports)] = []
    """Loopback ports of this machine that stay reachable."""
    env: Annotated[list[Annotated[str, BeforeValidator(validators.variable)]], _ONE_OR_MORE] = []
    """The names of the variables to pass in, besides a small safe set."""
    read: Paths = []
    """Further paths to read. They may start with `~`, or be relative to the repository."""
    write: Paths = []
    """Further paths to read and write."""
    coder: Literal["off", "worktree"] = "off"
    """With no `kind`: `worktree` lets a coder write only there and in its engine's files."""
    reviewer: Literal["required", "off"] = "required"
    """With no `kind`: `off` runs a custom reviewer without Landlock, with all your rights."""

    @model_validator(mode="after")
    def _has_an_image(self, info: ValidationInfo) -> Self:
        if self.kind == "container" and not (self.image or "").strip() and info.context != ONE_FILE:
            raise ValueError('needs an `image` for kind = "container", such as "python:3.12"')
        return self


class Config(Table):
    phases: list[str] = DEFAULT_PHASES
    """The phases, in order. `git` always comes last, even if it is left out."""
    preset: str | None = None
    """`work-item`, or a folder of prompts and settings, relative to the repository."""
    plan: bool = Field(False, strict=True)
    """Have the planner turn the task into a [plan](plans.md) first, as `--plan` does."""
    setup: Commands = []
    """Run in each checkout, and after a manifest changes. loopd does not commit what they leave."""
    copy_: Annotated[list[RepoPath], _ONE_OR_MORE] = Field([], alias="copy")
    """Ignored files, folders or globs to copy from your checkout. They are never committed."""
    gate: Commands | None = None
    """Shell strings or argv lists; the exit code decides. `[]` runs without a gate."""
    workdir: RepoPath | None = None
    """The folder in which setup and the gates run, relative to the repository's top."""
    clean_check: bool = Field(True, strict=True)
    """Before `done`, run setup and the gates in a fresh checkout of the final commit."""
    parallel_checks: bool = Field(True, strict=True)
    """Run the reviewers of a round side by side, and the clean check beside them."""
    prove_tests: bool = Field(False, strict=True)
    """Before a review, run the gate on the base plus only the change's test files."""
    test_paths: Patterns = TEST_PATHS
    """Tests, with their fixtures and snapshots, written as in `.gitignore`."""
    max_file_size: Bytes = 20_000_000
    """A larger file is not committed unless it is in Git LFS, or you give `--allow PATH`."""
    protect: Patterns = []
    """Paths that a coder may not change, written as in `.gitignore`."""
    docs_paths: Patterns = ["*.md", "docs/**"]
    """A coder's change to these alone keeps an approval. The gate still runs again."""
    union_paths: Patterns = ["CHANGELOG*", "CHANGES*", "NEWS*", "HISTORY*"]
    """Files in which a merge keeps both sides, where both have only added lines at one place."""
    max_rounds: Positive = 3
    """Rejections since the last approval before a run blocks: for a plan, and for each scope."""
    stuck_rounds: Annotated[Count, AfterValidator(validators.stuck_rounds)] = 3
    """Verdicts that may raise one finding, or fail to lower the count of findings. 0: no limit."""
    max_scopes: Positive = 20
    """Times that a recurring scope may run before its completion condition is confirmed."""
    max_gate_fixes: Count = 3
    """Fixes in a row of a red gate or clean check, of setup, or of a commit that is refused."""
    verdict_retries: Count = 1
    """Times that a malformed verdict is asked for again."""
    retries: Count = 2
    """Retries after a transient error, such as a server error or an idle timeout."""
    retry_delay: Seconds = 2
    """The wait before the first retry. It doubles each time, with jitter."""
    outage_timeout: Seconds = 6 * 3600
    """How long a run waits for the end of an outage before it blocks."""
    timeout: Seconds = 3600
    """For each step."""
    idle_timeout: Seconds = 900
    """For an agent that prints nothing."""
    result_grace: Seconds = 5
    """For an agent that has printed its result and does not exit."""
    commit_timeout: Seconds = 600
    """For `git commit`, with its hooks and signing. `timeout` caps it."""
    base_branch: str | None = None
    """Where runs start. The default is `HEAD`, and for a queued run the default branch."""
    branch_prefix: str = "loopd/"
    """The start of each branch's name."""
    remote: str = "origin"
    """Where runs are published, and where bases are fetched from."""
    max_jobs: Positive | None = None
    """Queued runs that may work in this repository at once."""
    independent_review: bool = True
    """A fallback never makes one engine both coder and reviewer."""
    publish: Literal["none", "push", "github", "gitlab", "gitea"] = "none"
    """`push` pushes the approved commit. The name of a forge also opens a draft pull request."""
    follow: bool = Field(False, strict=True)
    """Act on the [pull request's](../guides/publishing.md) checks, comments and conflicts."""
    max_follow_ups: Count = 3
    """Automatic reopenings in a row before the run needs a person."""
    trusted: Annotated[list[str], _ONE_OR_MORE] = []
    """Logins whose comments count, besides those who can write to the repository."""
    squash: bool = Field(False, strict=True)
    """Squash the commits into one when the run is first done, before any push."""
    notify: Annotated[list[Notifier], _ONE_OR_MORE] = []
    """Apprise URLs or `{command = [...]}`, for [notifications](overnight.md#notifications)."""
    auto_clean: Annotated[float | None, BeforeValidator(validators.age)] = None
    """The daemon [cleans](../guides/disk-space.md) runs that are merged, or ended this long ago."""
    sandbox: SandboxConfig = SandboxConfig()
    budget: BudgetConfig = BudgetConfig()
    limits: LimitsConfig = LimitsConfig()
    engines: dict[str, EngineConfig] = {}
    adapters: dict[str, Adapter] = {}
    phase: dict[str, CustomPhase] = {}

    def choice(self, phase: str, role: AgentRole) -> EngineConfig:
        """Return a phase's engine. A phase wins over its role, which wins over the default."""
        chosen = EngineConfig()
        inherited = None if phase in self.phase else _INHERITED_KEYS.get(phase)
        for key in ("default", *(inherited or (role,)), phase):
            entry = self.engines.get(key)
            if entry:
                changes = {field: getattr(entry, field) for field in entry.model_fields_set}
                chosen = entry if entry.name else chosen.model_copy(update=changes)
        return chosen

    def gate_commands(self, phase: str) -> list[ShellCommand]:
        commands = self.phase[phase].commands if phase in self.phase else None
        return (self.gate or []) if commands is None else commands


def shown(command: ShellCommand) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def argv(command: ShellCommand) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def matching(patterns: list[str], paths: list[str]) -> list[str]:
    return list(filter(_compiled(*patterns).match_file, paths))


@lru_cache
def _compiled(*patterns: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(patterns)
