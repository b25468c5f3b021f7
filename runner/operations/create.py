"""Creates a run. Everything is checked before anything is written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from loopd.common import titles
from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.common.redaction import Secrets
from loopd.config import (
    aloop,
    defaults,
    engine_flags,
    linked_files,
    loader,
    repos,
    sandboxing,
    templates,
    tracker_exports,
)
from loopd.config.loader import Flags, Values
from loopd.config.pipelines import agent_phases, pipeline_of, wants_planner
from loopd.config.schema import Config
from loopd.config.snapshot import Inputs
from loopd.runner.base import engine_choice, notifiers, plan_text, plans
from loopd.runner.base.context import Context
from loopd.runner.driver import work_item
from loopd.runner.git import publish
from loopd.runner.operations import naming, preflight
from loopd.runner.phases import agent_step
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.events import RunCreated
from loopd.statemachine.fold import apply_event
from loopd.statemachine.forge_parts import IssueLink
from loopd.statemachine.integration import Integration
from loopd.statemachine.kinds import BRANCH_PRODUCTS, Product
from loopd.statemachine.pipeline import FrozenInputs, Pipeline
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.progress import Progress
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.storage import journal
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import BranchTaken, IssueTaken, Journal
from loopd.workspace import files, remotes, textfile
from loopd.workspace.repository import Base, Repository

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
    """For a review: the commit before the first one to review, and the last."""
    integration: Integration | None = None
    queue_entry: QueueEntry | None = None
    issue: IssueLink | None = None
    online: bool = True
    """Whether to contact the remote now. A schedule's runs do that when they start."""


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
            if phase.kind != "plan_review" or run.pipeline.names("plan"):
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
        prefix = self.inputs.config.branch_prefix
        branches = naming.free_branches(self.home, repository, event.name, prefix)
        while True:
            try:
                return write(event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts))
            except BranchTaken:  # by a run that has not created the branch yet
                if self.fixed_branch:
                    files.remove(records)
                    raise
                event = event.replace(branch=next(branches))
            except IssueTaken:
                files.remove(records)
                raise


def draft_run(home: Home, request: RunRequest) -> RunDraft:
    """Check a request, and return the run that it would create."""
    textfile.refuse_if_huge(len(request.task), "the task")
    task = storable(request.task).strip("\n")
    if not without_front_matter(task).strip():
        raise InputError('the task is empty. Say what to do with --task "..." or --task-file FILE.')
    tracker_exports.refuse_as_a_task(task, request.task_path)
    repository = _repository(home, request)
    values = loader.with_flags(
        request.values or loader.from_files(repository.root, request.config, request.flags.preset),
        request.flags,
    )
    if repository.url:
        values = loader.for_url(values)
    config = loader.validate(values, "the config")
    branch = config.base_branch
    if (request.queue_entry or request.integration or repository.url) and not branch:
        branch = remotes.default_branch(repository, config.remote)
    if request.span:
        base, head = request.span
    else:
        base = head = repository.base(branch, config.remote)
    plan = None
    # An issue is never read as a plan, whose commands would run as they are written.
    if request.product == "branch" and not (wants_planner(config) or request.issue):
        plan = plans.of_task(task, str(request.task_path or "the task"))
    source = storable(str(request.task_path.resolve())) if request.task_path else None
    with aloop.hinted(repository.root):
        folder = loader.commands_folder(values, repository.root)
        values, notes = defaults.with_detected(values, folder, request.product, scoped=bool(plan))
        inputs = Inputs(task, values, request.flags.given(), {}, source)
        inputs = _with_linked_files(inputs, request.task_path, repository.root)
        inputs, pipeline = checked_inputs(inputs, repository.root, request.product, plan=plan)
    if request.product == "branch":
        work_item.require(inputs)
    active_plan = ActivePlan(plan=plan, base=base.commit, base_tree=base.tree) if plan else None
    inherited = None
    if active_plan or request.span or request.integration:
        inherited = Progress(
            head=head.commit,
            tree=head.tree,
            active_plan=active_plan,
            integration=request.integration,
        )

    title = inputs.secrets(repository.root).mask(titles.first_line(task))
    if request.issue:
        title = naming.slug(f"{request.issue.number} {title}", 40)
    name = request.name or naming.slug(request.task_path.stem if request.task_path else title)
    event = RunCreated(
        **naming.identity(
            home, repository, name, request.branch, request.product, config.branch_prefix
        ),
        repo=repository.address,
        git_dir=None if repository.url else str(repository.common_dir()),
        base=base.commit,
        base_tree=base.tree,
        base_branch=base.branch,
        interactive=request.interactive,
        pipeline=pipeline,
        frozen_inputs=FrozenInputs(task=""),
        queue_entry=request.queue_entry,
        config_file=None if request.values else loader.fingerprint(repository.root, request.config),
        inherited=inherited,
        issue=request.issue,
    )
    notes = [*_config_notes(request, repository), *notes]
    draft = RunDraft(home, event, inputs, bool(request.branch), tuple(notes))
    return replace(draft, warnings=tuple(_check_and_warn(draft, request, repository)))


