"""Checks a batch whole, and then queues it in one transaction."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Self

from sqlalchemy import Connection

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config import presets, repos
from loopd.config.loader import Flags
from loopd.config.taskfile import TaskFile
from loopd.runner.operations import create, naming, preflight
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.scheduler.batches import integrations, parse
from loopd.scheduler.batches.integrations import PlannedMember
from loopd.scheduler.batches.model import Task
from loopd.statemachine import states
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.records import storable
from loopd.storage import batches
from loopd.storage.batches import Batch, LatestRun
from loopd.storage.home import Home
from loopd.workspace import git
from loopd.workspace.repository import Repository

MAX_PROBLEMS = 20
_CLOSED_ITEMS = ("DONE", "UNDER REVIEW")


@dataclass(frozen=True)
class CheckedBatch:
    """A batch that has passed every check, and does not exist yet."""

    batch: Batch
    drafts: list[RunDraft]
    skipped: dict[str, str]
    """Why each task is skipped, by its name."""
    warnings: list[str]
    integrations: list[RunDraft] = field(default_factory=list)

    @classmethod
    def empty(cls, batch: Batch) -> Self:
        return cls(batch, drafts=[], skipped={}, warnings=[])

    @classmethod
    def of(
        cls,
        home: Home,
        batch: Batch,
        drafts: list[RunDraft],
        skipped: dict[str, str],
        warnings: Sequence[str] = (),
    ) -> Self:
        """Return the batch with its drafts' warnings. It stays on this host if one of them must."""
        if not all(draft.portable for draft in drafts):
            batch = replace(batch, host=home.host)
        distinct = dict.fromkeys([*warnings, *_warnings(drafts, batch)])
        return cls(batch, drafts, skipped, list(distinct))

    def integrating(self, home: Home, members: Sequence[PlannedMember], flags: Flags) -> Self:
        """Return the batch with the integrations that merge these runs at its end."""
        names = {*(member.name for member in members), *self.skipped}
        drafts = integrations.draft_all(home, self.batch, members, flags, names)
        is_portable = all(draft.portable for draft in drafts)
        batch = self.batch if is_portable else replace(self.batch, host=home.host)
        return replace(self, batch=batch, integrations=drafts)

    def enqueue(self, connection: Connection, actor: str) -> list[str]:
        batches.add(connection, self.batch)
        ids = [draft.enqueue(connection, actor).id for draft in (*self.drafts, *self.integrations)]
        batches.add_runs(connection, self.batch.id, ids)
        return ids


def new_batch(path: Path, name: str | None = None) -> Batch:
    if path == parse.STDIN:
        return Batch(naming.new_id(), name or "stdin", str(path))
    if not path.is_fifo():  # a pipe, as from <(jq ...), resolves to a name that cannot be opened
        path = path.expanduser().resolve()
    return Batch(naming.new_id(), name or storable(path.stem) or "batch", storable(str(path)))


def default_repo(path: Path, given: str | None) -> str:
    """Return the given repository, else the one that the batch is in, else the current folder."""
    if given is not None:
        return repos.url_in(given) or str(Repository.find(given).root)
    try:
        return str(Repository.find(str(path if path.is_dir() else path.parent)).root)
    except InputError:
        return str(Path.cwd())


@git.cached_queries()  # the tasks mostly ask the same of one repository
def check(
    home: Home,
    batch: Batch,
    repo: str,
    flags: Flags,
    earlier: Mapping[str, LatestRun] | None = None,
) -> CheckedBatch:
    """Check every task and draft its run, or raise one error that lists all the problems.

    The flags win over a task's own keys. For a schedule, `earlier` has its latest run of each task.
    """
    parsed = parse.read(Path(batch.path))
    batch = replace(
        batch, jobs=batch.jobs or parsed.jobs, budget_usd=batch.budget_usd or parsed.budget_usd
    )
    earlier = earlier or {}
    ids = {name: run.id for name, run in earlier.items()}
    problems = parsed.problems or list(_name_problems(parsed.tasks, known={*ids, *parsed.skipped}))
    skipped = parsed.skipped | _already_run(parsed.tasks, earlier)
    drafts: dict[str, RunDraft] = {}
    tasks = parsed.tasks if problems else _parents_first(parsed.tasks)
    for task in tasks:
        if task.name in skipped:
            continue
        parents = [ids[name] for name in task.keys.after if name in ids]
        queue_entry = QueueEntry(batch=batch.id, priority=task.keys.priority).with_parents(parents)
        try:
            draft = create.draft_run(
                home, _run_request(task, repo, flags, queue_entry, online=not batch.schedule)
            )
        except InputError as error:
            problems.append(f"{task.source}: {error}")
            continue
        status = _closed_status(draft)
        if status:
            skipped[task.name] = f"its status is {status}"
        else:
            drafts[task.name] = draft
            ids[task.name] = draft.event.id
    _raise_if_any([*problems, *_branch_problems(drafts)])
    in_order = [drafts[task.name] for task in parsed.tasks if task.name in drafts]
    return CheckedBatch.of(home, batch, in_order, skipped, parsed.warnings)


