"""The request for a run, and the checked draft from which the run is created."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from loopd.common.redaction import Secrets
from loopd.config import repos
from loopd.config.loader import Flags, Values
from loopd.config.pipelines import agent_phases
from loopd.config.snapshot import Inputs
from loopd.runner.base import plan_text
from loopd.runner.base.context import Context
from loopd.runner.operations import naming
from loopd.runner.phases import agent_step
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.events import RunCreated
from loopd.statemachine.fold import apply_event
from loopd.statemachine.forge_parts import Adoption, IssueLink
from loopd.statemachine.integration import Integration
from loopd.statemachine.kinds import Product
from loopd.statemachine.run import Run
from loopd.storage import journal
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import BranchTaken, Journal, WorkTaken
from loopd.workspace import files
from loopd.workspace.repository import Base

T = TypeVar("T")


@dataclass(frozen=True)
class RunRequest:
    """What the user asks for."""

    task: str
    task_path: Path | None = None
    name: str | None = None
    repo: str = "."
    branch: str | None = None
    config: Path | None = None
    flags: Flags = field(default_factory=Flags)
    interactive: bool = False
    values: Values | None = None
    """Config to use in place of any file."""
    product: Product = "branch"
    span: tuple[Base, Base] | None = None
    """For existing commits: the one before the first, and the last."""
    integration: Integration | None = None
    adoption: Adoption | None = None
    """An existing change to work on, whose commits are those of `span`."""
    queue_entry: QueueEntry | None = None
    issue: IssueLink | None = None
    stands_in_for: tuple[str, ...] = ()
    online: bool = True
    """Whether to contact the remote now. A schedule's runs do that when they start."""

    @property
    def only_checks(self) -> bool:
        """Whether it asks for nothing to be added to an existing change."""
        return self.adoption is not None and self.adoption.description is None


@dataclass(frozen=True)
class RunDraft:
    """A run that has passed every check, and does not exist yet."""

    home: Home
    event: RunCreated
    inputs: Inputs
    fixed_branch: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @cached_property
    def secrets(self) -> Secrets:
        return self.inputs.secrets(self.home.checkout(self.event.repo))

    @property
    def portable(self) -> bool:
        event = self.event.replace(frozen_inputs=self.inputs.frozen_inputs(self.secrets))
        return apply_event(None, event).portable

    def prompts(self) -> dict[str, str]:
        """Return each agent phase's prompt, masked, for a dry run."""
        run = apply_event(None, self.event)
        prompts = {}
        for phase in agent_phases(run.pipeline):
            is_rare = phase.kind == "plan_review" and not run.pipeline.names("plan")
            if not is_rare and phase.name not in run.progress.finished:
                context = Context(self.home, run.replace(state=phase.name), self.inputs)
                prompts[phase.name] = self.secrets.mask(
                    agent_step.prompt_for(context, phase).render()
                )
        return prompts

    def create(self, database: Database) -> Journal:
        """Create the run with this process as its owner, and return its journal."""
        return self._write(
            lambda event: Journal.create(database, event, self.secrets, reuse=self.fixed_branch)
        )

    def enqueue(self, connection: Connection, actor: str) -> Run:
        """Create the run without an owner, in the caller's transaction."""
        secrets = self.secrets
        return self._write(
            lambda event: journal.begin(connection, event, actor, secrets, reuse=self.fixed_branch)
        )

    def _write(self, write: Callable[[RunCreated], T]) -> T:
        """Save the inputs and journal the first event, trying other branch names if need be."""
        event = self.event
        repository = repos.at(self.home, event.repo, event.git_dir)
        records = self.home.run(event.id)
        frozen_inputs, artifacts = self.inputs.freeze(records, self.secrets)
        if event.origin:
            plan_text.inherit(self.home.run(event.origin.run), records)
        ref = f"refs/loopd/{event.id}/adopted"
        if event.adoption:  # or `git gc` could remove it while the run is queued
            repository.without_hooks().git("update-ref", ref, event.adoption.head)
        prefix = self.inputs.config.branch_prefix
        branches = naming.free_branches(self.home, repository, event.name, prefix)
        while True:
            try:
                return write(event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts))
            except (BranchTaken, WorkTaken) as error:  # by another run, since the check
                if self.fixed_branch or isinstance(error, WorkTaken):
                    files.remove(records)
                    if event.adoption:
                        repository.without_hooks().git("update-ref", "-d", ref)
                    raise
                event = event.replace(branch=next(branches))
