"""The coder's account of the change and of its repairs to the base: asks for it, and shows it."""

from pathlib import Path

from loopd.common.markdown import ITEM, bullets, fenced, paragraphs
from loopd.common.text import listing, shorten
from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS

# Files that a coder may write to its exchange folder.
ACCOUNT = "account.md"
REPAIRS = "repairs.md"


def coder_notes(run: Run, folder: Path) -> list[str | None]:
    """Return the section that asks a coder to correct an account that its work makes untrue."""
    progress = run.progress
    account = shorten(paragraphs(progress.summaries.values()), ITEM)
    is_asked = run.kind == "address" or progress.has_new_guidance
    if not is_asked or progress.integration or not (account or progress.stages):
        return []
    what = "your scope's change" if progress.scope else "the whole change"
    return [
        paragraphs(
            [
                "## The account of the change",
                f"The reviewer and the pull request have this:\n\n{fenced(account)}"
                if account
                else "The pull request has the account of each scope.",
                f"If your work makes that wrong or incomplete, write a new account of {what} to "
                f"{folder / ACCOUNT}. It replaces the old one, so say what is true now.",
            ]
        )
    ]


def repairs_rule(run: Run, folder: Path) -> list[str]:
    """Return the rule on repairs beyond the task. A coder may make one before any gate has run."""
    if not run.pipeline.names("gate") or run.state == DOCS:
        return []
    return [
        "If a check fails for a cause that is older than this change and outside the task, make "
        f"the smallest repair, and name each such repair on a line of {folder / REPAIRS}."
    ]


def reviewer_notes(run: Run) -> list[str | None]:
    text = base_repairs(run, with_output=True)
    if not text:
        return []
    return [
        f"## Repairs beyond the task\n\n{text}\n\nThe checks must pass, so a repair of an older "
        "failure is in order. Block one that hides the failure, or does more than repair it. Name "
        "in your summary any that the coder has not named."
    ]


def base_repairs(run: Run, *, with_output: bool = False) -> str:
    """Return what was red on the base commit, and what the coder has done about it."""
    notes, parts = run.progress.check_notes, []
    for gate, result in run.progress.red_on_base.items():
        how = f": {result.failure}" if result else ""
        parts.append(f"`{gate}` was already red on the base commit{how}.")
        if with_output and result and result.tail:
            parts.append(fenced(shorten(result.tail, ITEM)))
    if notes.repairs:
        parts += ["The coder names these repairs beyond the task:", bullets(notes.repairs)]
    elif parts:
        parts.append("The coder has named no repair beyond the task.")
    if notes.repaired_files:
        parts.append(f"To get the checks to pass, it changed {listing(notes.repaired_files, 20)}.")
    if _predate_the_base(run):
        parts.append("The base has moved since, and may have the same repairs by now.")
    return paragraphs(parts)


def repair_lines(run: Run) -> list[str]:
    """Return the repairs beyond the task in a few lines, for the report and notifications."""
    notes = run.progress.check_notes
    lines = list(notes.repairs)
    if notes.repaired_files and not lines:
        lines = [f"none was named, but on a red base it changed {listing(notes.repaired_files)}"]
    return [f"{line} (on an earlier base)" for line in lines] if _predate_the_base(run) else lines


def _predate_the_base(run: Run) -> bool:
    """Return whether the repairs were made on a red base that the run has left since."""
    progress = run.progress
    was_repaired = bool(progress.check_notes.repaired_files)
    return was_repaired and run.base_has_moved and not progress.red_on_base
