"""A run with its config, repository and folders: what each phase works with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from loopd.common import log
from loopd.config import repos, sandboxing
from loopd.config.snapshot import Inputs
from loopd.runner.base.engine_choice import EngineSelection
from loopd.statemachine.events import StepStarted
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace.agent_settings import SettingsSwap
from loopd.workspace.branch import Branch
from loopd.workspace.checkout import local_files
from loopd.workspace.git import Git
from loopd.workspace.sandbox import Sandbox
from loopd.workspace.sandbox.git_calls import GitSandbox
from loopd.workspace.steps import Job, StepLimits
from loopd.workspace.workspace import FRESH_CHECKOUT, Workspace


@dataclass(frozen=True)
class Launch:
    """A step that is ready to start. One with no job is concluded at once."""

    intent: StepStarted
    job: Job | None = None
    env: Mapping[str, str | None] = field(default_factory=dict)


class Context:
    def __init__(self, home: Home, run: Run, inputs: Inputs | None = None) -> None:
        self.home, self.run, self.run_folder = home, run, home.run(run.id)
        self.inputs = inputs or Inputs.load(run, home)
        self.config = self.inputs.config
        self.repository = repos.of(home, run)
        path = home.workspace(run.id) if self.repository.url else Path(run.created.worktree)
        self.git_sandbox = None
        if self.config.sandbox.kind != "none":
            self.git_sandbox = GitSandbox(lambda: self.sandbox.common, self._for_hooks)
        mark, withheld = home.mark(run.id), sandboxing.withheld(self.config, run.created)
        self.workspace = Workspace(
            self.repository, path, run.id, self.run_folder, mark, self.git_sandbox, withheld
        )
        self.sandbox: sandboxing.RunSandbox = sandboxing.RunSandbox(
            self.config.sandbox,
            home,
            run.id,
            run.created.repo,
            self.workspace.source,
            run.created.stands_in_for,
            sandboxing.cache_of_run(home, run.created.repo, run.created.base, self.config),
        )
        self.confirm: Callable[[], None] = lambda: None
        """Raises if another host has taken the run. Call it before changing the remote."""
        self.selection: EngineSelection | None = None
        """The engine for the next step, once the driver has chosen it."""
        self.budget_shares = 1
        """How many agents are being started together."""
        self.slot: int | None = None
        """The run's `LOOPD_SLOT`, once the driver has taken one."""
        self.secrets = self.inputs.secrets(self.repository.root)
        self._lacks_checkout = not self.repository.root.is_dir()
        log.hide(self.secrets)

    def _for_hooks(self, checkout: Path) -> Sandbox:
        if checkout == self.fresh_checkout:
            return self.sandbox.in_fresh_checkout(checkout)
        return self.sandbox.in_workspace(checkout)

    @contextmanager
    def in_phase(self, phase: str) -> Iterator[None]:
        """Show the run as that phase sees it, which for a side step is not the run's own."""
        run = self.run
        self.run = run.as_if_in(phase)
        try:
            yield
        finally:
            self.run = run

    @property
    def reviewer_suffix(self) -> str:
        """What sets apart the folders of a reviewer that may run beside the first one."""
        if self.run.step:  # a resume may have changed the pipeline since it began
            return self.run.step.folder_suffix
        pipeline = self.run.pipeline
        is_further = pipeline.parallel_checks and self.run.state in pipeline.names("review")[1:]
        return f"-{self.run.state}" if is_further else ""

    def complete_secrets(self) -> None:
        """Read the secrets in the user's checkout, if that was away at first and is back."""
        if self._lacks_checkout and self.repository.root.is_dir():
            self.secrets = self.inputs.secrets(self.repository.root)
            self._lacks_checkout = False
            log.hide(self.secrets)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the run's files are on another host."""
        return self.run.host != self.home.host

    @property
    def branch(self) -> Branch:
        return Branch(self.workspace, self.run.created.branch)

    @property
    def git(self) -> Git:
        """Git in the user's repository. It has an identity, and gives up if the run is to stop."""
        return replace(self.workspace.committer, give_up=self.workspace.give_up)

    @property
    def unmarked_git(self) -> Git:
        """Git for work beside the run. Its driver ends what has the run's mark after each step."""
        return replace(self.repository.git, give_up=self.workspace.give_up)

    @cached_property
    def copied(self) -> list[str]:
        """The paths that every checkout gets from the user's."""
        if self.run.has_strangers_code:  # they are the user's secrets
            return []
        return local_files.to_copy(self.repository.root, self.config.copy_)

    @cached_property
    def local_files(self) -> list[str]:
        """The paths that the workspace gets from the user's checkout."""
        if self.run.has_strangers_code:
            return []
        return [*self.copied, *local_files.for_engines(self.repository.root)]

    @property
    def settings_swap(self) -> SettingsSwap:
        aside = self.run_folder / f"agent-settings/{self.run.seq}"
        return SettingsSwap(self.workspace, self.run_folder / "swapped-settings.json", aside)

    @property
    def fresh_checkout(self) -> Path:
        """The folder for each check outside the workspace. It lasts for one step."""
        return self.run_folder / FRESH_CHECKOUT

    @property
    def step_number(self) -> int:
        """The number of the step in flight, or else of the next one."""
        return self.run.step.step if self.run.step else self.run.steps + 1

    @property
    def phase(self) -> Phase:
        phase = self.run.pipeline.phase(self.run.state)
        assert phase is not None
        return phase

    @property
    def step_folder(self) -> Path:
        """The folder of that step."""
        return self.home.step(self.run.id, self.step_number)

    @property
    def inbox(self) -> Path:
        """The folder for messages to the step's coder. It exists if the engine reads it."""
        return self.step_folder / "inbox"

    @property
    def aside(self) -> Path:
        """The folder for files that the step has changed and may not keep."""
        return self.step_folder / "aside"

    @property
    def aside_ref(self) -> str:
        """The name of the run's ref for commits that the step has made and may not keep."""
        return f"aside-{self.step_number}"

    @property
    def commit_timeout(self) -> float:
        return min(self.config.commit_timeout, self.config.timeout)

    def intent(self) -> StepStarted:
        """Return the event that announces the next step."""
        return StepStarted(step=self.step_number, phase=self.run.state)

    def job(self, commands: Sequence[Sequence[str]], *, fills_cache: bool = False) -> Job:
        """Return the job that runs setup or a gate in the workspace."""
        folder = self.workspace.path / (self.config.workdir or "")
        sandbox = self.sandbox.in_workspace(self.workspace.path, fills_cache=fills_cache)
        return Job(commands, str(folder), self.config.timeout, sync=True, sandbox=sandbox)

    def limited(self, job: Job) -> Job:
        """Return the job with the run's limits."""
        limits = StepLimits(**self.config.limits.model_dump())
        return replace(job, limits=limits, folders=[str(self.workspace.path), str(self.run_folder)])
