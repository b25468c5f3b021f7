"""Finds out whether a run's branch is edited, behind, in conflict or merged, with no fetch."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import LoopdError
from loopd.config import repos
from loopd.queries import consultations, edits, escalation, run_sandbox, run_view
from loopd.queries.run_view import BranchStatus, RunView
from loopd.statemachine import states
from loopd.storage import integration_queries, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import refs, remotes
from loopd.workspace.git import Git
from loopd.workspace.merging.landing import Landing, trial_merge
from loopd.workspace.repository import Repository
from loopd.workspace.sandbox import SandboxUnavailable
from loopd.workspace.workspace import Workspace


def detailed_view(home: Home, row: RunRow) -> RunView:
    """Return a run's view with what only its journal or git knows."""
    repository = repos.at(home, row.repo)
    reachable = repository.root.is_dir() and (repository.url or not row.elsewhere)
    edited, standing = False, None
    if row.has_branch and row.phase and reachable:
        with suppress(LoopdError):
            local = None if row.elsewhere else repository.git.commit_of(f"refs/heads/{row.branch}")
            tip = local or row.head
            edited = edits.can_be_edited(row) and _is_edited(home, row, repository, tip)
            standing = _compare_with_trunk(home, row, repository, tip)
    view = run_view.view(row, edited=edited, standing=standing)
    docs_skipped = row.status == states.DONE and _docs_skipped(home, row)
    return replace(
        view,
        docs_skipped=docs_skipped,
        escalation=escalation.of_run(home, row.id),
        settled_questions=consultations.of_run(home, row.id),
    )


def fingerprint(home: Home, row: RunRow) -> str:
    """Return the commits that `detailed_view` compares, with one git command."""
    repository = repos.at(home, row.repo)
    if not (row.has_branch and row.phase and repository.root.is_dir()):
        return ""
    commits = ""
    with suppress(LoopdError):
        name = trunk(home, row)
        patterns = [f"refs/heads/{row.branch}", f"refs/heads/{name}", f"refs/remotes/{name}"]
        patterns += [f"refs/remotes/*/{name}", "refs/remotes/*/HEAD"]
        # The branch may track one of another name.
        fields = "--format=%(objectname) %(upstream:track)"
        commits = repository.git("for-each-ref", fields, *patterns)
    return f"{commits} {edits.can_be_edited(row) and refs.head_of(Path(row.worktree))}"


def trunk(home: Home, row: RunRow) -> str:
    """Return the branch that the work is meant for. A stacked run has its first ancestor's."""
    while row.product != "integration":
        parents = (run_queries.find(home, id) for id in row.parents)
        # Any other parent only decides the order of the runs.
        parent = next((one for one in parents if one.repo == row.repo and one.has_branch), None)
        if not parent:
            break
        row = parent
    return row.base_branch


def is_merged(git: Git, base: str, head: str, target: str) -> bool:
    """Return whether the change from `base` to `head` is in `target`, and is not reverted.

    A merge, a squash merge or a rebase counts, even if those lines have changed again since.
    """
    return Landing(git, base, head, target).is_merged()


def has_landed(home: Home, git: Git, row: RunRow, tip: str, target: str) -> bool:
    """Return whether `target` has a run's work up to `tip`, by itself or through an integration.

    There, a resolution or a repair may have changed the run's lines before they arrived.
    """
    landing = Landing(git, row.base, tip, target)
    arrivals = landing.arrivals()
    if arrivals and not landing.is_reverted(arrivals):
        return True
    for base, head in _integrations_with(home, git, row, tip):
        arrivals |= Landing(git, base, head, target).arrivals()
    return bool(arrivals) and not landing.is_reverted(arrivals)


def is_edited(home: Home, row: RunRow, repository: Repository) -> bool:
    """Return whether the user has changed a stopped run's branch or workspace."""
    tip = repository.git.commit_of(f"refs/heads/{row.branch}") or row.head
    return edits.can_be_edited(row) and _is_edited(home, row, repository, tip)


