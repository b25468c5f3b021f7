"""Checks a batch whose tasks are the open issues with a label."""

from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import plain
from loopd.config.loader import Flags
from loopd.runner.operations import naming
from loopd.runner.operations.drafts import RunRequest
from loopd.runner.operations.issue_runs import IssueSkipped, Tracker, refusals_as_input_errors
from loopd.scheduler.batches import submit
from loopd.scheduler.batches.submit import CheckedBatch
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.records import storable
from loopd.storage.batches import Batch
from loopd.storage.home import Home
from loopd.workspace import git
from loopd.workspace.forges.forge import ForgeNotFound


def batch_of(path: Path | None, label: str | None, path_option: str) -> Batch:
    """Return a new batch for the one source of tasks that the user has given."""
    if path is not None and label is None:
        return submit.new_batch(path)
    if path is not None or label is None:
        raise InputError(f"say what to run in one way: give {path_option}, or --issues LABEL.")
    if not label.strip() or plain(storable(label)) != label:
        raise InputError("--issues takes the name of a label, such as --issues loopd.")
    return Batch(naming.new_id(), label, path="")


@git.cached_queries()
@refusals_as_input_errors()
def check(home: Home, batch: Batch, repo: str, flags: Flags, label: str) -> CheckedBatch:
    """Draft a run for each issue that may have one.

    Others write the issues, so one that cannot be drafted is skipped. If that is true of all,
    the cause is likely the user's, and is raised.
    """
    entry = QueueEntry(batch=batch.id)
    request = RunRequest("", repo=repo, flags=flags, queue_entry=entry, online=not batch.schedule)
    tracker = Tracker(home, request)
    drafts, skipped, problems = [], {}, []
    for issue in tracker.forge.issues(label):
        try:
            drafts.append(tracker.draft(issue, label))
        except IssueSkipped as error:
            skipped[f"#{issue.number}"] = error.reason
        except (InputError, ForgeNotFound) as error:
            skipped[f"#{issue.number}"] = str(error).rstrip(".")
            problems.append(f"issue #{issue.number}: {error}")
    if problems and not drafts:
        raise InputError(f"{problems[0]}\nNothing was queued.")
    return CheckedBatch.of(home, batch, drafts, skipped)
