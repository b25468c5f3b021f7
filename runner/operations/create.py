"""Creates a run. Everything is checked before anything is written."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from loopd.common import titles
from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.config import (
    aloop,
    base_copy,
    defaults,
    engine_flags,
    linked_files,
    loader,
    repos,
    sandboxing,
    templates,
    tracker_exports,
)
from loopd.config.base_copy import ConfigFolder
from loopd.config.pipelines import engine_phases, pipeline_of, wants_planner, without_planner
from loopd.config.schema import Config
from loopd.config.snapshot import Inputs
from loopd.runner.base import engine_choice, notifiers, other_runs, plans
from loopd.runner.driver import work_item
from loopd.runner.git import publish_checks
from loopd.runner.operations import naming, preflight
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine.events import RunCreated
from loopd.statemachine.kinds import BRANCH_PRODUCTS, Product
from loopd.statemachine.pipeline import FrozenInputs, Pipeline
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.progress import Progress
from loopd.statemachine.records import storable
from loopd.statemachine.states import IMPLEMENT
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace import remotes, textfile
from loopd.workspace.repository import Base, Repository


def draft_run(home: Home, request: RunRequest) -> RunDraft:
    """Check a request, and return the run that it would create."""
    textfile.refuse_if_huge(len(request.task), "the task")
    task = storable(request.task).strip("\n")
    if not without_front_matter(task).strip():
        raise InputError('the task is empty. Say what to do with --task "..." or --task-file FILE.')
    if not request.only_checks:
        tracker_exports.refuse_as_a_task(task, request.task_path)
    repository = _repository(home, request)
    if storable(repository.address) != repository.address:
        raise InputError(
            f"the path {storable(repository.address)} is not UTF-8. Rename the folder."
        )
    with base_copy.folder_for(repository, request.adoption) as source:
        return _draft(home, replace(request, task=task), repository, source)


def _draft(
    home: Home, request: RunRequest, repository: Repository, source: ConfigFolder
) -> RunDraft:
    task = request.task
    if request.values:
        values = loader.with_flags(request.values, request.flags)
    else:
        values = source.read(request.config, request.flags)
    if request.only_checks:
        values = without_planner(values)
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
    # Other people's text is never read as a plan, whose commands would run as they are written.
    if request.product == "branch" and not (
        wants_planner(config) or request.issue or request.only_checks
    ):
        plan = plans.of_task(task, str(request.task_path or "the task"))
    task_path = storable(str(request.task_path.resolve())) if request.task_path else None
    with aloop.hinted(repository.root):
        folder = loader.commands_folder(values, source.root)
        values, notes = defaults.with_detected(values, folder, request.product, scoped=bool(plan))
        inputs = Inputs(task, values, request.flags.given(), {}, task_path)
        inputs = _with_linked_files(inputs, request.task_path, repository.root)
        inputs, pipeline = checked_inputs(inputs, source.root, request.product, plan=plan)
    inputs = source.for_checkout(inputs)
    base_copy.check(repository, request.adoption, inputs, source)
    _refuse_a_strangers_branch(home, request, repository, base)
    if request.product == "branch":
        work_item.require(inputs)
    active_plan = ActivePlan(plan=plan, base=head.commit, base_tree=head.tree) if plan else None
    inherited = None
    if active_plan or request.span or request.integration:
        inherited = Progress(
            head=head.commit,
            tree=head.tree,
            active_plan=active_plan,
            integration=request.integration,
            finished=_writing_phases(request, pipeline) if request.only_checks else (),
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
        adoption=request.adoption,
        stands_in_for=request.stands_in_for,
    )
    notes = [*_config_notes(request, repository), *notes]
    draft = RunDraft(home, event, inputs, bool(request.branch), tuple(notes))
    return replace(draft, warnings=tuple(_check_and_warn(draft, request, repository, source.root)))


def _writing_phases(request: RunRequest, pipeline: Pipeline) -> tuple[str, ...]:
    """Return the phases in which a coder adds to a change, but for those that `--phases` names."""
    asked_for = set(request.flags.phases or ()) - {IMPLEMENT}
    return tuple(name for name in pipeline.names("agent") if name not in asked_for)


def _refuse_a_strangers_branch(
    home: Home, request: RunRequest, repository: Repository, base: Base
) -> None:
    """Raise for a run that would get a fork's code, and would treat it as the user's."""
    ids = [*request.queue_entry.parents] if request.queue_entry else []
    if request.flags.base_branch:
        ids += filter(None, [run_queries.branches(home, repository.address).get(base.branch)])
    for row in run_queries.by_id(home, ids).values():
        run = other_runs.load(home, row.id) if row.pr_url else None
        if run and run.has_strangers_code:
            raise InputError(
                f"run {run.id} has code from a fork, so no other run builds on it. For more: "
                f'loopd resume {run.id} --message "..."'
            )


def _repository(home: Home, request: RunRequest) -> Repository:
    if request.product not in BRANCH_PRODUCTS:
        return Repository.find(request.repo)
    repository = repos.find(home, request.repo, allow_stale=not request.online)
    is_a_strangers = request.adoption and request.adoption.trusted_base
    return repository.without_hooks() if is_a_strangers else repository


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


def _check_and_warn(
    draft: RunDraft, request: RunRequest, repository: Repository, settings: Path
) -> Iterator[str]:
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
    if request.product == "branch" and not (wants_planner(config) or request.only_checks):
        yield from plans.task_warnings(draft.inputs.task, str(request.task_path or "the task"))
    preflight.check_servers(repository, event.git_dir, config, event.pipeline, settings)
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
            publish_checks.check(repository, config)
        stacked = bool(queue_entry and queue_entry.after)
        yield from publish_checks.check_branches(repository, config, event, stacked=stacked)
    if queue_entry and not (
        config.base_branch or queue_entry.after or request.integration or request.span
    ):
        yield from preflight.default_branch_warnings(repository, event.base_branch, config)
    if queue_entry and repository.url and draft.home.shared:
        yield from preflight.portability_warnings(config, portable=draft.portable)


def require_tools(config: Config, pipeline: Pipeline) -> None:
    """Raise an `InputError` if this host lacks the run's sandbox, an engine or a notifier."""
    sandboxing.require(config.sandbox)
    for phase in engine_phases(pipeline):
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
    for phase in engine_phases(pipeline):
        engine_choice.first_choice(config, phase, here=False)
    for name, custom in config.phase.items():
        if custom.kind == "gate" and name in config.phases and not config.gate_commands(name):
            raise InputError(
                f"the gate {name!r} has nothing to run. Give [phase.{name}] `commands`."
            )
    frozen = inputs.templates if keep_templates else {}
    found = templates.read_templates(repo, config, pipeline, frozen)
    return replace(inputs, templates=found), pipeline
