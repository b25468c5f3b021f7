"""Checks a batch whole, and then queues it in one transaction."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from sqlalchemy import Connection

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.config import presets, repos
from loopd.config.loader import Flags
from loopd.config.taskfile import TaskFile
from loopd.runner.operations import create, naming, preflight
from loopd.runner.operations.create import RunDraft
from loopd.scheduler.batches import parse
from loopd.scheduler.batches.parse import Task
from loopd.statemachine import states
from loopd.statemachine.events import QueueEntry
from loopd.statemachine.records import storable
from loopd.storage import batches
from loopd.storage.batches import Batch
from loopd.storage.home import Home
from loopd.workspace import git
from loopd.workspace.repository import Repository

MOST_PROBLEMS = 20
_CLOSED_ITEMS = ("DONE", "UNDER REVIEW")


@dataclass(frozen=True)
class CheckedBatch:
    """A batch that has passed every check, and does not exist yet."""

    batch: Batch
    drafts: list[RunDraft]
    skipped: dict[str, str]
    """Why, by the task's name."""
    warnings: list[str]

    def enqueue(self, connection: Connection, actor: str) -> list[str]:
        batches.add(connection, self.batch)
        ids = [draft.enqueue(connection, actor).id for draft in self.drafts]
        batches.add_runs(connection, self.batch.id, ids)
        return ids


def new_batch(path: Path, name: str | None = None) -> Batch:
    path = path.expanduser().resolve()
    return Batch(naming.new_id(), name or storable(path.stem) or "batch", storable(str(path)))


def default_repo(path: Path, given: str | None) -> str:
    """The one that is given, else the one that the batch lies in, else the one we are in."""
    if given is not None:
        return repos.url_in(given) or str(Repository.find(given).root)
    try:
        return str(Repository.find(str(path if path.is_dir() else path.parent)).root)
    except InputError:
        return str(Path.cwd())


@git.cached_queries()  # the tasks mostly ask the same of one repository
def check(
    home: Home, batch: Batch, repo: str, earlier: Mapping[str, tuple[str, str]] | None = None
) -> CheckedBatch:
    """`earlier` has the id and state of a schedule's last run of each task."""
    listed = parse.read(Path(batch.path))
    batch = batch._replace(
        jobs=batch.jobs or listed.jobs, budget_usd=batch.budget_usd or listed.budget_usd
    )
    earlier = earlier or {}
    ids = {name: run_id for name, (run_id, _) in earlier.items()}
    problems = listed.problems or list(_about_names(listed.tasks, known=ids))
    skipped = {t.name: why for t in listed.tasks if (why := _ran(t, earlier.get(t.name)))}
    drafts: dict[str, RunDraft] = {}
    for task in _parents_first(listed.tasks) if not problems else listed.tasks:
        if task.name in skipped:
            continue
        after = ids.get(task.keys.after or "")
        queue_entry = QueueEntry(batch=batch.id, priority=task.keys.priority, after=after)
        try:
            draft = create.draft_run(
                home, _order(task, repo, queue_entry, online=not batch.schedule)
            )
        except InputError as error:
            problems.append(f"{task.source}: {error}")
            continue
        if status := _closed_status(draft):
            skipped[task.name] = f"its status is {status}"
        else:
            drafts[task.name], ids[task.name] = draft, draft.event.id
    _refuse([*problems, *_about_branches(drafts)])
    in_order = [drafts[task.name] for task in listed.tasks if task.name in drafts]
    warnings = dict.fromkeys([*listed.warnings, *_warnings(in_order, batch)])
    if not all(draft.portable for draft in in_order):
        batch = batch._replace(host=home.host)
    return CheckedBatch(batch, in_order, skipped, list(warnings))


def _about_names(tasks: list[Task], known: Mapping[str, str]) -> Iterator[str]:
    seen: dict[str, Task] = {}
    for task in tasks:
        if (first := seen.setdefault(task.name, task)) is not task:
            yield f"{task.source}: {first.source} is also called {task.name}. Give one a `name`."
    for task in tasks:
        if (after := task.keys.after) and after not in seen and after not in known:
            hint = nearest(after, seen) or " Name a task of this batch."
            yield f"{task.source}: `after` names {after!r}, and there is no such task.{hint}"


def _parents_first(tasks: list[Task]) -> list[Task]:
    by_name = {task.name: task for task in tasks}
    parents = {task.name: filter(None, [task.keys.after]) for task in tasks}
    try:
        names = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(
            f"{by_name[cycle[0]].source}: `after` forms a cycle: {' → '.join(cycle)}. "
            "Take it out of one of these tasks."
        ) from None
    return [by_name[name] for name in names if name in by_name]


def _ran(task: Task, last: tuple[str, str] | None) -> str | None:
    if last is None or last[1] == states.CANCELLED:
        return None
    if last[1] != states.DONE:
        return f"run {last[0]} is not finished"
    return None if task.keys.repeat else f"run {last[0]} has done it"


def _order(task: Task, repo: str, queue_entry: QueueEntry, *, online: bool) -> create.RunRequest:
    keys = task.keys
    return create.RunRequest(
        task=task.text,
        task_path=task.file,
        name=task.name,
        repo=keys.repo or repo,
        branch=keys.branch,
        config=Path(keys.config) if keys.config else None,
        flags=Flags(**{flag.name: getattr(keys, flag.name) for flag in fields(Flags)}),
        queue_entry=queue_entry,
        online=online,
    )


def _closed_status(draft: RunDraft) -> str | None:
    """A folder of work items keeps those that are finished."""
    if draft.inputs.config.preset != presets.WORK_ITEM:
        return None
    status = (TaskFile(draft.inputs.task).status or "").upper()
    return status if status in _CLOSED_ITEMS else None


def _about_branches(drafts: Mapping[str, RunDraft]) -> Iterator[str]:
    named = Counter((d.event.repo, d.event.branch) for d in drafts.values() if d.fixed_branch)
    for (_, branch), times in named.items():
        if times > 1:
            yield f"{times} tasks have the branch {branch}. Each run needs one of its own."


def _warnings(drafts: list[RunDraft], batch: Batch) -> Iterator[str]:
    several = len({draft.event.repo for draft in drafts}) > 1
    for draft in drafts:
        yield from (f"{draft.event.repo}: " * several + warning for warning in draft.warnings)
        if batch.budget_usd:
            yield from preflight.about_a_shared_budget(draft.inputs.config, draft.event.pipeline)


def _refuse(problems: list[str]) -> None:
    if not problems:
        return
    more = [f"… and {len(problems) - MOST_PROBLEMS} more."] * (len(problems) > MOST_PROBLEMS)
    raise InputError("\n".join([*problems[:MOST_PROBLEMS], *more, "Nothing was queued."]))
