"""The words around the logs of a run's steps."""

from pathlib import Path

from loopd.common.text import plain
from loopd.queries.logs import StepLog
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


def heading(log: StepLog) -> str:
    step = log.step
    text = f"── step {step.step}: {step.phase}"
    if step.engine:
        text += f" ({step.actor})"
    elif step.shared_base:
        text += f" on the base commit, {step.shared_base}"
    elif step.baseline:
        text += " on the base commit"
    elif step.proof and step.proof.needs_step:
        text += " on the base commit plus the test files"
    if not log.whole:
        text += f"\n   its last lines; all of it is on {log.host}, in {log.folder}"
    return plain(text)


def explain_no_output(row: RunRow, step: int | None) -> str:
    if row.cleaned:
        return "The logs were removed by `loopd clean`."
    text = "No step has printed anything yet." if step is None else f"Step {step} has no output."
    if row.elsewhere and row.phase:
        text += f" Its files are on {row.host}, in {_remote_folder(row)}."
    return text


def _remote_folder(row: RunRow) -> str:
    return plain(str(Home(Path(row.worktree).parent.parent).run(row.id)))
