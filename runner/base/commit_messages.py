"""Writes the messages of a run's commits."""

import re
import textwrap
from collections.abc import Sequence

from loopd.common import titles
from loopd.common.markdown import ITEM, bullets, paragraphs
from loopd.common.text import plain, shorten
from loopd.runner.base import commit_hook, commit_subjects
from loopd.runner.base.context import Context
from loopd.statemachine.merges import Incoming
from loopd.statemachine.states import ADDRESS, IMPLEMENT
from loopd.storage.chain import ANCHOR_DIGITS
from loopd.workspace.forges import inert

_LINE_LENGTH = 72
_ENDS_IN_TRAILERS = re.compile(r"\n(\n[\w-]+: .*)+$")
_CREDIT_TRAILERS = "%(trailers:key=Co-authored-by,key=Signed-off-by,unfold)"


def with_trailers(context: Context, text: str) -> str:
    """Return the text with the trailers that anchor the journal's chain in git."""
    run = context.run
    text = context.secrets.mask(text).strip()
    gap = "\n" if _ENDS_IN_TRAILERS.search(text) else "\n\n"
    step = f"Loopd-Step: {context.step_number} {run.state}"
    anchor = f"Loopd-Journal: {run.seq} {run.hash[:ANCHOR_DIGITS]}"
    return f"{text}{gap}Loopd-Run: {run.id}\n{step}\n{anchor}\n"


def for_branch(context: Context, subject: str) -> str:
    """Return the message of a commit on the run's branch whose subject is loopd's own."""
    return _accepted(context, commit_subjects.forms(subject, "chore"))


def for_coder(context: Context, written: str) -> str:
    """Return the message for a coder's work. `written` is the coder's own, which may be empty."""
    opened = context.run.progress.merging
    if opened and opened.merged:
        return for_merge(context, opened.merged, opened.conflicts)
    return with_trailers(context, written) if written else _accepted(context, _subjects(context))


def for_merge(context: Context, incoming: Incoming, conflicts: Sequence[str] = ()) -> str:
    """Return the message of a merge. Its subject is git's own, which linters accept as it is."""
    kind = "remote-tracking branch" if incoming.kind == "pushed" else "branch"
    name = incoming.branch
    if incoming.kind == "pushed":
        name = f"{context.config.remote}/{name}"
    subject = f"Merge {kind} '{name}'"
    trailer = f"Loopd-Member: {incoming.run}" if incoming.kind == "member" else None
    if not conflicts:
        return with_trailers(context, paragraphs([subject, trailer]))
    body = paragraphs([f"Conflicts were resolved in:\n{bullets(conflicts)}", trailer])
    return _accepted(context, [subject, *commit_subjects.forms(f"Merge {name}", "chore")], body)


def for_squash(context: Context, commits: list[str]) -> str:
    """Return a message that says what the commits do, and credits their authors."""
    run = context.run
    git = context.git
    own_identity = git("var", "GIT_AUTHOR_IDENT").rsplit(" ", 2)[0]
    authors, _, subjects = zip(*(commit.partition("\n") for commit in commits), strict=True)
    co_authors = [f"Co-authored-by: {author}" for author in authors if author != own_identity]
    existing = git(
        "log", f"--format={_CREDIT_TRAILERS}", run.progress.head, f"^{run.created.base}", "--"
    )
    trailers = "\n".join(dict.fromkeys(filter(None, [*co_authors, *existing.splitlines()])))
    is_reworked = run.progress.rounds_before_rework is not None
    # The first subject has passed the project's hooks, but in a plan it names only one scope.
    if run.progress.stages or is_reworked:
        choices = commit_subjects.forms(titles.title(run.frozen_inputs.task))
    else:
        choices = [subjects[0]]
    if is_reworked:  # the earlier subjects may describe what has been undone
        choices = list(dict.fromkeys([*choices, subjects[-1]]))
        body = _account(context) or _wrapped(context.secrets.mask(subjects[-1]))
    else:
        body = bullets([_wrapped(context.secrets.mask(subject)) for subject in subjects])
    return _accepted(context, choices, paragraphs([body, trailers]))


def _account(context: Context) -> str:
    """Return the coder's account as a commit's body, where it closes no issue and is no comment."""
    account = inert.title(shorten(context.run.progress.summaries.get(IMPLEMENT, ""), ITEM))
    lines = (re.sub(r"^#+ ", "", line.strip()) for line in plain(account).splitlines())
    return "\n".join(map(_wrapped, lines)).strip()


def _accepted(context: Context, subjects: Sequence[str], body: str = "") -> str:
    """Return the message with the first of these subjects that the repository accepts."""
    created = context.run.created
    if created.issue or created.adoption:  # someone else has written the task's title
        subjects = [inert.subject(subject) for subject in subjects]
    messages = [with_trailers(context, paragraphs([subject, body])) for subject in subjects]
    return commit_hook.first_accepted(context, messages) if len(messages) > 1 else messages[0]


def _wrapped(item: str) -> str:
    """Return the text in lines that still fit when a list indents them."""
    return textwrap.fill(item, _LINE_LENGTH, break_on_hyphens=False)


def _subjects(context: Context) -> list[str]:
    """Return the forms of a commit's subject, for a coder that has written no message."""
    run = context.run
    scope = run.progress.scope
    title = scope.title if scope else titles.title(run.frozen_inputs.task)
    forms = commit_subjects.forms
    if run.progress.conflict:
        if run.progress.head == run.created.base:
            return forms(title)
        return forms(f"Carry the rest over to {run.created.base_branch}", "chore")
    if run.state == IMPLEMENT or (run.progress.refusal and run.progress.head == run.review_base):
        return forms(title)
    if run.state != ADDRESS:
        return forms(f"{run.state}: {title}", "chore")
    if any(round.is_open for round in run.progress.rounds):
        return forms(f"Address the findings of review round {run.progress.round}", "fix")
    integration = run.progress.integration
    if integration and integration.repair and integration.repair.member:
        return forms(
            f"Fix the checks that fail with {integration.member(integration.repair.member).name}"
        )
    if any(not gate.passed for gate in run.progress.gates.values()):
        return forms("Fix the failing checks")
    return forms(f"Revise: {title}", "fix")
