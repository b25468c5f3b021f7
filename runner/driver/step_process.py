"""Starts the supervisor of a step, follows it, and lists the files that it leaves."""

import subprocess
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Self

from loopd.common.errors import OwnedError
from loopd.common.log import command_line, get_logger
from loopd.providers import registry
from loopd.statemachine.events import StepStarted
from loopd.statemachine.run import Run
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.workspace import files, output, processes, steps
from loopd.workspace.environment import step_environment
from loopd.workspace.steps import Exit, Job
from loopd.workspace.supervision.clock import RunningClock

_log = get_logger(__name__)

POLL_SECONDS = 0.1
HALT_SECONDS = 15
# In a step's folder. It tells of that step's supervisor alone, where the run's lock tells of any.
OWN_LOCK = "supervisor.lock"
# The observer is shown at most this much of the newest output at each poll.
SHOWN_BYTES = 512 * 1024


def environment(
    home: Home, run: Run, job: Job, slot: int, extra_env: Mapping[str, str | None]
) -> dict[str, str]:
    """Return all the variables of a job. In `extra_env`, None removes one."""
    env: dict[str, str | None] = {
        **job.sandbox.inherit(step_environment(home.root)),
        "PWD": job.cwd,
        "LOOPD_RUN_ID": run.id,
        "LOOPD_REPO": str(home.checkout(run.created.repo)),
        "LOOPD_PHASE": run.state,
        "LOOPD_SCOPE": run.progress.scope.label if run.progress.scope else None,
        "LOOPD_SLOT": str(slot),
        **extra_env,
        **processes.marker(home.mark(run.id), "step"),
    }
    return {name: value for name, value in env.items() if value is not None}


class StepProcess:
    def __init__(self, home: Home, run_id: str) -> None:
        self._home, self._run_id, self._lock = home, run_id, home.step_lock(run_id)
        self._slot: tuple[int, BinaryIO] | None = None
        self._supervisors: dict[int, subprocess.Popen[bytes]] = {}
        self._held: BinaryIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._slot:
            self._slot[1].close()

    @property
    def is_alive(self) -> bool:
        """Whether any step of the run has a supervisor."""
        return locks.is_held(self._lock)

    def take_slot(self, preferred: int | None = None) -> int:
        """Return this run's slot, which it keeps until it stops."""
        self._slot = self._slot or locks.take_slot(self._home, preferred)
        return self._slot[0]

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Let the supervisors that are launched in the block share the run's one step lock."""
        try:
            yield
        finally:
            if self._held:
                self._held.close()
            self._held = None

    def launch(self, run: Run, job: Job, extra_env: Mapping[str, str | None]) -> None:
        """Start the supervisor. It inherits the step's and the slot's locks, which outlive us."""
        assert self._slot is not None
        env = environment(self._home, run, job, self._slot[0], extra_env)
        self._held = self._held or locks.acquire(self._lock)
        if self._held is None:
            raise OwnedError(f"another process has started a step of run {run.id}")
        commands = "; ".join(map(command_line, job.commands))
        _log.debug("run %s starts step %d in %s: %s", run.id, run.steps, job.cwd, commands)
        folder = self._home.step(run.id, run.steps)
        with locks.wait_for(folder / OWN_LOCK) as own:
            held = [self._held, self._slot[1], own]
            self._supervisors[run.steps] = steps.launch(folder, job, env, held)

    def follow(
        self,
        step: StepStarted,
        show: Callable[[Sequence[str]], None],
        must_stop: Callable[[], bool],
        *,
        is_alone: bool = True,
    ) -> Exit:
        """Show the step's output until its supervisor has ended, and return how the step ended.

        The lock is tested first and the exit record read second, or an end could be missed.
        Side steps hold the run's lock too, so beside them only the step's own lock counts.
        """
        folder = self._home.step(self._run_id, step.step)
        supervisor = self._supervisors.pop(step.step, None)
        reader = output.LogReader(folder)
        parser = registry.OutputParser(step.adapter)
        alive, next_poll = True, time.monotonic()
        while alive:
            alive = self.is_alive if is_alone else locks.is_held(folder / OWN_LOCK)
            if not alive or time.monotonic() >= next_poll:
                lines = list(reader.lines(final=not alive, newest=SHOWN_BYTES))[-1000:]
                show([text for line in lines for text in parser.describe(line)])
                if alive and must_stop():
                    self.ask_to_stop()
                next_poll = time.monotonic() + POLL_SECONDS
            if alive and supervisor and supervisor.poll() is None:
                processes.exits_within(supervisor, POLL_SECONDS)
            elif alive:
                time.sleep(POLL_SECONDS)
        if supervisor:
            supervisor.wait()
        folder.mkdir(parents=True, exist_ok=True)
        exit = steps.read_exit(folder)
        if exit.ended == "lost":
            processes.end_sessions(self._run_id, folder)
        _log.debug("run %s, step %d: %s, codes %s", self._run_id, step.step, exit.ended, exit.codes)
        return exit

    def ask_to_stop(self) -> None:
        """Ask each running step to stop. This works without the journal, which may be damaged."""
        if not self.is_alive:
            return
        for folder in self._home.run(self._run_id).glob("steps/*"):
            if steps.was_launched(folder) and not steps.has_ended(folder):
                steps.ask_to_stop(folder)

    def halt(self) -> None:
        """Stop the step, and wait while its supervisor ends all that it has started."""
        self.ask_to_stop()
        clock = RunningClock()
        while self.is_alive and clock.now() < HALT_SECONDS:
            time.sleep(POLL_SECONDS)

    def artifacts(self, folder: Path, known: Container[str] = ()) -> dict[str, str]:
        """Sync the files that are new in a step's folder, and return their digests by name."""
        records = self._home.run(self._run_id)
        named = {str(path.relative_to(records)): path for path in sorted(folder.iterdir())}
        new = {
            name: path
            for name, path in named.items()
            if name not in known
            and path.is_file()
            and (path.suffix == ".log" or path.stat().st_size)
        }
        files.sync(*new.values())
        return {name: files.sha256(path) for name, path in new.items()}
