"""What a run needs of this host, remembered for as long as the run stands still."""

import time
from collections.abc import Collection
from typing import NamedTuple

from loopd.config.pipelines import agent_phases
from loopd.providers import registry
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.driver import fallback, handoff
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.rows import RunRow

# Someone may install what is lacking.
RECHECK_SECONDS = 30


class Requirements(NamedTuple):
    seq: int = 0
    logins: tuple[str, ...] = ()
    interactive: bool = False
    lack: str | None = None
    """Why this host cannot drive it, if another might."""
    found_at: float = 0


class RequirementsCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Requirements] = {}
        self._proven: set[str] = set()
        self._installed, self._looked_at = list[str](), -float("inf")

    def of(self, row: RunRow) -> Requirements:
        known = self._known.get(row.id)
        if known and known.seq == row.seq and not (known.lack and _is_old(known.found_at)):
            return known
        with self._database.reading() as connection:
            run = chain.load(connection, row.id)
        context = Context(self._database.home, run)
        begun_here = run.step and not context.is_elsewhere
        lack = handoff.missing_requirement(context) if row.any_host and not begun_here else None
        if row.any_host and not (lack or begun_here):
            phases = agent_phases(run.pipeline)
            self._proven |= {
                engine_choice.first_choice(context.config, p, here=False).name for p in phases
            }
        # After a move the step is done again, which takes its engine.
        context.run = run if begun_here else run.replace(step=None)
        logins = tuple(fallback.logins_needed(context))
        self._known[run.id] = Requirements(run.seq, logins, run.interactive, lack, time.monotonic())
        return self._known[run.id]

    def keep_only(self, run_ids: Collection[str]) -> None:
        self._known = {id: needs for id, needs in self._known.items() if id in run_ids}

    def engines(self) -> set[str]:
        """The built-in ones that are installed, and those of runs' own that were found to work."""
        if _is_old(self._looked_at):
            self._installed, self._looked_at = registry.installed(), time.monotonic()
        return {*self._installed, *self._proven}


def _is_old(moment: float) -> bool:
    return time.monotonic() - moment > RECHECK_SECONDS
