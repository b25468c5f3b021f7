"""Lists the signs that a change weakens the tests or the checks, for reviewers and for people."""

from contextlib import suppress

from loopd.common.errors import InputError
from loopd.config import check_files, loader
from loopd.config.schema import shown
from loopd.runner.git.paths import printable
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
