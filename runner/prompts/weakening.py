"""Lists the signs that a change weakens the tests or the checks, for reviewers and for people."""

from loopd.common.markdown import bullets
from loopd.config.schema import matching
from loopd.runner.base.context import Context
from loopd.runner.git import change_summary
from loopd.runner.git.paths import named_in_journal, printable
from loopd.statemachine.run import Run
from loopd.workspace import diffs
from loopd.workspace.git import Git


def signs(git: Git, run: Run, changed: list[diffs.ChangedFile]) -> tuple[str, ...]:
    """Return a line for each. `git` is that of the user's repository."""
    return change_summary.weakening_signs(git, run, run.progress.tree, changed)


def protected_note(context: Context) -> str | None:
    """Tell a reviewer of the protected files that have changed outside any coder's step."""
    run, patterns = context.run, context.config.protect
    if not (patterns and run.pipeline.has_branch) or run.pipeline.is_integration:
        return None
    changed = context.workspace.repository_git.changed_paths(run.created.base, run.progress.tree)
    protected = matching(patterns, changed)
    paths = set(printable(protected)) - set(named_in_journal(protected, run.progress.protected))
    if not paths:
        return None
    return (
        "## Protected files in the change\n\nA coder may not change these. They count as a "
        "person's edits, but an agent in `loopd attach` may have made them. Block the change if "
        "one weakens a check, and neither the task nor the user's guidance asks for that.\n\n"
        + bullets(sorted(paths))
    )
