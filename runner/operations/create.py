"""Makes a new run: checks everything first, and only then writes anything."""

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
from loopd.config import aloop, defaults, loader, repos, templates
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
from loopd.statemachine.events import QueueEntry, RunCreated
from loopd.statemachine.fold import apply_event
from loopd.statemachine.kinds import Product
from loopd.statemachine.pipeline import FrozenInputs, Pipeline
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.progress import Progress
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.storage import journal
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import BranchTaken, Journal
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
    queue_entry: QueueEntry | None = None
    online: bool = True
    """Whether to ask the remote now. A schedule's runs do that when they start."""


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
        return apply_event(
            None, self.event.replace(frozen_inputs=self.inputs.frozen_inputs(self.secrets))
        ).portable

    def prompts(self) -> dict[str, str]:
        run, found = apply_event(None, self.event), {}
        for phase in agent_phases(run.pipeline):
            if phase.kind != "plan_review" or run.pipeline.names("plan"):
                context = Context(self.home, run.replace(state=phase.name), self.inputs)
                found[phase.name] = self.secrets.mask(
                    agent_step.prompt_for(context, phase).render()
                )
        return found

    def create(self, database: Database) -> Journal:
        """The run, with this process as its owner."""
        reuse = self.fixed_branch
        return self._written(lambda e: Journal.create(database, e, self.secrets, reuse=reuse))

    def enqueue(self, connection: Connection, actor: str) -> Run:
        known, reuse = self.secrets, self.fixed_branch
        return self._written(lambda e: journal.begin(connection, e, actor, known, reuse=reuse))

    def _written(self, write: Callable[[RunCreated], T]) -> T:
        event, repository = self.event, repos.at(self.home, self.event.repo, self.event.git_dir)
        records = self.home.run(event.id)
        frozen_inputs, artifacts = self.inputs.freeze(records, self.secrets)
        if event.origin:
            plan_text.inherit(self.home.run(event.origin.run), records)
        branches = naming.free_branches(self.home, repository, event.name)
        while True:
            try:
                return write(event.replace(frozen_inputs=frozen_inputs, artifacts=artifacts))
            except BranchTaken:  # by a run that had not made the branch yet
                if self.fixed_branch:
                    files.remove(records)
                    raise
                event = event.replace(branch=next(branches))


def draft_run(home: Home, order: RunRequest) -> RunDraft:
    textfile.refuse_if_huge(len(order.task), "the task")
    task = storable(order.task).strip("\n")
    if not without_front_matter(task).strip():
        raise InputError('the task is empty. Say what to do with --task "..." or --task-file FILE.')
    repository = _repository(home, order)
    values = loader.with_flags(
        order.values or loader.from_files(repository.root, order.config, order.flags.preset),
        order.flags,
    )
    values = loader.for_url(values) if repository.url else values
    config = loader.validate(values, "the config")
    branch = config.base_branch
    if (order.queue_entry or repository.url) and not branch:
        branch = remotes.default_branch(repository, config.remote)
    base, head = order.span or [repository.base(branch, config.remote)] * 2
    plan = None
    if order.product == "branch" and not wants_planner(config):
        plan = plans.of_task(task, str(order.task_path or "the task"))
    source = storable(str(order.task_path.resolve())) if order.task_path else None
    with aloop.hinted(repository.root):
        values, notes = defaults.with_detected(
            values, repository.root, order.product, scoped=bool(plan)
        )
        inputs = Inputs(task, values, order.flags.given(), {}, source)
        inputs, pipeline = checked_inputs(inputs, repository.root, order.product, plan=plan)
    if order.product == "branch":
        work_item.require(inputs)
    active_plan = plan and ActivePlan(plan=plan, base=base.commit, base_tree=base.tree)

    title = inputs.secrets(repository.root).mask(titles.first_line(task))
    name = order.name or naming.slug(order.task_path.stem if order.task_path else title)
    event = RunCreated(
        **naming.identity(home, repository, name, order.branch, order.product),
        repo=repository.address,
        git_dir=None if repository.url else str(repository.common_dir()),
        base=base.commit,
        base_tree=base.tree,
        base_branch=base.branch,
        interactive=order.interactive,
        pipeline=pipeline,
        frozen_inputs=FrozenInputs(task=""),
        queue_entry=order.queue_entry,
        config_file=None if order.values else loader.fingerprint(repository.root, order.config),
        inherited=Progress(head=head.commit, tree=head.tree, active_plan=active_plan)
        if active_plan or order.span
        else None,
    )
    made = RunDraft(home, event, inputs, bool(order.branch), tuple(notes))
    return replace(made, warnings=tuple(_warnings(made, order, repository)))


def _repository(home: Home, order: RunRequest) -> Repository:
    if order.product != "branch":
        return Repository.find(order.repo)
    return repos.find(home, order.repo, allow_stale=not order.online)


def _warnings(draft: RunDraft, order: RunRequest, repository: Repository) -> Iterator[str]:
    """It raises if this host is to do the work, and cannot. A worker checks that for itself."""
    config, event, queue_entry = draft.inputs.config, draft.event, order.queue_entry
    here = not (queue_entry and draft.portable)
    if here:
        with aloop.hinted(repository.root):
            require_tools(config, event.pipeline)
    yield from preflight.warnings(repository, config, event.pipeline)
    if order.product == "branch" and order.online:
        if here:
            publish.check(repository, config)
        stacked = bool(queue_entry and queue_entry.after)
        yield from publish.check_branches(repository, config, event, stacked=stacked)
    if queue_entry and not (config.base_branch or queue_entry.after):
        yield from preflight.about_the_default_branch(repository, event.base_branch, config)
    if queue_entry and repository.url and draft.home.shared:
        yield from preflight.about_moving(config, portable=draft.portable)


def require_tools(config: Config, pipeline: Pipeline) -> None:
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
    config, pipeline = inputs.config, pipeline_of(inputs.config, product, scoped=bool(plan))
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
