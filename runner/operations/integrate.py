"""Creates an integration: a run that merges done runs into one branch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import listing
from loopd.config import loader, repos
from loopd.config.loader import Flags
from loopd.queries import branch_status, run_view
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.merges import preview
from loopd.runner.merges.members import builds_on
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.fold import apply_event
from loopd.statemachine.integration import Integration, Member
from loopd.statemachine.states import DONE
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import merging, remotes

TASK = "Merge finished runs into one branch that passes the checks"
DEFAULT_NAME = "integration"
_INHERITED_FLAGS = ("engine", "model", "effort", "engines", "preset")


def draft_integration(home: Home, members: Sequence[Member], request: RunRequest) -> RunDraft:
    """Return the run that would merge these members, which need not exist yet."""
    integration = Integration(members=tuple(members))
    draft = create.draft_run(home, replace(request, product="integration", integration=integration))
    if not merging.can_merge(repos.at(home, draft.event.repo).git):
        raise InputError(f"{merging.TOO_OLD}.")
    return draft


def select(
    home: Home, runs: Sequence[str], *, batch: str | None, repo: str | None, onto: str | None
) -> list[RunRow]:
    """Return the members: the named runs and the batch's, with the unmerged runs they build on.

    With neither, they are the repository's done runs that are not merged yet.
    """
    rows = [run_queries.find(home, name) for name in runs]
    for row in rows:
        _require_a_change(row)
    if batch is not None:
        rows += _of_batch(home, batch, repo)
    elif not runs:
        rows = _unmerged(home, run_view.repo_named(repo or "."), onto)
    places = list(dict.fromkeys(row.repo for row in rows))
    if len(places) > 1:
        raise InputError(
            f"these runs are in several repositories ({listing(places)}). Integrate those of each "
            "by themselves."
        )
    return _with_ancestors(home, rows)


def draft_for(
    home: Home,
    rows: Sequence[RunRow],
    *,
    name: str | None = None,
    onto: str | None = None,
    config: Path | None = None,
    flags: Flags | None = None,
    queue: bool = False,
    interactive: bool = False,
) -> RunDraft:
    """Return the integration of these runs. It has the config and the engines that they share."""
    if onto is not None and not onto.strip():
        raise InputError("--onto takes a branch, such as main.")
    given = replace(flags or Flags(), base_branch=onto or _unusual_trunk(home, rows))
    request = RunRequest(
        task=TASK,
        name=name or DEFAULT_NAME,
        repo=rows[0].repo,
        config=config or _shared_config(home, rows),
        flags=given.over(_shared_flags(home, rows)),
        interactive=interactive,
        queue_entry=QueueEntry() if queue else None,
    )
    return draft_integration(home, [Member(id=row.id, name=row.name) for row in rows], request)


def preview_of(draft: RunDraft) -> preview.Preview:
    return preview.of(Context(draft.home, apply_event(None, draft.event), draft.inputs))


def _require_a_change(row: RunRow) -> None:
    if row.product == "integration":
        raise InputError(
            f"run {row.id} is an integration itself. Name its members, or bring it up to date "
            f"with `loopd resume {row.id}`."
        )
    if row.product != "branch":
        raise InputError(f"run {row.id} only makes a {row.product}, so it has nothing to merge.")


def _of_batch(home: Home, batch: str, repo: str | None) -> list[RunRow]:
    """Return a batch's runs, oldest first. Of several repositories, `repo` or this one counts."""
    found = run_queries.newest(home, batch=run_queries.find_batch(home, batch).id)
    rows = [row for row in reversed(found) if row.product == "branch"]
    places = list(dict.fromkeys(row.repo for row in rows))
    if not places:
        raise InputError(f"batch {batch} has no run that makes a branch.")
    if repo is None and len(places) == 1:
        return rows
    chosen = run_view.repo_named(repo or ".")
    if chosen not in places:
        raise InputError(f"batch {batch} has runs in {listing(places)}. Choose one with --repo.")
    return [row for row in rows if row.repo == chosen]


def _unmerged(home: Home, repo: str, onto: str | None) -> list[RunRow]:
    """Return the done runs whose branches are waiting, if possible only those for this base."""
    done = reversed(run_queries.newest(home, repo=repo, statuses=[DONE]))
    rows = [row for row in done if row.product == "branch" and _is_waiting(home, row)]
    if not rows:
        raise InputError(
            f"{repo} has no done run that is still to be merged. Name the runs, or give --batch."
        )
    wanted = onto or _default_branch(home, repo)
    return [row for row in rows if _trunk(home, row) == wanted] or rows


def _is_waiting(home: Home, row: RunRow) -> bool:
    """Return whether a run's branch is neither merged nor deleted."""
    repository = repos.at(home, row.repo)
    refs = "refs/remotes/origin" if repository.url else "refs/heads"
    if not repository.git.commit_of(f"{refs}/{row.branch}"):
        return False
    standing = branch_status.detailed_view(home, row).standing
    return not (standing and standing.merged)


def _with_ancestors(home: Home, rows: list[RunRow]) -> list[RunRow]:
    """Add the unmerged runs that these build on, whose commits would come along anyway."""
    others = run_queries.newest(home, repo=rows[0].repo)
    found = {row.id: row for row in rows}
    pending = list(found.values())
    while pending:
        row = pending.pop()
        for other in others:
            is_parent = other.product == "branch" and builds_on(row, other)
            if is_parent and other.id not in found and _is_waiting(home, other):
                found[other.id] = other
                pending.append(other)
    return list(found.values())


def _unusual_trunk(home: Home, rows: Sequence[RunRow]) -> str | None:
    """Return the branch that the runs are meant for, unless that is the default branch."""
    starts = [row for row in rows if not any(builds_on(row, other) for other in rows)]
    trunks = list(dict.fromkeys(_trunk(home, row) for row in starts))
    if len(trunks) > 1:
        raise InputError(
            f"these runs are meant for different branches ({listing(trunks)}). Choose the base "
            "with --onto."
        )
    return None if trunks[0] == _default_branch(home, rows[0].repo) else trunks[0]


def _trunk(home: Home, row: RunRow) -> str:
    return branch_status.trunk(home, row).removeprefix("origin/")


def _default_branch(home: Home, repo: str) -> str | None:
    return remotes.default_branch(repos.at(home, repo), "origin")


def _shared_config(home: Home, rows: Sequence[RunRow]) -> Path | None:
    """Return the file that all the runs have used in place of the repository's own."""
    paths = {row.config_path for row in rows}
    path = Path(paths.pop() or "") if len(paths) == 1 else Path()
    usual = home.checkout(rows[0].repo) / loader.FILE_NAME
    return path if path.is_file() and path not in (usual, loader.user_file()) else None


def _shared_flags(home: Home, rows: Sequence[RunRow]) -> Flags:
    given = [other_runs.flags(home, row.id) for row in rows]
    first = {name: given[0].get(name) for name in _INHERITED_FLAGS}
    shared = {
        name: value
        for name, value in first.items()
        if all(value == each.get(name) for each in given)
    }
    return Flags(**shared)
