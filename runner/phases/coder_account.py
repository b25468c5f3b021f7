"""Reads what a coder says of the whole change, and of its repairs beyond the task."""

import re

from loopd.common.text import one_line
from loopd.config.schema import matching
from loopd.runner.base.context import Context
from loopd.runner.git.paths import printable
from loopd.statemachine.fold.resume import users_words
from loopd.statemachine.results import Coded, Work
from loopd.statemachine.states import ADDRESS, IMPLEMENT

_MOST_REPAIRS = 50
_LIST_MARK = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s+")
_NO_REPAIR = re.compile(
    r"#+ .*|\W*(?:none|nothing|n/a|no (?:\w+ )?repairs?\b.*)?\W*", re.IGNORECASE
)


def added(
    context: Context,
    result: Coded,
    work: Work,
    *,
    heard: tuple[int, ...],
    account: str,
    repairs: str,
) -> Coded:
    """Return the result with the two texts that the coder may have written, and their bearing."""
    run, progress = context.run.having_heard(heard), context.run.progress
    lines = (_LIST_MARK.sub("", line) for line in repairs.splitlines())
    named = [one_line(line, 400) for line in lines if not _NO_REPAIR.fullmatch(line)]
    new_guidance = progress.guidance[progress.guidance_seen : run.step_guidance]
    is_guided = any(users_words(each) == each for each in new_guidance)  # not only an answer
    is_again = run.state == IMPLEMENT and IMPLEMENT in progress.summaries
    has_changed_course = bool(account.strip()) or is_again or (is_guided and run.state == ADDRESS)
    is_rework = has_changed_course and _changes_substance(context, work)
    if is_rework and not account.strip() and run.state == ADDRESS:
        account = result.summary  # the former account is from before the user's message
    repaired = []
    if any(map(progress.is_red, progress.red_on_base)):
        repaired = context.workspace.repository_git.changed_paths(progress.tree, work.tree)
    return result.replace(
        account=account.strip(),
        is_rework=is_rework,
        repairs=tuple(named[:_MOST_REPAIRS]),
        repaired_files=printable(repaired[:_MOST_REPAIRS]),
    )


def _changes_substance(context: Context, work: Work) -> bool:
    """Return whether the step has changed more than the docs, or docs are all that the run has."""
    run, config, git = context.run, context.config, context.workspace.repository_git

    def are_docs(paths: list[str]) -> bool:
        return matching([*config.docs_paths, *config.union_paths], paths) == paths

    changed = git.changed_paths(run.progress.tree, work.tree)
    if not are_docs(changed):
        return True
    return bool(changed) and are_docs(git.changed_paths(run.review_base, work.tree))
