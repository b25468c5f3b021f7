"""Lists the signs that a change weakens the tests or the checks, for reviewers and for people."""

from contextlib import suppress

from loopd.common.errors import InputError
from loopd.common.markdown import bullets
from loopd.config import check_files, loader
from loopd.config.schema import matching, shown
from loopd.runner.base.context import Context
from loopd.runner.git.paths import named_in_journal, printable
from loopd.statemachine.run import Run
from loopd.workspace import diffs
from loopd.workspace.git import Git


def signs(git: Git, run: Run, changed: list[diffs.ChangedFile]) -> tuple[str, ...]:
    """Return a line for each. `git` is that of the user's repository."""
    commands, workdir = [], ""
    with suppress(InputError):  # masking may have made the journal's copy invalid
        config = loader.validate(run.frozen_inputs.config, "the run's config")
        gates = run.pipeline.names("gate")
        commands = [shown(command) for gate in gates for command in config.gate_commands(gate)]
        commands, workdir = commands or list(map(shown, config.gate or [])), config.workdir or ""
    settings = check_files.changed_by(git, run.progress.tree, changed, commands, workdir)
    lines = [f"{path}: {why}" for path, why in settings.items()]
    found = [*diffs.weakened_tests(changed), *printable(lines)]
    extra = len(found) - diffs.MAX_REPORTED
    return (*found[: diffs.MAX_REPORTED], f"and {extra:,} more") if extra > 0 else tuple(found)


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
