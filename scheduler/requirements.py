"""Finds what a run needs from this host, and caches that until the run changes."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from loopd.config.pipelines import engine_phases
from loopd.providers import registry
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.runner.outages import needs
from loopd.runner.outages.needs import Needs
from loopd.storage import chain
from loopd.storage.database import Database
from loopd.storage.rows import RunRow

# Someone may install what is missing.
RECHECK_SECONDS = 30


@dataclass(frozen=True)
class Requirements:
    seq: int = 0
    needs: Needs = field(default_factory=Needs)
    interactive: bool = False
    missing: str | None = None
    """Why this host cannot drive the run, if another host might."""
    awaited: str | None = None
    """The resource for which its journal says that it waits."""
    outage_timeout: float = math.inf
    has_step_here: bool = False
    checked_at: float = 0


class RequirementsCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cached: dict[str, Requirements] = {}
        self._working_engines: set[str] = set()
        self._installed_engines: list[str] = []
        self._engines_checked_at = -math.inf

    def for_run(self, row: RunRow) -> Requirements:
        cached = self._cached.get(row.id)
        if cached and cached.seq == row.seq and not (cached.missing and _is_old(cached.checked_at)):
            return cached
        self._cached[row.id] = self._check(row)
        return self._cached[row.id]

    def keep_only(self, run_ids: Collection[str]) -> None:
        self._cached = {key: value for key, value in self._cached.items() if key in run_ids}

    def engines(self) -> set[str]:
        """Return the installed built-in engines, and the runs' own that were found to work."""
        if _is_old(self._engines_checked_at):
            self._installed_engines = registry.installed()
            self._engines_checked_at = time.monotonic()
        return {*self._installed_engines, *self._working_engines}

    def _check(self, row: RunRow) -> Requirements:
        with self._database.reading() as connection:
            run = chain.load(connection, row.id)
        context = Context(self._database.home, run)
        has_step_here = run.step is not None and not context.is_elsewhere
        missing = None
        if row.any_host and not has_step_here:
            missing = handoff.missing_requirement(context)
            if not missing:
                for phase in engine_phases(run.pipeline):
                    engine = engine_choice.first_choice(context.config, phase, here=False)
                    self._working_engines.add(engine.name)
        if not has_step_here:
            # After a move the step is done again, which needs its engine.
            context.run = run.replace(step=None, side_steps=())
        return Requirements(
            seq=run.seq,
            needs=needs.of_next_step(context),
            interactive=run.interactive,
            missing=missing,
            awaited=run.awaited,
            outage_timeout=context.config.outage_timeout,
            has_step_here=has_step_here,
            checked_at=time.monotonic(),
        )


def _is_old(moment: float) -> bool:
    return time.monotonic() - moment > RECHECK_SECONDS
