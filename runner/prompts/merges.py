"""Tells a coder what it is to resolve or repair, and a reviewer what was written for a merge."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from loopd.common.markdown import ITEM, SECTION, bullets, fenced, paragraphs
from loopd.common.text import listing, shorten
from loopd.runner.base.context import Context
from loopd.runner.git import conflicts
from loopd.runner.merges import involved
from loopd.runner.prompts import exchange
from loopd.statemachine import feedback, merge_guards
from loopd.statemachine.merges import Addition
from loopd.statemachine.run import Run

_INTEGRATION = (
    "loopd is merging finished changes into one branch. Each was reviewed, and passed the checks "
    "by itself."
)
_WITHOUT_MARKS = (
    "A file in conflict that is not in that diff had no marks, and one side's change to it was "
    "dropped: the incoming version of a binary file or a submodule, or the deletion of a changed "
    "file."
)


def is_before_the_task(run: Run) -> bool:
    """Return whether the coder is merging the run's parents, and has nothing else to do."""
    opened = run.progress.merging
    return bool(opened and opened.merged and opened.merged.kind == "parent")


def task(context: Context, *, reviewing: bool) -> str | None:
    """Return the text that takes the place of the run's task, if its agent works for a merge."""
    progress, integration = context.run.progress, context.run.progress.integration
    opened = progress.merging
    if is_before_the_task(context.run):
        return (
            "Only resolve the conflicts that are described above. They are between finished "
            "changes that a later task will build on."
        )
    if integration is None:
        return None
    if reviewing:
        return _review(context)
    if opened:
        rest = "then deal with the feedback" if progress.open_feedback else "and do no more"
        return f"{_INTEGRATION} Resolve the conflicts that are described above, {rest}."
    if integration.repair:
        return _repair(context)
    return paragraphs(
        [
            f"{_INTEGRATION} They are merged. Deal with what is asked above, and keep what each "
            "of them does.",
            _tasks(involved.with_additions(context, progress.unreviewed)),
        ]
    )


def conflict_note(context: Context) -> str | None:
    """Return the section that tells a coder about the conflicts in its folder."""
    run = context.run
    conflict, opened = run.progress.conflict, run.progress.merging
    if conflict is None:
        return None
    if opened and opened.merged:
        name = opened.merged.branch
        what = f"The branch {name} is being merged"
        if opened.merged.kind == "pushed":
            name, what = "pushed commits", "Commits that someone has pushed are being merged"
        order = "what this branch has comes first, and what is being merged second"
    else:
        name, what = run.created.base_branch, "The change has been replayed on newer commits"
        order = "the new base comes first, and this task's work second"
    locks = conflicts.lock_files(conflict)
    sides = involved.in_conflict(context)
    return paragraphs(
        [
            f"## Conflicts with {name}",
            f"{what}. The conflicts are in the folder, uncommitted. Resolve each so that the "
            f"intent of both sides survives. Between the marks, {order}.",
            fenced(conflict.message),
            f"Do not merge a lock file by hand: {listing(locks, 20)}. Resolve its manifest first, "
            "then take either side of the lock file, and generate it again with the project's "
            "own tool."
            if locks
            else None,
            "The commits that have changed these files:\n\n" + fenced("\n".join(sides.commits))
            if sides.commits
            else None,
            _tasks(sides.runs),
            _way_out(run),
        ]
    )


def resolutions_note(run: Run, folder: Path) -> str | None:
    """Return the section that shows an ordinary run's reviewer the resolved conflicts."""
    progress, path = run.progress, folder / exchange.RESOLUTIONS
    listed = [describe(run, each) for each in progress.unreviewed]
    listed += [_conflicts(each.branch, each.paths) for each in progress.resolutions]
    if progress.integration or not listed:
        return None
    is_short = path.exists() and 0 < path.stat().st_size <= SECTION // 2
    trees = [each.tree for each in progress.unreviewed] + [r.tree for r in progress.resolutions]
    return paragraphs(
        [
            "## Conflicts that were resolved",
            "Judge how these were resolved: nothing of either side may be lost.",
            bullets(listed),
            f"The diff in {path} goes from the files with conflict marks to the result. "
            f"{_WITHOUT_MARKS}",
            fenced(path.read_text(errors="replace").rstrip("\n")) if is_short else None,
            None
            if progress.tree in trees
            else "There are newer commits, so check in the code whether a fault is still there.",
        ]
    )


def _conflicts(branch: str, paths: Sequence[str]) -> str:
    return f"The conflicts with {branch}, in {listing(paths, 20)}"


def describe(run: Run, addition: Addition) -> str:
    """Return one line on what an agent or a person has written on the branch."""
    if addition.merged and addition.merged.kind == "pushed" and not addition.conflicts:
        return "Commits that someone has pushed"
    if addition.merged:
        return _conflicts(addition.merged.branch, addition.conflicts)
    integration = run.progress.integration
    if addition.member and integration:
        return f"A repair, since the checks failed with {integration.member(addition.member).name}"
    return "A change on top of the merges"


def _repair(context: Context) -> str:
    run, integration = context.run, context.run.progress.integration
    assert integration is not None and integration.repair is not None
    repair = integration.repair
    if repair.member:
        cause = (
            f"The checks passed until {integration.member(repair.member).name} was merged, so it "
            "clashes with an earlier change or with the base."
        )
    elif repair.base_is_red:
        cause = "The checks fail with all of them, and on the base commit too."
    else:
        cause = "The checks fail since the branch's latest commits."
    return paragraphs(
        [
            f"{_INTEGRATION} {cause} Make the checks pass with the smallest change that keeps "
            "what every task does. Undo none of them.",
            _tasks(involved.in_failure(context)),
            _way_out(run),
        ]
    )


def _review(context: Context) -> str:
    run = context.run
    written = run.progress.unreviewed
    purpose = "to make them fit together"
    if run.progress.feedback:
        purpose += " or for the feedback below"
    return paragraphs(
        [
            f"{_INTEGRATION} Do not review those changes again. The diff has only what was written "
            f"{purpose}, one part after the other:",
            bullets([describe(run, each) for each in written], len(written)),
            "For a conflict, it goes from the files with conflict marks to the result. "
            f"{_WITHOUT_MARKS} Judge whether each part is right, keeps all that the tasks below "
            "ask for, and adds nothing else. In a finding, name the file that the part changes.",
            _tasks(involved.with_additions(context, written)),
        ]
    )


def _tasks(runs: Iterable[Run]) -> str:
    listed = list(runs)
    room = max(ITEM, 2 * SECTION // max(len(listed), 1))
    return paragraphs(
        f"### The task of {run.created.name}\n\n{fenced(shorten(_whole_task(run), room))}"
        for run in listed
    )


def _whole_task(run: Run) -> str:
    """Return the task with what people have added to it since, which a merge must keep too."""
    comments = [feedback.with_place(each.comment) for each in feedback.numbered(run.progress)]
    return paragraphs([run.frozen_inputs.task, *run.progress.guidance, *comments])


def _way_out(run: Run) -> str | None:
    if run.interactive or not merge_guards.suspects(run):
        return None
    return (
        "If the tasks contradict each other, do not choose between them: ask the user, as the "
        "rules below say. The newer change is then left out, and the others still land."
    )
