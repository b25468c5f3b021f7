"""`plan`: a read-only planner turns the task into a plan."""

import json
from contextlib import suppress

from loopd.common.errors import InputError
from loopd.common.markdown import SECTION
from loopd.providers.engine import Outcome
from loopd.runner.base import examples, plans
from loopd.runner.base.context import Context, Launch
from loopd.runner.phases import agent_step, read_only_step
from loopd.runner.prompts import exchange
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import PhaseCompleted, QuestionAsked, StepEnded
from loopd.statemachine.records import storable
from loopd.statemachine.results import Planned
from loopd.statemachine.verdict import unfenced
from loopd.workspace import files, textfile
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    files.empty_folder(exchange.folder(context, "reviewer"))
    return read_only_step.launch(context, agent_step.prompt_for(context, context.phase))


def conclude(context: Context, exit: Exit) -> StepEnded:
    return read_only_step.conclude(context, exit, _planned)


def _planned(context: Context, outcome: Outcome) -> StepEnded:
    answer = _fields(outcome.answer or b"")
    answer = {
        key: text for key, text in answer.items() if key == "plan" or not examples.is_copy(text)
    }
    text = unfenced(answer.get("plan", ""), "markdown|md")
    question = agent_step.clip(context, answer.get("question", ""))
    if question and not text:
        return QuestionAsked(
            stop=Stop(reason="needs_input", detail=question, remedy='--message "YOUR ANSWER"'),
            conversation=agent_step.conversation_of(context, outcome),
        )
    response = agent_step.clip(context, answer.get("response", ""), SECTION // 2)
    return PhaseCompleted(result=Planned(proposal=plans.propose(context, text), response=response))


def _fields(answer: bytes) -> dict[str, str]:
    """Return the JSON object that was asked for, or else the whole answer as the plan."""
    try:
        text = textfile.decode(answer, "the plan")
    except InputError:
        return {}
    with suppress(ValueError, RecursionError):
        fields = json.loads(unfenced(text), strict=False)
        if isinstance(fields, dict):
            texts = {key: value for key, value in fields.items() if isinstance(value, str)}
            return {key: textfile.normalized(storable(value)) for key, value in texts.items()}
    return {"plan": text}
