"""The folder that a step shares with its agent, apart from loopd's own records."""

from pathlib import Path

from loopd.common.markdown import paragraphs
from loopd.providers.engine import Call, Role
from loopd.runner.base import plan_text
from loopd.runner.base.context import Context
from loopd.runner.prompts import evidence
from loopd.workspace import files

# What loopd puts there.
TASK = "task.md"
PLAN = "plan.md"
FINDINGS = "findings.md"
DIFF = "changes.diff"
INDEX = "changed-files.txt"
DELTA = "since-last-review.diff"
VERDICT = "verdict.json"
# What an agent may leave there.
RESULT = "result.json"
QUESTION = "question.md"
SPLIT = "split.md"
MESSAGE = "commit-message.txt"
RESPONSE = "response-round-{}.md"


def folder(context: Context, role: Role) -> Path:
    return context.records / ("exchange" if role == "coder" else "review/exchange")


def fill(context: Context, call: Call) -> None:
    """Nothing that an earlier attempt left may pass for this one's answer."""
    progress, place = context.run.progress, call.exchange
    files.write(place / TASK, context.inputs.task)
    if progress.active_plan:
        files.write(place / PLAN, plan_text.unmasked(context, progress.active_plan.plan.text))
    files.write(place / FINDINGS, paragraphs(map(evidence.review, progress.rounds)))
    for round in progress.rounds:
        if round.answer and call.role == "reviewer":
            files.write(place / RESPONSE.format(round.number), round.answer)
    files.remove(place / VERDICT)
    if progress.rounds and call.role == "coder":
        files.write(place / VERDICT, progress.rounds[-1].review.verdict.model_dump_json())
    for answer in (RESULT, QUESTION, SPLIT):
        files.remove(place / answer)
