"""`doctor --gate`: runs setup and the gates on the base commit, as a run would."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from loopd.common.text import duration, listing
from loopd.config.pipelines import pipeline_of
from loopd.config.snapshot import Inputs
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import scratch_run
from loopd.runner.doctor.check import Check
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage.stop_requests import StopRequest
from loopd.workspace import copies
from loopd.workspace.git import Git
from loopd.workspace.repository import Base, Repository


class _PauseAtRedGate(Observer):
    """Pauses at the first red gate. A run would try it on the base commit next, as it just has."""

    def __init__(self, outer: Observer) -> None:
        self._outer = outer

    def entry(self, entry: Entry, run: Run) -> None:
        if run.progress.is_red(run.state):
            self.request = StopRequest("pause", "doctor")

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        self._outer.activity(run, lines)
        self.request = self._outer.request or self.request


def check_gates(
    repository: Repository, base: Base, inputs: Inputs, observer: Observer
) -> Iterator[Check]:
    """Run setup and the gates in a temporary copy of the repository, and yield the results."""

    def copy_checkout(folder: Path) -> None:
        copies.throwaway_repository(repository.git, repository.common_dir(), folder)
        Git(folder)("update-ref", "HEAD", base.commit)
        copies.copy_in(inputs.config.copy_, repository.root, folder)

    gates = pipeline_of(inputs.config).names("gate")
    only_gates = {"phases": [*gates, "git"], "plan": False, "preset": None}
    values = inputs.values | only_gates | {"base_branch": None, "publish": "none", "notify": []}
    run = scratch_run.run(copy_checkout, "Check the gates", values, _PauseAtRedGate(observer))
    if not run.prepared:
        yield Check("setup", "failed", run.stop.detail, "Fix `setup` or `copy` in loopd.toml.")
        return
    yield Check(
        "setup", "ok", "It works in a new worktree." if inputs.config.setup else "There is none."
    )
    if not gates:
        yield Check(
            "gate", "warning", "There is none, so runs are unchecked", "Set `gate` in loopd.toml."
        )
    for name, gate in run.progress.gates.items():
        if gate.passed:
            seconds = duration(sum(receipt.seconds for receipt in gate.receipts))
            yield Check(name, "ok", f"It is green on {base.branch}, in {seconds}.")
        else:
            tail = "\n".join(gate.tail.splitlines()[-15:])
            fix = "A new worktree has only committed files: add what it lacks to `setup` or `copy`."
            yield Check(name, "failed", f"{gate.failure} on {base.branch}\n{tail}".strip(), fix)
        if gate.rewritten:
            detail = f"It rewrites {listing(gate.rewritten)}, which a run undoes"
            yield Check(name, "warning", detail, "Use the tool's check-only mode.")