def _name_problems(tasks: list[Task], known: Container[str]) -> Iterator[str]:
    seen: dict[str, Task] = {}
    for task in tasks:
        first = seen.setdefault(task.name, task)
        if first is not task:
            yield f"{task.source}: {first.source} is also called {task.name}. Give one a `name`."
    for task in tasks:
        for name in task.keys.after:
            if name == task.name:
                yield f"{task.source}: `after` names the task itself. Take {name!r} out of it."
            elif name not in seen and name not in known:
                hint = nearest(name, seen) or " Name a task of this batch."
                if "," in name:
                    hint = ' Write several as a list: ["a", "b"].'
                yield f"{task.source}: `after` names {name!r}, and there is no such task.{hint}"


def _parents_first(tasks: list[Task]) -> list[Task]:
    by_name = {task.name: task for task in tasks}
    parents = {task.name: task.keys.after for task in tasks}
    try:
        names = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(
            f"{by_name[cycle[0]].source}: `after` forms a cycle: {' → '.join(cycle)}. "
            "Take it out of one of these tasks."
        ) from None
    return [by_name[name] for name in names if name in by_name]


def _already_run(tasks: list[Task], earlier: Mapping[str, LatestRun]) -> dict[str, str]:
    """Return the reason for each task that is skipped because of an earlier run, by its name."""
    skipped = {}
    for task in tasks:
        run = earlier.get(task.name)
        if run is None or run.state == states.CANCELLED:
            continue
        if run.state != states.DONE:
            skipped[task.name] = f"run {run.id} is not finished"
        elif not task.keys.repeat:
            skipped[task.name] = f"run {run.id} has done it"
    return skipped


def _run_request(
    task: Task, repo: str, flags: Flags, queue_entry: QueueEntry, *, online: bool
) -> RunRequest:
    keys = task.keys
    own = Flags.parse(**keys.model_dump(include={flag.name for flag in fields(Flags)}))
    return RunRequest(
        task=task.text,
        task_path=task.file,
        name=task.name,
        repo=keys.repo or repo,
        branch=keys.branch,
        config=Path(keys.config) if keys.config else None,
        flags=flags.over(own),
        queue_entry=queue_entry,
        online=online,
    )


def _closed_status(draft: RunDraft) -> str | None:
    """Return the status of a finished work item. Such items stay in their folder."""
    if draft.inputs.config.preset != presets.WORK_ITEM:
        return None
    status = (TaskFile(draft.inputs.task).status or "").upper()
    return status if status in _CLOSED_ITEMS else None


def _branch_problems(drafts: Mapping[str, RunDraft]) -> Iterator[str]:
    fixed = [draft.event for draft in drafts.values() if draft.fixed_branch]
    named = Counter((event.repo, event.branch) for event in fixed)
    for (_, branch), times in named.items():
        if times > 1:
            yield f"{times} tasks have the branch {branch}. Each run needs one of its own."


def _warnings(drafts: list[RunDraft], batch: Batch) -> Iterator[str]:
    several = len({draft.event.repo for draft in drafts}) > 1
    for draft in drafts:
        for warning in draft.warnings:
            yield f"{draft.event.repo}: {warning}" if several else warning
        if batch.budget_usd:
            yield from preflight.batch_budget_warnings(draft.inputs.config, draft.event.pipeline)


def _raise_if_any(problems: list[str]) -> None:
    if not problems:
        return
    lines = problems[:MAX_PROBLEMS]
    if len(problems) > MAX_PROBLEMS:
        lines.append(f"… and {len(problems) - MAX_PROBLEMS} more.")
    raise InputError("\n".join([*lines, "Nothing was queued."]))
