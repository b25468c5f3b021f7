"""Writes the messages of a run's commits."""

import re

from loopd.common import titles
from loopd.common.markdown import bullets, paragraphs
from loopd.common.text import one_line
from loopd.runner.base.context import Context
from loopd.statemachine.states import ADDRESS, IMPLEMENT

_ENDS_IN_TRAILERS = re.compile(r"\n(\n[\w-]+: .*)+$")
_CREDIT_TRAILERS = "%(trailers:key=Co-authored-by,key=Signed-off-by,unfold)"


def with_trailers(context: Context, text: str) -> str:
    """Return the text with the trailers that anchor the journal's chain in git."""
    run = context.run
    text = context.secrets.mask(text).strip()
    gap = "\n" if _ENDS_IN_TRAILERS.search(text) else "\n\n"
    return (
        f"{text}{gap}Loopd-Run: {run.id}\n"
        f"Loopd-Step: {context.step_number} {run.state}\nLoopd-Journal: {run.seq} {run.hash}\n"
    )


def for_branch(context: Context, subject: str) -> str:
    """Return the message of a commit on the run's branch whose subject is loopd's own."""
    return with_trailers(context, subject)


def for_coder(context: Context, written: str) -> str:
    """Return the message for a coder's work. `written` is the coder's own, which may be empty."""
    return with_trailers(context, written) if written else for_branch(context, _subject(context))


def for_squash(context: Context, commits: list[str]) -> str:
    """Return a message that lists the commits' subjects and credits their authors."""
    run = context.run
    git = context.git
    own_identity = git("var", "GIT_AUTHOR_IDENT").rsplit(" ", 2)[0]
    authors, _, subjects = zip(*(commit.partition("\n") for commit in commits), strict=True)
    co_authors = [f"Co-authored-by: {author}" for author in authors if author != own_identity]
    existing = git(
        "log", f"--format={_CREDIT_TRAILERS}", run.progress.head, f"^{run.created.base}", "--"
    )
    trailers = "\n".join(dict.fromkeys(filter(None, [*co_authors, *existing.splitlines()])))
    # The first subject has passed the project's hooks, but in a plan it names only one scope.
    title = titles.title(run.frozen_inputs.task) if run.progress.stages else subjects[0]
    return with_trailers(context, paragraphs([title, bullets(subjects), trailers]))


def _subject(context: Context) -> str:
    """Return a commit subject, for a coder that has written no message."""
    run = context.run
    scope = run.progress.scope
    title = one_line(scope.title, 72) if scope else titles.title(run.frozen_inputs.task)
    if run.progress.conflict:
        first = run.progress.head == run.created.base
        return title if first else one_line(f"Carry the rest over to {run.created.base_branch}", 72)
    if run.state == IMPLEMENT or (run.progress.refusal and run.progress.head == run.review_base):
        return title
    if run.state != ADDRESS:
        return one_line(f"{run.state}: {title}", 72)
    if any(round.is_open for round in run.progress.rounds):
        return f"Address the findings of review round {run.progress.round}"
    if any(not gate.passed for gate in run.progress.gates.values()):
        return "Fix the failing checks"
    return one_line(f"Revise: {title}", 72)
