"""Keeps runs away from engines that are limited or logged out."""

from loopd.runner import players
from loopd.runner.context import Context
from loopd.runner.pipelines import ROLES
from loopd.runner.players import Player
from loopd.statemachine import events
from loopd.statemachine.events import StepEnded, Stop
from loopd.storage import holds
from loopd.storage.database import Database
from loopd.storage.holds import Hold

_ANSWERED = (events.PhaseCompleted, events.QuestionAsked, events.VerdictMalformed)


class Roster:
    def __init__(
        self, database: Database, *, try_logins: bool = False, try_limits: bool = False
    ) -> None:
        """A person who resumes may have logged in again, so each such hold is tried once."""
        self._database = database
        self._on_trial = {
            hold
            for hold in holds.in_force(database).values()
            if (try_limits if hold.until else try_logins)
        }

    def cast(self, context: Context) -> events.Event | None:
        """Choose the next step's engine. Returns the event that rests the run if all are held."""
        phase = context.run.pipeline.phase(context.run.state)
        if phase is None or phase.kind not in ROLES:
            return None
        context.player, held = self._first_free(context)
        if context.player:
            return None
        if limit := min((hold for hold in held if hold.until), key=_end, default=None):
            return events.UsageLimitHit(
                detail=f"{limit.engine} is held at a usage limit",
                wake_at=_end(limit),
                conversation=context.run.conversation,
            )
        detail = (
            f"{held[0].engine} is held, since its login has failed. Log in again; a resume or "
            "`loopd doctor` that succeeds lifts the hold"
        )
        return events.RunBlocked(stop=Stop(reason="login", detail=detail))

    def learn(self, context: Context, step: events.StepStarted, event: StepEnded) -> StepEnded:
        """Place or lift the hold on a step's login, and name the engine that takes over."""
        if not (step.login and step.engine):
            return event
        tried = {hold for hold in self._on_trial if hold.login == step.login}
        if isinstance(event, events.UsageLimitHit):
            until: str | None = event.wake_at
        elif isinstance(event, events.StepFailed) and event.stop.reason == "login":
            until = None
        else:
            if tried and (isinstance(event, _ANSWERED) or event.usage.tokens):
                holds.lift(self._database, step.login)
            return event
        self._on_trial -= tried
        holds.place(self._database, Hold(step.login, step.engine, until))
        free, held = self._first_free(context)
        if free and free.login != step.login:
            return event.but(fallback=free.name)
        if until:  # a fallback may come free sooner
            return event.but(wake_at=min([until, *(hold.until for hold in held if hold.until)]))
        return event

    def _first_free(self, context: Context) -> tuple[Player | None, list[Hold]]:
        phase, in_force = (
            context.run.pipeline.phase(context.run.state),
            holds.in_force(self._database),
        )
        assert phase is not None
        held: list[Hold] = []
        for player in players.candidates(context.config, context.run, phase):
            hold = in_force.get(player.login)
            if hold is None or hold in self._on_trial:
                return player, held
            held.append(hold)
        return None, held


def _end(hold: Hold) -> str:
    return hold.until or ""
