"""Decides whether a failure is the run's own, or comes from an outage."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from loopd.common.errors import DatabaseUnavailable, InputError, LoopdError
from loopd.runner.base.context import Context
from loopd.runner.outages import needs, probes, probing, resources
from loopd.runner.outages.resources import Resource
from loopd.statemachine import events
from loopd.statemachine.events import StepEnded, StepStarted
from loopd.storage import outage_queries, outages, reserve
from loopd.storage.database import Database
from loopd.storage.outage_queries import Outage
from loopd.workspace import git, links
from loopd.workspace.remotes import RemoteUnavailable
from loopd.workspace.steps import Exit

# A resource that keeps failing and coming back must not keep a run going for ever.
MAX_REPEATS = 40
_LOOK_SECONDS = 0.1
# The programs that this process has seen in place. Any other that is missing needs a person.
_seen_programs: set[str] = set()


class OutageError(LoopdError):
    """A resource is unavailable, so whatever has failed says nothing about the run."""

    def __init__(self, outage: Outage) -> None:
        super().__init__(f"{outage.detail}.")
        self.outage = outage


class Diagnosis:
    """Probes what a run needs whenever something fails, and records the outages that it finds."""

    def __init__(self, database: Database, context: Context) -> None:
        self._database, self._context = database, context
        self._next_look = 0.0
        self._unavailable: str | None = None

    def of_error(self, error: Exception, *, may_retry: bool = False) -> Outage | None:
        """Return the outage that explains an error, if there is one."""
        if isinstance(error, OutageError):
            return outages.record(self._database, error.outage)
        remote = resources.remote(self._context) if isinstance(error, RemoteUnavailable) else None
        outage = self._probe(remote)
        found_no_room = isinstance(error, OSError) and error.errno in probes.NO_ROOM
        if outage or may_retry or not found_no_room:
            return outage
        outage = self._nearly_full_disk()
        return outages.record(self._database, outage) if outage else None

    @contextmanager
    def checking_git_failures(self, *, may_retry: bool) -> Iterator[None]:
        """Raise if git fails in an outage, before any code takes the failure for an answer."""

        def check(result: git.ProcessResult) -> None:
            named = [number for number in probes.ERROR_NUMBERS if os.strerror(number) in result.err]
            if named:
                self._remove_half_written_objects()
            outage = probing.first_failing(resources.local(self._context), self._context.secrets)
            if named and not outage:
                if may_retry:
                    raise OSError(named[0], os.strerror(named[0]))
                outage = self._nearly_full_disk() if named[0] in probes.NO_ROOM else None
            if outage:
                raise OutageError(outage)
            if may_retry and self._has_missed_repository(result):  # it has just come back
                raise OSError(errno.EAGAIN, result.err)

        with git.on_failure(check):
            yield

    @contextmanager
    def naming_outages(self) -> Iterator[None]:
        """Raise an `OutageError` in place of an error that an outage has caused."""
        try:
            yield
        except (git.GitError, InputError, OSError) as error:
            outage = self.of_error(error)
            if outage:
                raise OutageError(outage) from error
            raise

    def require_repository(self) -> None:
        """Raise if the repository is away. Files that were looked for in it then seemed absent."""
        outage = probing.first_failing([resources.repository(self._context)], self._context.secrets)
        if outage:
            raise OutageError(outage)

    def note_programs(self) -> None:
        """Remember the engines' programs that are in place, to know an upgrade from a mistake."""
        for program in resources.programs(self._context):
            if program.key not in _seen_programs and program.probe() is None:
                _seen_programs.add(program.key)

    def look_during_step(self) -> None:
        """Record the outages that cost nothing to see, since they may be over when the step is."""
        if time.monotonic() < self._next_look:
            return
        home = self._context.home
        watched = [resources.INSTALLATION, resources.repository(self._context)]
        disk = resources.home_disk(home)
        if self._unavailable == disk.key or reserve.is_needed(home):
            watched.append(disk)
        outage = probing.first_failing(watched, self._context.secrets)
        with suppress(DatabaseUnavailable):
            if self._unavailable and not (outage and outage.resource == self._unavailable):
                outages.end(self._database, self._unavailable)
            self._unavailable = outage.resource if outage else None
            if outage:
                probing.record_and_notify(self._database, self._context, outage)
        self._next_look = time.monotonic() + (1 if outage else _LOOK_SECONDS)

    def conclude(
        self, step: StepStarted, exit: Exit, conclude: Callable[[Exit], StepEnded]
    ) -> StepEnded:
        """Return a step's event. One that has failed in an outage counts as interrupted."""
        commands_failed = exit.ended in ("exited", "timeout") and not exit.succeeded
        if commands_failed and step.engine is None:
            # This comes first, since concluding a red gate can commit what it has written.
            cause = self._during_step(exit)
            event = conclude(replace(exit, ended="stopped") if cause else exit)
        else:
            event = conclude(exit)
            transient = isinstance(event, events.StepFailed) and event.transient
            server = self._used_by(step) if transient else None
            cause = self._during_step(exit, server) if _may_come_from_an_outage(event) else None
        if cause is None or isinstance(event, events.WorktreeLost):
            return event
        return events.StepInterrupted(detail=cause, outage=True).in_place_of(event)

    def _remove_half_written_objects(self) -> None:
        """Free the room that a failed git command has taken, which may be all that was left."""
        top = self._context.workspace.path
        for path in top.glob(".git/objects/*/tmp_obj_*"):
            if links.regular_file(top, path):
                path.unlink(missing_ok=True)

    def _has_missed_repository(self, result: git.ProcessResult) -> bool:
        """Return whether git could not enter the user's repository, or borrow its objects."""
        repository = self._context.repository
        signs = (f"cannot change to '{repository.git.cwd}'", "alternate object path")
        return not repository.url and any(sign in result.err for sign in signs)

    def _nearly_full_disk(self) -> Outage | None:
        if self._context.run.failures.outages >= MAX_REPEATS:
            return None
        return probing.nearly_full(resources.local(self._context))

    def _used_by(self, step: StepStarted) -> Resource | None:
        """Return the server that the step has used: its engine's, or else the remote."""
        context = self._context
        if step.engine is None:
            return resources.remote(context)
        with suppress(InputError):
            for selection in needs.candidates(context, context.phase):
                if selection.actor == step.actor:
                    return resources.server(context, selection)
        return None

    def _during_step(self, exit: Exit, server: Resource | None = None) -> str | None:
        """Return an outage that has overlapped the step, or that a probe finds now."""
        run, home = self._context.run, self._context.home
        if run.failures.outages >= MAX_REPEATS:
            return None
        keys = [resource.key for resource in (*resources.local(self._context), server) if resource]
        for known in outage_queries.since(home, run.step_started_at):
            if known.host == home.host and known.resource in keys:
                return known.detail
        outage = self._probe(server)
        if outage:
            return outage.detail
        return "a disk was full while it ran" if exit.disk_was_full else None

    def _probe(self, server: Resource | None) -> Outage | None:
        """Probe the local resources, and then a server. Record and return the first outage."""
        context = self._context
        programs = [each for each in resources.programs(context) if each.key in _seen_programs]
        candidates = [*resources.local(context), *programs, *filter(None, [server])]
        outage = probing.first_failing(candidates, context.secrets)
        if outage and server and outage.resource == server.key and context.workspace.give_up():
            return outage  # its probe was cut short, so the other runs must find out themselves
        return outages.record(self._database, outage) if outage else None


def is_transient(error: Exception) -> bool:
    """Return whether the error is of a kind that a resource causes, and so may not come again."""
    if isinstance(error, OSError):
        return error.errno in probes.ERROR_NUMBERS
    if isinstance(error, RuntimeError):
        return "start new thread" in str(error)
    return isinstance(error, RemoteUnavailable | ImportError | MemoryError)


def _may_come_from_an_outage(event: StepEnded) -> bool:
    match event:
        case events.StepFailed(stop=stop):
            return event.transient or stop.reason in ("engine_failed", "no_change")
        case events.StepInterrupted():
            return event.unexpected
    return isinstance(event, events.VerdictMalformed)
