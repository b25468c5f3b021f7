"""The exchange folder, which a step shares with its agent. loopd's own records are elsewhere."""

from pathlib import Path

from loopd.common.markdown import paragraphs
from loopd.providers.engine import Call, Role
from loopd.runner.base import plan_text
from loopd.runner.base.context import Context
from loopd.runner.prompts import evidence, feedback
from loopd.workspace import files

# Files that loopd writes.
TASK = "task.md"
LINKED = "linked"
LOGS = "logs"
PLAN = "plan.md"
FINDINGS = "findings.md"
FEEDBACK = "feedback.md"
DIFF = "changes.diff"
INDEX = "changed-files.txt"
DELTA = "since-last-review.diff"
RESOLUTIONS = "resolved-conflicts.diff"
VERDICT = "verdict.json"
# Files that an agent may write.
RESULT = "result.json"
QUESTION = "question.md"
SPLIT = "split.md"
MESSAGE = "commit-message.txt"
REPLIES = "replies.md"
RESPONSE = "response-round-{}.md"


def folder(context: Context, role: Role) -> Path:
    name = "exchange" if role == "coder" else f"review/exchange{context.reviewer_suffix}"
    return context.run_folder / name


def logs_folder(context: Context) -> Path:
    """Return where a coder finds the output of the checks. In a sandbox, those are copies."""
    return folder(context, "coder") / LOGS if context.sandbox.is_on else context.run_folder


def _copy_logs(context: Context) -> None:
    copies = files.empty_folder(logs_folder(context))
    for gate in context.run.progress.gates.values():
        for log in context.run_folder.glob(gate.log) if gate.log and not gate.passed else ():
            files.copy(log, copies / log.relative_to(context.run_folder))


def fill(context: Context, call: Call) -> None:
    """Write the agent's inputs, and remove old answers so that none is taken for a new one."""
    progress = context.run.progress
    directory = call.exchange
    files.write(directory / TASK, context.inputs.task)
    files.remove(directory / LINKED)  # an agent may have left a link to somewhere else
    for name, text in context.inputs.linked_files.items():
        files.write(directory / LINKED / name, text)
    if progress.active_plan:
        files.write(directory / PLAN, plan_text.unmasked(context, progress.active_plan.plan.text))
    files.write(directory / FINDINGS, paragraphs(map(evidence.review, progress.rounds)))
    if progress.feedback:
        files.write(directory / FEEDBACK, feedback.text(progress, reviewing=call.role != "coder"))
    for round in progress.rounds:
        if round.answer and call.role == "reviewer":
            files.write(directory / RESPONSE.format(round.number), round.answer)
    if context.sandbox.is_on and call.role == "coder":
        _copy_logs(context)
    files.remove(directory / VERDICT)
    if progress.rounds and call.role == "coder":
        files.write(directory / VERDICT, progress.rounds[-1].review.verdict.model_dump_json())
    for answer in (RESULT, QUESTION, SPLIT):
        files.remove(directory / answer)
