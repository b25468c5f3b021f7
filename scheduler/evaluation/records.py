"""What an evaluation keeps in the home, so that it can go on after a crash and be read again.

Its runs are an ordinary batch, whose id it shares. Each file here is written once, and whole.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

from loopd.common.errors import LoopdError
from loopd.statemachine.kinds import StopReason
from loopd.statemachine.records import MaskedText, Record
from loopd.storage.home import Home
from loopd.workspace import files

R = TypeVar("R", bound=Record)


class EvalTask(Record):
    """A change from the history, which each configuration is asked to make again."""

    name: str
    commit: str
    parent: str
    text: MaskedText


class PassedOver(Record):
    """A commit that gives no task."""

    commit: str
    subject: MaskedText
    reason: MaskedText
    output: MaskedText = ""
    """The end of what the command that failed has printed."""


class Score(Record):
    """How a run has ended, and what the real tests say of its last commit."""

    status: Literal["done", "blocked"]
    reason: StopReason | None
    solved: bool
    cost_usd: float | None
    unpriced_calls: int
    seconds: float
    failure: MaskedText = ""
    """What has failed, if it is not solved."""


class Evaluation(Record):
    id: str
    command: str
    """A digest of what was asked for, by which the same command finds this evaluation again."""
    repo: str
    configs: tuple[str, ...]
    """Their names. The first is the baseline."""
    unsandboxed: tuple[str, ...]
    max_jobs: int | None
    tasks: tuple[EvalTask, ...]
    passed_over: tuple[PassedOver, ...]
    runs: tuple[tuple[str, ...], ...] = ()
    """For each task, the id of each configuration's run."""

    @property
    def run_ids(self) -> list[str]:
        return [id for ids in self.runs for id in ids]

    def jobs(self, wanted: int) -> int:
        return min(wanted, self.max_jobs or wanted)


def folder(home: Home, id: str) -> Path:
    return home.evaluations / id


def save(home: Home, evaluation: Evaluation) -> None:
    write(folder(home, evaluation.id) / "evaluation.json", evaluation)


def load(home: Home, id: str) -> Evaluation | None:
    return read(folder(home, id) / "evaluation.json", Evaluation)


def every(home: Home) -> Iterator[Evaluation]:
    ids = (path.parent.name for path in home.evaluations.glob("*/evaluation.json"))
    return filter(None, (load(home, id) for id in ids))


def scores(home: Home, evaluation: Evaluation) -> dict[str, Score]:
    """Return the scores that there are so far, by the run's id."""
    found = {id: read(home.score_file(evaluation.id, id), Score) for id in evaluation.run_ids}
    return {id: score for id, score in found.items() if score}


def write(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, record.model_dump_json(indent=2).encode(), like=path)


def read(path: Path, kind: type[R]) -> R | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise LoopdError(f"{path} is damaged. Restore it from a backup, or delete it.") from None
