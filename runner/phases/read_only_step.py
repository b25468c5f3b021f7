"""What all read-only steps share: the export that they read, and the proof that they only read."""

import tempfile
from collections.abc import Callable

from loopd.providers.engine import Outcome
from loopd.runner.base.context import Context, Launch
from loopd.runner.git import changes
from loopd.runner.phases import agent_step
from loopd.runner.prompts.render import Prompt
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import StepEnded, StepFailed, StepInterrupted
from loopd.workspace import files
from loopd.workspace.export import Export
from loopd.workspace.steps import Exit


def launch(context: Context, prompt: Prompt, commit: str | None = None) -> Launch:
    """Return the step in which an agent reads a commit, by default the branch's."""
    export = export_of(context)
    fingerprint = _of_other_readers(context)
    if fingerprint is None:
        export.update(commit or prompt.project_rules.commit_to_export)
        files.sync_filesystem(export.path)  # or a power cut would look like the reviewer's change
    prompt.project_rules.write_files()
    ready = agent_step.launch(context, prompt)
    intent = ready.intent.replace(
        fingerprint=fingerprint or export.fingerprint(), folder_suffix=context.reviewer_suffix
    )
    return Launch(intent, ready.job, ready.env)


def conclude(
    context: Context, exit: Exit, interpret: Callable[[Context, Outcome], StepEnded]
) -> StepEnded:
    """Return the step's event. `interpret` reads the answer of an agent that only read."""
    outcome = agent_step.read_outcome(context, exit)
    event = _check_nothing_changed(context, exit)
    if event is None:
        if _of_other_readers(context) is None:
            export_of(context).mark_intact()
        event = agent_step.failure(context, exit, outcome) or interpret(context, outcome)
    return agent_step.with_usage(event, outcome)


def export_of(context: Context) -> Export:
    workspace = context.workspace
    git = workspace.git if context.run.checked_out else workspace.repository_git
    return Export(workspace.source, git, workspace.path, context.run_folder / "review")


def _of_other_readers(context: Context) -> str | None:
    """Return the export's fingerprint, if a reviewer beside this one is using it."""
    return next((step.fingerprint for step in context.run.side_starts if step.engine), None)


def _check_nothing_changed(context: Context, exit: Exit) -> StepEnded | None:
    """Undo what the agent has changed, and return the event that voids its answer, if any.

    The export and the workspace must be as they were when the step began.
    """
    run = context.run
    intact = run.step is not None and export_of(context).fingerprint() == run.step.fingerprint
    if run.checked_out and (context.aside.exists() or not _is_untouched(context)):
        if _has_draft(context):
            changes.restore_draft(context, exit)
        else:
            changes.undo_changes(context, exit, exit.ended_ns)
        if context.aside.exists():
            intact = False
            _void_other_readers(context)
        elif _differs_from_journal(context):
            return StepInterrupted(detail="the code was changed by hand after it had been read")
    if intact:
        return None
    detail = "the code under review changed while the reviewer ran, so its verdict is void"
    if run.kind == "plan":
        detail = "the code changed while the planner read it, so its plan is void"
    if run.kind == "consult":
        detail = "the code changed while it read it, so its answer is void"
    if context.aside.exists():
        detail += f". The changed files were moved to {context.aside}"
    return StepFailed(stop=Stop(reason="reviewer_wrote", detail=detail))


def _void_other_readers(context: Context) -> None:
    """Change the export's fingerprint. Any of them may have made what has just been undone."""
    export = export_of(context).path
    if _of_other_readers(context) and export.is_dir():
        tempfile.mkdtemp(prefix=".void-", dir=export)


def _has_draft(context: Context) -> bool:
    """Return whether a coder's uncommitted work belongs in the workspace during this step."""
    return context.run.kind == "consult" and context.run.progress.draft is not None


def _is_untouched(context: Context) -> bool:
    status = context.workspace.status()
    if _has_draft(context):
        at_its_commit = changes.is_untouched(context, status.without_changes())
        return at_its_commit and changes.draft_is_untouched(context)
    return changes.is_untouched(context, status)


def _differs_from_journal(context: Context) -> bool:
    if _has_draft(context):
        return not _is_untouched(context)
    status = context.workspace.status()
    return status.dirty or status.head != context.run.progress.head
