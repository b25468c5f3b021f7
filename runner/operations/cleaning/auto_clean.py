"""Decides what `auto_clean` removes of a run. Nobody is asked, so it spares more than `clean`."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.config import repos
from loopd.config.snapshot import Inputs
from loopd.queries import branch_status, history
from loopd.runner.operations.cleaning import clean
from loopd.runner.operations.cleaning.clean import CleanDecision
from loopd.statemachine import states
from loopd.storage import forge_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

ACTOR = "auto_clean"
# What loopd has moved out of a workspace may be an edit by hand.
_SET_ASIDE = ("steps/*/aside/*", "workspace-*", "old-git-*", "unsaved-work-*")


def clean_if_due(
    database: Database, row: RunRow, unfinished: list[RunRow], before: str
) -> CleanDecision | None:
    """Clean a run that is merged or has ended before that time. Return None if nothing is due."""
    home = database.home
    if row.state not in states.ENDED:
        return None
    is_old = row.updated_at < before
    if not (is_old or _is_half_cleaned(row) or clean.has_merged(home, row)):
        return None
    in_use = _use_on_the_forge(database, row, is_old=is_old)

    def decide(home: Home, now: RunRow, unfinished: list[RunRow]) -> CleanDecision:
        if now.seq != row.seq:
            return CleanDecision(now, kept="it has just changed")
        dependent = clean.dependent_of(now, unfinished)
        if dependent:
            return CleanDecision(now, kept=f"{dependent.id} {dependent.name} still needs it")
        decision = clean.decide(home, now, unfinished, _SET_ASIDE)
        return replace(decision, kept=decision.kept or _edit_that_git_ignores(home, now))

    preview = CleanDecision(row, kept=in_use) if in_use else decide(home, row, unfinished)
    if preview.kept:
        return preview
    if not (preview.paths or preview.merged_tip):
        return None
    return clean.remove_run(database, preview, decide, ACTOR)


def _is_half_cleaned(row: RunRow) -> bool:
    workspace = Path(row.worktree)
    return row.cleaned and any(map(os.path.lexists, (workspace, clean.trash_of(workspace))))


def _use_on_the_forge(database: Database, row: RunRow, *, is_old: bool) -> str | None:
    """Return why the run's pull request or issue still needs it, if one does."""
    home = database.home
    if row.elsewhere or row.cleaned:
        return None
    if row.pull_needs_user:
        return "its pull request needs you"
    if row.state == states.DONE and row.pr_state == "open":
        run = history.last_valid_state(database, row.id)
        if Inputs.load(run, home).config.follow:
            return "its pull request is open, and is followed"
    watched = forge_queries.with_watched_issue(home) if row.issue_url and not is_old else []
    if any(each.id == row.id for each in watched):
        return "its issue has not been told the result yet"
    return None


def _edit_that_git_ignores(home: Home, row: RunRow) -> str | None:
    """Name an ignored file in the workspace that has changed since the run's last step."""
    folder = Path(row.worktree)
    repository = repos.at(home, row.repo)
    if row.elsewhere or not folder.exists():
        return None
    records = home.run(row.id).glob("steps/*/*")
    ended = max((path.lstat().st_mtime for path in records), default=folder.stat().st_mtime)
    workspace = branch_status.workspace_of(home, row, repository)
    ignored = workspace.git("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    for name in filter(None, ignored.split("\0")):
        with suppress(FileNotFoundError):
            if (folder / name).lstat().st_mtime > ended and not _is_in_a_cache(folder, Path(name)):
                return f"{folder / name} has changed since the run ended"
    return None


def _is_in_a_cache(workspace: Path, path: Path) -> bool:
    """Return whether the file is one that tools make again, such as when the user runs a test."""
    return any(
        parent.name == "__pycache__" or (workspace / parent / "CACHEDIR.TAG").exists()
        for parent in path.parents[:-1]
    )