def workspace_of(home: Home, row: RunRow, repository: Repository) -> Workspace:
    sandbox = run_sandbox.for_looking(home, row.id, repository)
    path, folder = Path(row.worktree), home.run(row.id)
    return Workspace(repository, path, row.id, folder, home.mark(row.id), sandbox)


def _docs_skipped(home: Home, row: RunRow) -> bool:
    with suppress(LoopdError, ValueError):  # a run with a damaged journal is still shown
        last = run_queries.last_event_in(home, row.id, states.DOCS)
        return bool(last and json.loads(last).get("by_reviewers"))
    return False


def _is_edited(home: Home, row: RunRow, repository: Repository, tip: str) -> bool:
    """Return whether the user has changed the branch or the workspace.

    Uncommitted changes count only in a done run, because otherwise they may be the coder's.
    """
    workspace = workspace_of(home, row, repository)
    if tip != row.head or not workspace.exists or row.reason == "unsafe_commit":
        return tip != row.head
    try:
        status = workspace.status()
    except SandboxUnavailable:
        return False
    return bool(status.head != tip or (status.dirty and row.status == states.DONE))


def _compare_with_trunk(
    home: Home, row: RunRow, repository: Repository, tip: str
) -> BranchStatus | None:
    git, base, name = repository.git, row.base, trunk(home, row)
    # In a fork, a pull request is merged upstream first.
    tips, upstream = _tips(git, name)
    if not tips:
        tips, _ = _tips(git, remotes.default_branch(repository, "origin") or "")
    if not tips:
        return None
    targets = tips | ({f"upstream/{name}": upstream} if upstream else {})
    if set(targets.values()) == {base}:
        return BranchStatus(next(iter(tips)), merged=False, behind=0, conflicts=[])
    for label, commit in targets.items():
        if has_landed(home, git, row, tip, commit):
            return BranchStatus(label, merged=True, behind=0, conflicts=[])
    behind = {
        label: int(git("rev-list", "--count", commit, f"^{tip}")) for label, commit in tips.items()
    }
    label = max(behind, key=lambda label: behind[label])
    if not behind[label]:
        return BranchStatus(label, merged=False, behind=0, conflicts=[])
    merged = trial_merge(git, tips[label], tip)
    conflicts = merged.conflicts if merged else None
    return BranchStatus(label, merged=False, behind=behind[label], conflicts=conflicts)


def _integrations_with(home: Home, git: Git, row: RunRow, tip: str) -> set[tuple[str, str]]:
    """Return the base and the head of each integration that has merged the run's commit."""
    ranges = set()
    for integration in integration_queries.with_member(home, row.id):
        member = next(each for each in run_view.members_of(integration) if each.id == row.id)
        if not member.is_included or tip == row.base:
            continue
        # The user may have added commits to the branch, which `clean` may have deleted since.
        names = (f"refs/loopd/{integration.id}/merged", f"refs/heads/{integration.branch}")
        heads = {git.commit_of(name) for name in (integration.head, *names)}
        ranges |= {
            (integration.base, head) for head in heads if head and git.is_ancestor(tip, head)
        }
    return ranges


def _tips(git: Git, branch: str) -> tuple[dict[str, str], str | None]:
    """Return the commits of a local branch and of its remote-tracking branch, by name.

    Also return the branch's commit on the remote that is called `upstream`.
    """
    if not branch:
        return {}, None
    tracked = git.ask("rev-parse", "-q", "--verify", "--abbrev-ref", f"{branch}@{{upstream}}")
    other = tracked or f"origin/{branch}"
    remote_refs = (f"refs/remotes/{name}" for name in (branch, other, f"upstream/{branch}"))
    local, remote, fetched, upstream = git.commits_of(f"refs/heads/{branch}", *remote_refs)
    tips = ((branch, local or remote), (other, fetched if other != branch else None))
    return {label: commit for label, commit in tips if commit}, upstream
