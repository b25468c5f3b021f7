"""Drafts the integrations that end a batch: one for each repository and base branch."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from loopd.common.errors import InputError
from loopd.config import loader
from loopd.config.loader import Flags
from loopd.queries import branch_status
from loopd.runner.operations import integrate, naming
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.integration import Member
from loopd.storage import run_queries
from loopd.storage.batches import Batch
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

T = TypeVar("T")
# Of a task's own keys, these say who works on it. The others are about that task alone.
_ENGINE_FLAGS = ("engine", "model", "effort", "engines")


@dataclass(frozen=True)
class PlannedMember:
    """A run to merge, with what decides which integration it joins, and that one's settings."""

    id: str
    name: str
    repo: str
    target: str
    """The branch that its work is meant for."""
    config: str | None
    named_base: str | None = None
    """That branch as the user has named it, if they have."""
    engines: Flags | None = None
    """Its engine flags. None for a run of an earlier night, which has no say in them."""
    preset: str | None = None

    @classmethod
    def of_row(cls, home: Home, row: RunRow) -> Self:
        target = branch_status.trunk(home, row).removeprefix("origin/")
        return cls(row.id, row.name, row.repo, target, row.config_path)


def members_of(home: Home, drafts: Sequence[RunDraft]) -> list[PlannedMember]:
    by_id = {draft.event.id: draft for draft in drafts}
    members = []
    for draft in drafts:
        created = draft.event
        target, named_base = _target(home, draft, by_id)
        config = created.config_file.path if created.config_file else None
        given = draft.inputs.flags
        engines = Flags(**{name: given[name] for name in _ENGINE_FLAGS if name in given})
        member = PlannedMember(created.id, created.name, created.repo, target, config, named_base)
        members.append(replace(member, engines=engines, preset=given.get("preset")))
    return members


def draft_all(
    home: Home, batch: Batch, members: Sequence[PlannedMember], flags: Flags, taken: Collection[str]
) -> list[RunDraft]:
    """Return the batch's integrations. `taken` has the names of its tasks."""
    groups = defaultdict(list)
    for member in members:
        groups[member.repo, member.target].append(member)
    targets_by_repo = Counter(repo for repo, _ in groups)
    names, drafts = set(taken), []
    for (repo, target), group in groups.items():
        words = [batch.name]
        if len(targets_by_repo) > 1:
            words.append(Path(repo).name.removesuffix(".git"))
        if targets_by_repo[repo] > 1:
            words.append(target)
        name = _free_name(words, names)
        names.add(name)
        try:
            drafts.append(_draft(home, batch, name, group, flags))
        except InputError as error:
            raise InputError(f"the integration for {repo}: {error}") from None
    return drafts


def _draft(
    home: Home, batch: Batch, name: str, group: Sequence[PlannedMember], flags: Flags
) -> RunDraft:
    repo, target = group[0].repo, group[0].target
    config = _shared(member.config for member in group)
    is_default = config in (None, str(home.checkout(repo) / loader.FILE_NAME))
    new = [member for member in group if member.engines]
    engines = _shared(member.engines for member in new) or flags
    shared = replace(engines, preset=_shared(member.preset for member in new))
    named_base = next(filter(None, (member.named_base for member in group)), None)
    request = RunRequest(
        task=integrate.TASK,
        name=name,
        repo=repo,
        config=Path(config) if config and not is_default and Path(config).exists() else None,
        flags=replace(shared, base_branch=named_base),
        queue_entry=QueueEntry(batch=batch.id),
        online=not batch.schedule,
    )
    members = [Member(id=member.id, name=member.name) for member in group]
    draft = integrate.draft_integration(home, members, request)
    if _base_of(draft) == target:
        return draft
    # A base is named only where it must be, since a named one may have commits that are not pushed.
    request = replace(request, flags=replace(shared, base_branch=target))
    return integrate.draft_integration(home, members, request)


def _target(home: Home, draft: RunDraft, drafts: Mapping[str, RunDraft]) -> tuple[str, str | None]:
    """Return the branch that a run is meant for, and how the user has named it.

    A stacked run is meant for the same as its first parent in the repository.
    """
    queue_entry = draft.event.queue_entry
    parents = list(queue_entry.parents if queue_entry else ())
    while parents:
        id = parents.pop(0)
        parent = drafts.get(id)
        if parent is None:
            row = run_queries.find(home, id)
            if row.repo == draft.event.repo:
                return PlannedMember.of_row(home, row).target, None
        elif parent.event.repo == draft.event.repo:
            draft, queue_entry = parent, parent.event.queue_entry
            parents = list(queue_entry.parents if queue_entry else ())
    return _base_of(draft), draft.inputs.config.base_branch


def _base_of(draft: RunDraft) -> str:
    return draft.event.base_branch.removeprefix(f"{draft.inputs.config.remote}/")


def _shared(values: Iterable[T]) -> T | None:
    """Return the value if all are the same."""
    found = list(values)
    return found[0] if found and found.count(found[0]) == len(found) else None


def _free_name(words: list[str], taken: Collection[str]) -> str:
    stem = "-".join([*(naming.slug(word, 24) for word in words), "integration"])
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
