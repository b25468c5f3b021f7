"""`consultant`: a read-only engine answers a coder's question, if it can cite what settles it."""

from loopd.common.errors import InputError
from loopd.providers.engine import Outcome
from loopd.runner.base.citations import CitableTexts
from loopd.runner.base.context import Context, Launch
from loopd.runner.phases import agent_step, read_only_step
from loopd.runner.prompts import exchange
from loopd.statemachine.consultation import (
    MAX_QUOTE_LENGTH,
    Advice,
    Citation,
    Unsettled,
    parse_advice,
)
from loopd.statemachine.events import StepEnded
from loopd.statemachine.events.questions import QuestionSettled, referral
from loopd.statemachine.fold.resume import users_words
from loopd.workspace import diffs, files, textfile
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    """Give it the base's files, since what was written in this run settles nothing."""
    run, place = context.run, files.empty_folder(exchange.folder(context, "reviewer"))
    git = context.workspace.repository_git
    diffs.save(git, run.created.base, run.progress.newest, place / exchange.DIFF)
    prompt = agent_step.prompt_for(context, context.phase)
    return read_only_step.launch(context, prompt, run.created.base)


def conclude(context: Context, exit: Exit) -> StepEnded:
    return read_only_step.conclude(context, exit, _settled_or_referred)


def _settled_or_referred(context: Context, outcome: Outcome) -> StepEnded:
    step, question, answer = context.run.step, context.run.progress.question, outcome.answer or b""
    assert step is not None and question is not None
    (context.step_folder / exchange.RESULT).write_bytes(answer)
    try:
        advice = parse_advice(textfile.decode(answer, "its answer"))
        citations = list(map(_citable_texts(context).find, advice.citations))
    except (Unsettled, InputError) as why:
        return referral(question, agent_step.clip(context, str(why)))
    return QuestionSettled(
        question=question,
        consultant=step.replace(model=outcome.model or step.model).actor,
        advice=Advice(
            text=agent_step.clip(context, advice.text),
            citations=tuple(_clipped(context, each) for each in citations),
        ),
    )


def _citable_texts(context: Context) -> CitableTexts:
    run, inputs = context.run, context.inputs
    linked = {f"{exchange.LINKED}/{name}": text for name, text in inputs.linked_files.items()}
    return CitableTexts(
        git=context.workspace.repository_git,
        base=run.created.base,
        task=[inputs.task, *map(users_words, run.progress.guidance)],
        linked_files=linked,
        folders=[exchange.folder(context, "reviewer"), read_only_step.export_of(context).path],
    )


def _clipped(context: Context, citation: Citation) -> Citation:
    return citation.replace(quote=agent_step.clip(context, citation.quote, MAX_QUOTE_LENGTH))
