"""What a run's page offers to do with the run, and what it shows of integrations."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from loopd.cli.ui.actions import resume_options
from loopd.cli.ui.actions.resume_options import FormField
from loopd.cli.ui.rendering import TemplateContext
from loopd.common.errors import LoopdError
from loopd.config import repos
from loopd.queries import branch_status, current_members, daemons
from loopd.queries.done_runs import DoneRuns
from loopd.queries.live import LiveRuns, RunHistory
from loopd.statemachine import findings, states
from loopd.statemachine.run import Run
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@dataclass(frozen=True)
class Controls:
    fields: dict[str, FormField]
    suggested: dict[str, str]
    """The fields that the run needs to go on, with their values."""
    phases: list[str]
    waivable: Mapping[str, object]
    changed_config: Path | None
    has_question: bool
    moved_parent: RunRow | None
    """The run that it builds on, if that has commits which this one lacks."""


def version(home: Home, row: RunRow) -> int:
    """Return a number that changes when these parts do without a new journal entry."""
    related = [*run_queries.by_id(home, [*row.member_ids, *row.parents]).values()]
    related += [each.integration for each in current_members.of_member(home, row)]
    facts = (
        daemons.absence(home, row),
        row.pending_messages,
        row.attached,
        row.issue_state,
        resume_options.changed_config(row),
        branch_status.fingerprint(home, row),
        sorted((other.id, other.seq, other.status, other.issue_state) for other in related),
    )
    return crc32(ascii(facts).encode())


def context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    home, run = live_runs.database.home, history.run
    assert run is not None
    is_answered = run.is_answered or row.stored_messages
    controls = Controls(
        fields=_fields(run),
        suggested=resume_options.suggested(row.remedy),
        phases=[states.PREPARE, *run.pipeline.names()],
        waivable=findings.waivable(run.progress) if run.pipeline.product != "review" else {},
        changed_config=resume_options.changed_config(row),
        has_question=row.reason == "needs_input" and not is_answered,
        moved_parent=_moved_parent(home, row),
    )
    members = current_members.of_integration(home, row)
    views = live_runs.views([each.run for each in members])
    memberships = current_members.of_member(home, row)
    has_branch = DoneRuns(home).has_branch
    newest = memberships[0] if memberships else None
    return {
        "controls": controls,
        "no_daemon": daemons.absence(home, row),
        "members": list(zip(members, views, strict=True)),
        "has_branch": not members or has_branch(row),
        "memberships": memberships,
        "is_carried": bool(newest and newest.is_carried and has_branch(newest.integration)),
    }


def _fields(run: Run) -> dict[str, FormField]:
    """Return the fields that mean something to this run."""
    applies = {
        "max_scopes": bool(run.progress.active_plan),
        "onto": run.pipeline.has_branch,
    }
    return {name: each for name, each in resume_options.FIELDS.items() if applies.get(name, True)}


def _moved_parent(home: Home, row: RunRow) -> RunRow | None:
    if row.state != states.DONE or row.members:
        return None
    git = repos.at(home, row.repo).git
    for parent in run_queries.by_id(home, row.parents).values():
        if parent.branch == row.base_branch and parent.state == states.DONE:
            with suppress(LoopdError):
                if git.commit_of(parent.head) and not git.is_ancestor(parent.head, row.head):
                    return parent
    return None
