"""Reads the facts that `decision.next_action` asks for, from the database, git and the disk."""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass

from loopd.common.errors import InputError
from loopd.config.schema import matching
from loopd.runner.base import plans
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.base.observer import Observer
from loopd.runner.driver.control import Control
from loopd.runner.driver.decision import PlannedStep
from loopd.runner.driver.fallback import EngineSelector
from loopd.runner.git import named_files, rebase, setup_state
from loopd.runner.outages import needs
from loopd.runner.prompts import outcomes
from loopd.statemachine import side_steps
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Event
from loopd.storage.outage_queries import Outage
from loopd.storage.stop_requests import StopRequest


@dataclass(frozen=True)
class CurrentFacts:
    """Implements `decision.Facts`, where each method is described."""

    context: Context
    control: Control
    observer: Observer
    selector: EngineSelector
    outages: Mapping[str, Outage]
    just_synced: bool
    has_fetched: bool
    confirmed_phase: str | None
    unbuildable: Container[str]

    def stop_request(self) -> StopRequest | None:
        return self.control.read_request()

    def has_nits_about_docs(self) -> bool:
        context = self.context
        nits = outcomes.open_nits(context.workspace.repository_git, context.run)
        return bool(matching(context.config.docs_paths, named_files.possible_paths(nits)))

    def outage(self) -> Event | None:
        required = needs.required(self.context) if self.outages else ()
        blocking = needs.Needs(required).blocking(self.outages)
        return needs.deferral(blocking[0]) if blocking else None

    def workspace_exists(self) -> bool:
        return self.context.workspace.exists

    def files_are_synced(self) -> bool:
        return self.just_synced

    def remote_is_checked(self) -> bool:
        return self.has_fetched

    def can_rebase(self) -> bool:
        return rebase.is_all_adopted(self.context)

    def why_setup_is_outdated(self) -> str | None:
        return setup_state.why_outdated(self.context)

    def plan_milestone(self) -> Event | None:
        return plans.milestone(self.context)

    def reason_to_defer(self) -> Stop | None:
        return self.observer.reason_to_defer(self.context.run)

    def engine(self) -> EngineSelection | Event | None:
        return self.selector.choose(self.context)

    def side_steps(self) -> list[PlannedStep]:
        planned = []
        for phase in side_steps.candidates(self.context.run):
            with self.context.in_phase(phase.name), suppress(InputError):
                engine = self.selector.choose(self.context)
                if not (isinstance(engine, Event) or phase.name in self.unbuildable):
                    planned.append(PlannedStep(phase.name, engine))
        return planned

    def phase_is_confirmed(self) -> bool:
        return self.confirmed_phase == self.context.run.state
