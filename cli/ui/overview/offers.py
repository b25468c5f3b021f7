"""Describes a run that can be merged: what it does, and the step that is next."""

from dataclasses import dataclass

from loopd.cli.terminal import run_summary
from loopd.queries.done_runs import ChangeSize, DoneRun
from loopd.queries.live import LiveRuns
from loopd.queries.memberships import Membership
from loopd.queries.run_view import RunView
from loopd.scheduler import report


@dataclass(frozen=True)
class MergeOffer:
    run: RunView
    size: ChangeSize | None
    summary: str
    left_out_of: Membership | None
    next: str | None
    """What has to be done before it is merged."""


def describe(live_runs: LiveRuns, done: DoneRun) -> MergeOffer:
    view = done.view
    # An integration's reviewer has seen only its repairs.
    run = None if view.members else live_runs.history(done.row).run
    summary = report.summary_of(run).partition("\n")[0] if run else ""
    command = view.next or run_summary.command_before_merge(view, done.left_out_of)
    return MergeOffer(view, done.size, summary, done.left_out_of, command)
