"""Frees the disk space of finished runs. Their journals and the refs to their commits stay."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from loopd.common.errors import LoopdError, OwnedError
from loopd.common.redaction import Secrets
from loopd.config import repos
from loopd.queries import branch_status, disk_usage, history
from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.runner.operations.cleaning import unused_caches
from loopd.statemachine import states
from loopd.statemachine.events import RunCleaned
from loopd.statemachine.table import next_state
from loopd.storage import locks, log_tails, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal, user
from loopd.storage.rows import RunRow
from loopd.workspace import files
from loopd.workspace.checkout import conversion
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Repository

# These are small, and a run that is reopened or forked needs them for what the journal masks.
# `review.md` is the only result of `loopd review`.
_KEPT_FILES = ("brief-*.json", "plan*.md", "steps/*/plan.md", "steps/*/review.md")
_PRINT_UNSAVED_WORK = (
    "git status --porcelain -unormal; "
    "git rev-list -1 HEAD --branches --not --remotes --tags --alternate-refs"
)
_IN_USE = "another process is using it"


@dataclass(frozen=True)
class CleanDecision:
    """What `clean` does with one run."""

    row: RunRow
    kept: str | None = None
    """The reason why nothing is removed, if there is one."""
    paths: list[Path] = field(default_factory=list)
    size: int = 0
    merged_tip: str | None = None
    """The commit of the run's branch, if the branch is to be deleted too."""
    is_merged: bool = False


Decider = Callable[[Home, RunRow, list[RunRow]], CleanDecision]


def find_cleanable(home: Home, *, merged: bool, before: str | None) -> Iterator[CleanDecision]:
    """Yield a decision for each finished run that has something to remove, oldest first."""
    rows = run_queries.newest(home)
    repos.refresh_clones(home, (row.repo for row in rows if not row.cleaned))
    unfinished = [row for row in rows if row.state not in states.ENDED]
    for row in reversed(rows):
        if row.state in states.ENDED and (before is None or row.updated_at < before):
            decision = decide(home, row, unfinished)
            if (decision.paths or decision.merged_tip) and (decision.is_merged or not merged):
                yield decision


def clean_run(database: Database, preview: CleanDecision) -> CleanDecision:
    """Remove a run's files and the caches that no run needs, and return what was done."""
    decision = remove_run(database, preview, decide, user())
    if not decision.kept:
        unused_caches.remove(database.home)
    return decision


def remove_run(
    database: Database, preview: CleanDecision, decider: Decider, actor: str
) -> CleanDecision:
    """Remove a run's files, and return what was done.

    The decision is made again under the run's lock, since the user may have resumed or edited it.
    """
    home = database.home
    run_id = preview.row.id
    if preview.row.elsewhere:
        return _clean_local_remains(database, preview)
    try:
        journal = Journal.claim(database, run_id)
    except OwnedError:
        return CleanDecision(preview.row, kept=_IN_USE)
    with journal:
        decision = decider(home, run_queries.find(home, run_id), run_queries.unfinished(home))
        if decision.kept:
            return decision
        event = RunCleaned(branch_deleted=decision.merged_tip is not None)
        journal.append(event, next_state(journal.run, event), actor, Secrets())
        _remove(home, decision)
        if home.shared:
            log_tails.drop(database, run_id)
    return decision


def _clean_local_remains(database: Database, preview: CleanDecision) -> CleanDecision:
    """Remove this host's files of a run that has moved. Only its new host may journal anything."""
    home = database.home
    run_id = preview.row.id
    with locks.acquire(home.owner_lock(run_id)) or nullcontext() as lock:
        context = Context(home, history.last_valid_state(database, run_id))
        if not (lock and context.is_elsewhere):
            return CleanDecision(preview.row, kept=_IN_USE)
        if context.repository.root.is_dir():
            handoff.remove_stale_workspace(context)
        for path in preview.paths:
            files.remove(path)
    return preview


def decide(
    home: Home, row: RunRow, unfinished: list[RunRow], spared: tuple[str, ...] = ()
) -> CleanDecision:
    """Return what can be removed of a run, without removing anything.

    `spared` has patterns for further files in the run's folder that are to stay.
    """
    if row.state not in states.ENDED:
        return CleanDecision(row, kept="it is not finished")
    workspace = Path(row.worktree)
    folder = home.run(row.id)
    if row.elsewhere:
        records = _contents_except(folder, _matches(folder, spared)) if spared else [folder]
        remains = list(filter(Path.exists, (home.workspace(row.id), *records)))
        is_merged = bool(remains) and has_merged(home, row)
        return CleanDecision(row, None, remains, disk_usage.size(*remains), is_merged=is_merged)
    paths = [
        *_contents_except(folder, _matches(folder, (*_KEPT_FILES, *spared))),
        *_unused_scratch_repository(home, row),
        *filter(os.path.lexists, (workspace, trash_of(workspace))),
    ]
    repository = repos.at(home, row.repo)
    tip = repository.git.commit_of(f"refs/heads/{row.branch}") if repository.root.is_dir() else None
    if not (paths or tip):
        return CleanDecision(row)
    is_merged = has_merged(home, row)
    merged_tip = None
    try:
        kept = _reason_to_keep(home, row, repository)
        if tip and is_merged and _can_delete_branch(row, repository, unfinished):
            merged_tip = tip
    except LoopdError as error:
        kept = str(error)
    return CleanDecision(row, kept, paths, disk_usage.size(*paths), merged_tip, is_merged)


