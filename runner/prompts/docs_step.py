"""What the `docs` step is told, and what other agents are told about it."""

from loopd.common.markdown import bullets, paragraphs
from loopd.common.text import listing
from loopd.runner.base.context import Context
from loopd.runner.prompts import outcomes
from loopd.statemachine import docs_phase
from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS


def for_itself(context: Context) -> list[str | None]:
    """Return the sections with the reviewers' nits, and with the files that count as documents."""
    run, patterns = context.run, context.config.docs_paths
    nits = bullets(outcomes.open_nits(context.workspace.repository_git, run))
    sections: list[str | None] = []
    if nits:
        sections.append(
            "## The reviewer's nits\n\nDeal with those that are about documentation, and leave "
            f"the others.\n\n{nits}"
        )
    if any(map(run.progress.is_approved, run.pipeline.names("review"))):
        cost = "A change to any other file, even to a comment, costs another review."
    else:
        cost = "Leave the other files as they are."
    if patterns:
        sections.append(
            "## What counts as documentation\n\nThe files that match `docs_paths`: "
            f"{listing([f'`{pattern}`' for pattern in patterns], 50)}. {cost}"
        )
    return sections


def for_a_reviewer(run: Run, phase: str) -> str | None:
    """Return the section that says that the step is still to come, if it is."""
    if phase not in docs_phase.reviews_before(run) or DOCS in run.progress.finished:
        return None
    when = "After the approval" if docs_phase.depends_on(run, phase) else "After the last scope"
    return paragraphs(
        [
            "## A `docs` step follows",
            f"{when}, another agent brings the README, the manual and the changelog into line "
            "with the change, and it gets your nits. So a document that lags behind the code is "
            "a nit, with its file. It blocks only if the task itself asks for that document.",
        ]
    )


def for_a_later_coder(run: Run) -> str | None:
    """Return the section for a coder who is asked for more after the step has run."""
    progress = run.progress
    if DOCS not in progress.finished or not (progress.has_new_guidance or progress.open_feedback):
        return None
    return (
        "## The documentation\n\nThe `docs` step is over, and does not run again. Update any "
        "document that your work makes wrong."
    )
