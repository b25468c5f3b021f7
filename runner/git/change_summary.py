"""Sums up a run's whole change when it is made, so that a report need not read its diff."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.redaction import MASK
from loopd.config import check_files, loader
from loopd.config.schema import shown
from loopd.runner.git.paths import printable
from loopd.statemachine.change_summary import ChangeSummary
from loopd.statemachine.run import Run
from loopd.workspace import diffs
from loopd.workspace.git import Git, GitError, GitStopped

# What the journal lacks is read from the diff. For a larger one, the result is kept in a file.
_MAX_LINES_TO_READ_AGAIN = 20_000
_KEPT = "change-summary.json"


def to_record(git: Git, run: Run, tree: str) -> ChangeSummary | None:
    """Return the summary of new work, unless the journal has it. No step fails for lack of one."""
    if tree == run.created.base_tree or _describes(run.progress.change, run, tree):
        return None
    try:
        return summarize(git, run, tree, _read(git, run, tree))
    except GitStopped:
        raise
    except (GitError, OSError):
        return None


def current(git: Git, run: Run, run_folder: Path) -> ChangeSummary:
    """Return the summary of the run's change, with all its paths.

    The journal has none for a run of an older release, or one that has stopped right after a merge.
    """
    tree, summary = run.progress.tree, run.progress.change
    if not _describes(summary, run, tree):
        summary = _kept_or_read(git, run, run_folder / _KEPT)
    assert summary is not None
    if len(summary.paths) == summary.files and not any(MASK in path for path in summary.paths):
        return summary
    return summary.replace(paths=tuple(diffs.paths(git, summary.base, tree)))


def summarize(git: Git, run: Run, tree: str, changed: list[diffs.ChangedFile]) -> ChangeSummary:
    """Sum up `changed`, which is the diff from the run's base to the tree."""
    recorded = run.progress.change
    if recorded and _describes(recorded, run, tree):
        return recorded
    return ChangeSummary(
        base=run.created.base,
        tree=tree,
        gates=_gates_digest(run),
        files=len(changed),
        added=sum(file.added for file in changed),
        removed=sum(file.removed for file in changed),
        paths=tuple(file.path for file in changed[: diffs.MAX_REPORTED]),
        weakened=weakening_signs(git, run, tree, changed),
        binaries=diffs.new_binaries(changed),
    )


def weakening_signs(
    git: Git, run: Run, tree: str, changed: list[diffs.ChangedFile]
) -> tuple[str, ...]:
    """Return a line for each sign that a change weakens the tests or the checks.

    `git` is that of the user's repository.
    """
    settings = check_files.changed_by(git, tree, changed, *_gates(run))
    lines = [f"{path}: {why}" for path, why in settings.items()]
    found = [*diffs.weakened_tests(changed), *printable(lines)]
    extra = len(found) - diffs.MAX_REPORTED
    return (*found[: diffs.MAX_REPORTED], f"and {extra:,} more") if extra > 0 else tuple(found)


def _describes(summary: ChangeSummary | None, run: Run, tree: str) -> bool:
    if summary is None or (summary.base, summary.tree) != (run.created.base, tree):
        return False
    return summary.gates == _gates_digest(run)


def _kept_or_read(git: Git, run: Run, path: Path) -> ChangeSummary:
    tree = run.progress.tree
    with suppress(OSError, ValueError):
        kept = ChangeSummary.model_validate_json(path.read_bytes())
        if _describes(kept, run, tree):
            return kept
    summary = summarize(git, run, tree, _read(git, run, tree))
    if summary.added + summary.removed > _MAX_LINES_TO_READ_AGAIN:
        with suppress(OSError):  # a cleaned run has no folder
            path.write_text(summary.model_dump_json(), encoding="utf-8")
    return summary


def _read(git: Git, run: Run, tree: str) -> list[diffs.ChangedFile]:
    with tempfile.TemporaryDirectory() as folder:
        return diffs.read(diffs.save(git, run.created.base, tree, Path(folder, "change.diff")))


def _gates(run: Run) -> tuple[list[str], str]:
    """Return the commands of the run's gates, and the folder in which they run."""
    try:
        config = loader.validate(run.frozen_inputs.config, "the run's config")
        gates = run.pipeline.names("gate")
        commands = [shown(command) for gate in gates for command in config.gate_commands(gate)]
    except InputError:  # masking may have made the journal's copy invalid
        return [], ""
    return commands or list(map(shown, config.gate or [])), config.workdir or ""


def _gates_digest(run: Run) -> str:
    return hashlib.sha256(json.dumps(_gates(run)).encode()).hexdigest()[:16]
