"""`consultant`: a read-only engine answers a coder's question, if it can cite what settles it."""

import posixpath
import re
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.providers.engine import Outcome
from loopd.runner.base.context import Context, Launch
from loopd.runner.phases import agent_step, read_only_step
from loopd.runner.prompts import exchange
from loopd.statemachine.consultation import TASK, Advice, Citation, Unsettled, parse_advice
from loopd.statemachine.events import StepEnded
from loopd.statemachine.fold.resume import users_words
from loopd.statemachine.question_events import QuestionSettled, referral
from loopd.workspace import diffs, files, textfile
from loopd.workspace.steps import Exit

MAX_CITED_BYTES = 8 << 20
MAX_QUOTE_LENGTH = 600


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
        citations = tuple(_checked(context, each) for each in advice.citations)
    except (Unsettled, InputError) as why:
        return referral(question, agent_step.clip(context, str(why)))
    return QuestionSettled(
        question=question,
        consultant=step.replace(model=outcome.model or step.model).actor,
        advice=Advice(text=agent_step.clip(context, advice.text), citations=citations),
    )


def _checked(context: Context, citation: Citation) -> Citation:
    """Return the citation with its plain name and its line, or raise `Unsettled`."""
    name = _plain_name(context, citation.file)
    quote = agent_step.clip(context, citation.quote, MAX_QUOTE_LENGTH)
    in_task = name in (TASK, exchange.TASK)
    if in_task and any(_line_of(citation.quote, text) for text in _task_texts(context)):
        return Citation(file=TASK, quote=quote)
    linked = {f"{exchange.LINKED}/{key}": text for key, text in context.inputs.linked_files.items()}
    text = linked.get(name) or _text_at_base(context, name)
    shown = one_line(agent_step.clip(context, name), 200)
    if text is None and not in_task:
        raise Unsettled(f"it cites {shown}, and the base commit has no such text file")
    line = _line_of(citation.quote, text or "")
    if line is None:
        place = "the task" if in_task else f"the base commit's {shown}"
        raise Unsettled(f'it quotes "{one_line(quote, 200)}", which is not in {place}')
    return Citation(file=shown, quote=quote, line=line)


def _plain_name(context: Context, file: str) -> str:
    """Return the path without the consultant's own folders. Some engines give absolute paths."""
    place = exchange.folder(context, "reviewer")
    path = Path(posixpath.normpath(file))
    for folder in (place, read_only_step.export_of(context).path):
        if path.is_relative_to(folder):
            return str(path.relative_to(folder))
    return str(path)


def _task_texts(context: Context) -> list[str]:
    """Return the task and the user's later messages, without the questions that they answer."""
    return [context.inputs.task, *map(users_words, context.run.progress.guidance)]


def _text_at_base(context: Context, path: str) -> str | None:
    """Read a file from the user's repository, where no coder can have changed it."""
    if not path.isprintable() or path.split("/")[0] in ("", ".", ".."):
        return None
    git, name = context.workspace.repository_git, f"{context.run.created.base}:{path}"
    found = git("cat-file", "--batch-check=%(objecttype) %(objectsize)", stdin=f"{name}\n")
    size = re.fullmatch(r"blob (\d+)", found)
    if size is None or int(size[1]) > MAX_CITED_BYTES:
        return None
    return git.attempt("cat-file", "blob", name).out


def _line_of(quote: str, text: str) -> int | None:
    """Return the line at which the quote starts. How it is wrapped or indented does not matter."""
    if quote not in " ".join(text.split()):
        return None
    found = re.search(r"\s+".join(map(re.escape, quote.split())), text)
    return text.count("\n", 0, found.start()) + 1 if found else None