def _unused_scratch_repository(home: Home, row: RunRow) -> list[Path]:
    """Return the repository of an evaluation's run, unless a fork of that run still needs it."""
    root = Path(row.repo)
    if not (home.is_scratch(row.repo) and root.exists()):
        return []
    others = (each for each in run_queries.newest(home, repo=row.repo) if each.id != row.id)
    return [root] if all(each.cleaned for each in others) else []


def _awaits_a_score(home: Home, row: RunRow) -> bool:
    if not (row.batch and row.state == states.DONE and home.scratch_repository(row.id).exists()):
        return False
    is_wanted = (home.evaluations / row.batch).exists()
    return is_wanted and not home.score_file(row.batch, row.id).exists()


def has_merged(home: Home, row: RunRow) -> bool:
    standing = branch_status.detailed_view(home, row).standing
    return standing is not None and standing.merged


def _reason_to_keep(home: Home, row: RunRow, repository: Repository) -> str | None:
    """Return why removing the run's workspace could lose work, if it could."""
    if _awaits_a_score(home, row):
        return f"it is not scored yet. `loopd eval {row.batch}` does that"
    workspace = branch_status.workspace_of(home, row, repository)
    if not workspace.path.exists():
        return None
    if not (repository.root.is_dir() and workspace.exists):
        return f"git cannot tell whether all in {workspace.path} is saved. Delete it yourself"
    if (conversion.entry_of(workspace.source.common_dir, workspace.path) / "locked").exists():
        return "its worktree is locked"
    status = workspace.status()
    if status.dirty:
        return f"it has uncommitted work in {workspace.path}"
    # What the coder has stashed or left on other branches is older than the run's end.
    # The copies of the user's refs may name commits that their `git gc` has removed.
    every_ref = ("--ignore-missing", "--all")
    newer = workspace.git("rev-list", *every_ref, f"--since={row.updated_at}").split()
    is_imported = repository.git.ask("for-each-ref", "--count=1", "--contains", status.head)
    if not (is_imported and all(map(repository.git.commit_of, newer))):
        return f"it has commits that are on no branch of yours, in {workspace.path}"
    # A submodule's repository is deleted with the workspace.
    for_each_submodule = ("submodule", "--quiet", "foreach", "--recursive")
    if (workspace.path / ".gitmodules").exists() and workspace.git(
        *for_each_submodule, _PRINT_UNSAVED_WORK
    ):
        return f"a submodule in {workspace.path} has work that is not pushed"
    return None


def dependent_of(row: RunRow, unfinished: list[RunRow]) -> RunRow | None:
    """Return an unfinished run that builds on this one, merges it, or has its branch's name."""
    for other in unfinished:
        if other.repo == row.repo and (
            row.id in (*other.parents, *other.member_ids)
            or row.branch in (other.branch, other.base_branch)
        ):
            return other
    return None


def _can_delete_branch(row: RunRow, repository: Repository, unfinished: list[RunRow]) -> bool:
    """Return whether the branch is still this run's, and nothing else needs it.

    A later run may have taken the name, and an unfinished one may build on the branch or merge it.
    """
    branch = row.branch
    other_checkouts = [
        path for path in repository.checkouts_of(branch) if path != Path(row.worktree)
    ]
    contains_the_work = repository.git.is_ancestor(row.head, f"refs/heads/{branch}")
    if dependent_of(row, unfinished) or other_checkouts or not contains_the_work:
        return False
    return not Source(repository.git, repository.root).is_being_rebased(branch)


def _remove(home: Home, decision: CleanDecision) -> None:
    """Delete the run's workspace and files, and its branch if that is merged.

    The workspace is renamed first, because a half-deleted one would look like uncommitted work
    after a crash. It is deleted last, and so shows that a crash has left something.
    """
    row = decision.row
    repository = repos.at(home, row.repo)
    workspace = Path(row.worktree)
    trash = trash_of(workspace)
    if workspace.exists():
        files.remove(trash)
        workspace.rename(trash)
    if repository.root.is_dir():
        with suppress(LoopdError):
            branch_status.workspace_of(home, row, repository).remove()
    if decision.merged_tip:
        repository.git("update-ref", f"refs/loopd/{row.id}/merged", decision.merged_tip)
        repository.git("update-ref", "-d", f"refs/heads/{row.branch}", decision.merged_tip)
    for path in (*decision.paths, trash):
        files.remove(path)


def trash_of(workspace: Path) -> Path:
    return workspace.with_name(f"{workspace.name}.removed")


def _matches(folder: Path, patterns: tuple[str, ...]) -> set[Path]:
    return {path for pattern in patterns for path in folder.glob(pattern)}


def _contents_except(folder: Path, keep: set[Path]) -> Iterator[Path]:
    if not folder.is_dir():
        return
    for path in folder.iterdir():
        if any(path in kept.parents for kept in keep):
            yield from _contents_except(path, keep)
        elif path not in keep:
            yield path
