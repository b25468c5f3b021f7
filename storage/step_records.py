"""Reads a run's steps from its journal. It takes raw JSON, which is far quicker than a replay."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from loopd.common.cost import Cost
from loopd.statemachine import charges, events
from loopd.statemachine.events import checks, merges, questions  # noqa: F401 (fills EVENTS)
from loopd.storage.batch_members import BatchMembership, batch_at

STEP_ENDS = {name for name, kind in events.EVENTS.items() if issubclass(kind, events.StepEnded)}
# What reading a damaged entry may raise.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError)
_NO_CALL = Cost()
_ABANDONS = {kind.type for kind in charges.ABANDONS_STEP}
# These may be large, and say nothing about time or money.
_BULKY = {"artifacts", "frozen_inputs", "inherited", "pipeline", "plan", "result", "work"}


class RawEntry(NamedTuple):
    """A journal entry with its event as unvalidated JSON. An old one may lack newer keys."""

    seq: int
    at: str
    event: str
    source: str
    dest: str
    data: Mapping[str, Any]

    @classmethod
    def of_entry(cls, entry: events.Entry) -> Self:
        data = entry.event.model_dump(exclude=_BULKY)
        return cls(entry.seq, entry.at, entry.event.type, entry.source, entry.dest, data)


class StepRecord(NamedTuple):
    number: int
    phase: str
    batch: str | None
    """The batch that it began in, which pays for it."""
    engine: str | None
    model: str | None
    effort: str | None
    start_seq: int
    end_seq: int | None
    """The entry that ends it. Until there is one, it has no time and no cost."""
    outcome: str | None
    """The type of that entry's event."""
    seconds: float
    """How long its commands ran, as its supervisor measured it."""
    tokens: int | None
    cost: Cost

    @property
    def engine_and_model(self) -> str:
        return engine_name(self.engine, self.model, self.effort)


def engine_name(engine: str | None, model: str | None, effort: str | None) -> str:
    """Return who has done a step, as in `claude/opus, high effort`."""
    name = "/".join(filter(None, (engine, model))) or "loopd"
    return f"{name}, {effort} effort" if effort else name


def parse(rows: Iterable[Sequence[Any]]) -> list[RawEntry]:
    """Return the entries in a run's rows of the table `journal`, up to any that is not JSON.

    The rows must have that table's columns up to `data`, in its order.
    """
    entries = []
    with suppress(ValueError):
        # Unpacking is much quicker than asking a row for each column by its name.
        for _, seq, at, event, source, dest, _, data, *_ in rows:
            entries.append(RawEntry(seq, at, event, source, dest, json.loads(data)))
    return entries


def read(
    entries: Sequence[RawEntry], memberships: Sequence[BatchMembership] = ()
) -> list[StepRecord]:
    """Return the steps, by their numbers."""
    starts: dict[int, RawEntry] = {}
    ends: dict[int, RawEntry] = {}
    open_steps: list[int] = []
    for entry in entries:
        if entry.event == events.StepStarted.type:
            number = entry.data["step"]
            starts[number] = entry
            # Any that is still open before a step of the run's own phase was voided by a resume.
            open_steps = [*open_steps, number] if entry.data.get("is_side") else [number]
        elif entry.event in _ABANDONS:
            ends |= dict.fromkeys(open_steps, entry)
            open_steps = []
        elif open_steps and entry.event in STEP_ENDS:
            number = entry.data.get("step") or open_steps[0]
            ends[number] = entry
            open_steps = [each for each in open_steps if each != number]
    # A step that was cut short may not have reported its model. It gets the name that other steps
    # reported for the same requested model.
    reported = {
        _requested(starts[number]): end.data["model"]
        for number, end in ends.items()
        if end.data.get("model")
    }
    return [
        _record(start, ends.get(number), reported, batch_at(memberships, start.seq))
        for number, start in starts.items()
    ]


def _requested(start: RawEntry) -> tuple[str | None, str | None]:
    return start.data["engine"], start.data["model"]


def _record(
    start: RawEntry,
    end: RawEntry | None,
    reported: Mapping[tuple[str | None, str | None], str],
    batch: str | None,
) -> StepRecord:
    engine, requested = _requested(start)
    outcome = end.data if end else {}
    usage = outcome.get("usage", {})
    usd = usage.get("cost_usd")
    return StepRecord(
        number=start.data["step"],
        phase=start.data["phase"],
        batch=batch,
        engine=engine,
        model=outcome.get("model") or reported.get((engine, requested), requested),
        effort=start.data.get("effort"),
        start_seq=start.seq,
        end_seq=end.seq if end else None,
        outcome=end.event if end else None,
        seconds=float(outcome.get("seconds", 0)),
        tokens=usage.get("tokens"),
        cost=Cost.of_call(None if usd is None else float(usd)) if engine and end else _NO_CALL,
    )