def _repository(home: Home, request: RunRequest) -> Repository:
    if request.product not in BRANCH_PRODUCTS:
        return Repository.find(request.repo)
    return repos.find(home, request.repo, allow_stale=not request.online)


def _with_linked_files(inputs: Inputs, task_file: Path | None, repo: Path) -> Inputs:
    if task_file is None:
        return inputs
    linked = linked_files.read(inputs.task, task_file, repo, inputs.config.copy_)
    return replace(inputs, linked_files=linked.texts, left_out_files=linked.left_out)


def _config_notes(request: RunRequest, repository: Repository) -> list[str]:
    """Return a note if the user may expect the config of a folder, and gets that of the top."""
    if request.config or request.values or repository.url:
        return []
    starts = [Path(request.repo).expanduser()]
    if request.task_path:
        starts.append(request.task_path.parent)
    in_a_batch = request.queue_entry and request.queue_entry.batch
    option = "config:" if in_a_batch else "--config"
    note = loader.unused_file_note(repository.root, *starts, option=option)
    return [note] if note else []


def _check_and_warn(draft: RunDraft, request: RunRequest, repository: Repository) -> Iterator[str]:
    """Yield warnings, and raise if this host is to do the work and cannot.

    A portable run in the queue may go to any worker, which then checks its own host.
    """
    config = draft.inputs.config
    event = draft.event
    queue_entry = request.queue_entry
    runs_here = not (queue_entry and draft.portable)
    if runs_here:
        with aloop.hinted(repository.root):
            require_tools(config, event.pipeline)
    entries = engine_flags.checked(request.flags.engine_entries(), list(config.phase))
    for flag in engine_flags.each(entries):
        warning = engine_flags.why_ignored(flag, config, event.pipeline)
        if warning:
            yield warning
    if request.product == "branch" and not wants_planner(config):
        yield from plans.task_warnings(draft.inputs.task, str(request.task_path or "the task"))
    yield from preflight.warnings(repository, config, event.pipeline)
    if config.workdir and not repository.git.ask(
        "ls-tree", "-d", event.base, "--", str(Path(config.workdir))
    ):
        yield (
            f"setup and the gates run in {config.workdir}, which is not a folder in "
            f'{event.base_branch}. Commit it, or set `workdir`; "." is the top.'
        )
    if request.product in BRANCH_PRODUCTS and request.online:
        if runs_here:
            publish.check(repository, config)
        stacked = bool(queue_entry and queue_entry.after)
        yield from publish.check_branches(repository, config, event, stacked=stacked)
    if queue_entry and not (config.base_branch or queue_entry.after or request.integration):
        yield from preflight.default_branch_warnings(repository, event.base_branch, config)
    if queue_entry and repository.url and draft.home.shared:
        yield from preflight.portability_warnings(config, portable=draft.portable)


def require_tools(config: Config, pipeline: Pipeline) -> None:
    """Raise an `InputError` if this host lacks the run's sandbox, an engine or a notifier."""
    sandboxing.require(config.sandbox)
    for phase in agent_phases(pipeline):
        engine_choice.first_choice(config, phase)
    notifiers.check(config.notify)


def checked_inputs(
    inputs: Inputs,
    repo: Path,
    product: Product = "branch",
    *,
    plan: Plan | None = None,
    keep_templates: bool = False,
) -> tuple[Inputs, Pipeline]:
    """Check the inputs, and return them with their prompt templates, and their pipeline."""
    config = inputs.config
    pipeline = pipeline_of(config, product, scoped=bool(plan))
    if plan:
        plans.require_a_judge(plan, pipeline)
    for phase in agent_phases(pipeline):
        engine_choice.first_choice(config, phase, here=False)
    for name, custom in config.phase.items():
        if custom.kind == "gate" and name in config.phases and not config.gate_commands(name):
            raise InputError(
                f"the gate {name!r} has nothing to run. Give [phase.{name}] `commands`."
            )
    if keep_templates:
        return inputs, pipeline
    return replace(inputs, templates=templates.read_templates(repo, config, pipeline)), pipeline
