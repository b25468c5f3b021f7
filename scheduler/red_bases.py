"""Says once, for any number of runs, that a gate was already red on their base commit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from loopd.common.text import count, listing, one_line
from loopd.statemachine.run import Run


class RedBase(NamedTuple):
    repo: str
    branch: str
    commit: str
    failure: str

    def __str__(self) -> str:
        return (
            f"{self.branch} is already red at {self.commit[:10]}, in {self.repo}: {self.failure}."
        )


def of(run: Run) -> list[RedBase]:
    """Return each failure that the run has seen on its base. An integration reports its own."""
    created = run.created
    failures = (
        one_line(result.failure) if result else f"`{gate}` failed"
        for gate, result in run.progress.red_on_base.items()
        if not run.pipeline.is_integration
    )
    return [RedBase(created.repo, created.base_branch, created.base, each) for each in failures]


def warnings(runs: Iterable[Run], batch: str | None) -> list[str]:
    """Return one warning for each red base of these runs, with the way to be rid of the repairs."""
    met: dict[RedBase, list[Run]] = defaultdict(list)
    for run in runs:
        for base in of(run):
            met[base].append(run)
    return [_warning(base, affected, batch) for base, affected in met.items()]


def _warning(base: RedBase, runs: list[Run], batch: str | None) -> str:
    names = listing([one_line(run.created.name, 40) for run in runs])
    which = f"--batch {batch}" if batch else " ".join(run.id for run in runs)
    if batch and any(run.stop.reason == "gate_failed" for run in runs):
        which += " --blocked"
    return (
        f"{base} {count(len(runs), 'run')} met that ({names}), and may include a repair beyond the "
        f"task. Once {base.branch} is repaired: loopd resume {which} --update"
    )
