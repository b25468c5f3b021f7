"""What a coder is called for. These sections open its prompt, each with its own instructions."""

from loopd.common.markdown import bullets, fenced, paragraphs
from loopd.runner.base.context import Context
from loopd.runner.git import changes

NOTHING_OPEN = (
    "## What is left\n\nThere is no failed check, finding or message for you. Compare the change "
    "with the task, and finish whatever is missing."
)


def failed_check(status: str) -> str:
    return paragraphs(
        [
            "## A check has failed",
            "Reproduce the failure, and fix its cause. Never delete, skip or loosen a test to get "
            "past it, and do not change how the checks run.",
            status,
        ]
    )


def findings(rounds: str, *, about_a_plan: bool) -> str:
    if about_a_plan:
        how = "Fix the proposal or rebut each finding with evidence, and hand in all of it again."
    else:
        how = (
            "Test each blocking finding against the code. If it is right, fix it, look for the "
            "same mistake elsewhere in the change, and add a test where one would have caught it. "
            "If it is wrong or lies outside the task, do not change correct code to please the "
            "reviewer. Rebut it with the line, the test or the sentence of the task that shows it. "
            "Nits are optional: take those that are cheap and plainly better."
        )
    return paragraphs(["## The reviewer's findings", how, rounds])


def refused_commit(refusal: str | None) -> str | None:
    if not refusal:
        return None
    return (
        "## The commit was refused\n\nThe work is still in the folder. Fix the cause, and leave "
        f"git's hooks as they are.\n\n{fenced(refusal)}"
    )


def protected_files(context: Context) -> str | None:
    if not context.run.progress.violations:
        return None
    created = context.run.created
    start = created.adoption.head if created.adoption else created.base
    return (
        "## Protected files were changed\n\nPut these back as they are in the commit "
        f"{start}, and do the task without changing them:\n\n"
        + bullets(changes.violations(context))
    )
