"""Lets a person work in a run's workspace, with the coder's own CLI or with a shell.

The person's process owns the run meanwhile, and nothing is journaled. The next resume adopts what
has changed, as it adopts any edit by hand.
"""

import math
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.common.errors import InputError, LoopdError, OwnedError
from loopd.common.text import network_advice
from loopd.config import sandboxing
from loopd.providers.command import CustomCommand
from loopd.providers.engine import Adapter, Budget
from loopd.runner.base import engine_choice, engine_home
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.base.observer import Observer
from loopd.runner.driver import resource_limit, step_process
from loopd.runner.driver.control import Control
from loopd.runner.git import cleanup, recovery
from loopd.runner.operations import stop
from loopd.runner.phases import agent_sandbox, agent_step
from loopd.runner.prompts import exchange
from loopd.statemachine import states
from loopd.statemachine.events import StepStarted
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.storage import chain, locks, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal, owned_error
from loopd.workspace import checkout, files, output, steps
from loopd.workspace.sandbox import records
from loopd.workspace.steps import Exit

_FIRST_SHELL = 'for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s" -i; done'
# With job control, Ctrl-C reaches only the CLI. Ctrl-Z has no shell to return to, and is undone.
_AS_A_JOB = (
    'set -m; "$@"; code=$?; while kill -0 %1 2>/dev/null; do fg >/dev/null; code=$?; done; '
    'exit "$code"'
)
_WATCH_SECONDS = 0.5
_ANY_CODER = Phase(name=states.ADDRESS, kind="address")


@dataclass(frozen=True)
class Program:
    """What a person gets in the workspace."""

    selection: EngineSelection
    conversation: str | None = None
    is_shell: bool = False
    note: str = ""
    """Why it is a shell, if nobody has asked for one."""


@dataclass(frozen=True)
class Session:
    """A program that runs under a supervisor, as a step does."""

    supervisor: subprocess.Popen[bytes]
    folder: Path

    def is_running(self) -> bool:
        return self.supervisor.poll() is None

    def stop(self) -> None:
        if self.is_running():
            steps.ask_to_stop(self.folder)


@contextmanager
def holding(database: Database, run_id: str, observer: Observer) -> Iterator["Attachment"]:
    """Pause the run, and own it for the block."""
    home = database.home
    with database.reading() as connection:
        _require_workspace(home, chain.load(connection, run_id))
    row = run_queries.find(home, run_id)
    if row.attached:
        raise owned_error(run_id, row.owner)
    if row.state not in (states.PAUSED, states.BLOCKED, states.DONE):
        observer.note(f"pausing run {run_id}")
    stop.stop_run(database, run_id, "pause_now", observer)
    with Journal.claim(database, run_id, attached=True) as journal:
        _require_workspace(home, journal.run)
        if journal.run.state not in (states.PAUSED, states.BLOCKED, states.DONE):
            raise OwnedError(
                f"run {run_id} has not paused. See `loopd status {run_id}`, and retry."
            )
        yield Attachment(journal)
    request = stop_requests.strongest(database, run_id)
    if request and request.kind == "cancel":  # a resume would withdraw it
        stop.carry_out(database, run_id, request, observer)


def _require_workspace(home: Home, run: Run) -> None:
    if not run.pipeline.has_branch:
        problem = f"makes a {run.pipeline.product}, and has no coder. Guide it with `loopd tell`"
    elif run.state == states.CANCELLED:
        problem = f"is cancelled. To go on from its work: loopd fork {run.id} --at {run.seq}"
    elif run.cleaned:
        problem = "is cleaned, and has no workspace. `loopd tell` reopens it with a new one"
    elif run.checked_out and run.host != home.host:
        problem = f"has its workspace on {run.host}. Attach there, or use `loopd tell` from here"
    elif not run.checked_out:
        problem = "has no workspace yet. Attach once its setup has ended, or use `loopd tell`"
    elif not home.workspace(run.id).is_dir():
        problem = "has lost its workspace. `loopd resume` or `loopd tell` makes it again"
    else:
        return
    raise InputError(f"run {run.id} {problem}.")


class Attachment:
    """A stopped run that a person holds."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._context = context = Context(journal.database.home, journal.run)
        self._folder = context.run_folder / sandboxing.FOLDER / "attach"
        self.workspace = context.workspace.path
        context.repository.require_present()
        sandboxing.require(context.config.sandbox)
        cleanup.end_processes(context)
        recovery.take_over(context)

    def program(self, *, wants_shell: bool) -> Program:
        """Return the coder's CLI with its latest conversation, or else a shell."""
        if wants_shell:
            return self._shell(Adapter())
        context, coder_steps = self._context, self._coder_steps()
        latest = coder_steps[0] if coder_steps else None
        phase = (latest and latest.pipeline.phase(latest.state)) or self._first_coder()
        try:
            candidates = engine_choice.candidates(context.config, context.run, phase)
        except engine_choice.Unavailable as error:
            return self._shell(Adapter(), str(error))
        last_used = latest and latest.step and latest.step.engine
        coder = next((each for each in candidates if each.name == last_used), candidates[0])
        if not coder.engine.has_interactive_mode:
            return self._shell(coder.engine.adapter, f"{coder.name} has no interactive mode.")
        own = (run for run in coder_steps if run.step and run.step.engine == coder.name)
        return Program(coder, next(filter(None, map(self._conversation_in, own)), None))

    @contextmanager
    def running(self, program: Program, terminal: Path) -> Iterator[Session]:
        """Run the program on a terminal. After the block, nothing that it has started is left."""
        context, last_setup = self._context, self._context.run.last_setup
        slot, slot_lock = locks.take_slot(context.home, last_setup.slot if last_setup else None)
        with slot_lock:
            try:
                job, variables = self._job(program, terminal)
                env = step_process.environment(context.home, context.run, job, slot, variables)
                # With the owner's lock, the run stays held until all has ended, even after a kill.
                held = [self.journal.lock, slot_lock]
                session = Session(steps.launch(self._folder, job, env, held), self._folder)
                threading.Thread(target=self._watch, args=(session,), daemon=True).start()
                try:
                    yield session
                finally:
                    session.stop()
                    with suppress(subprocess.TimeoutExpired):
                        session.supervisor.wait(step_process.HALT_SECONDS)
            finally:
                self._clean_up()

    def last_exit(self) -> Exit:
        return steps.read_exit(self._folder)

    def warnings(self) -> list[str]:
        """Return what the sandbox and the supervisor have to say of the last session."""
        exit, folder = self.last_exit(), self._folder
        refused = [each.host for each in records.connections(folder) if not each.is_allowed]
        found = [
            resource_limit.figures("attach", exit.breach) if exit.breach else "",
            network_advice(list(dict.fromkeys(refused))) if refused else "",
            exit.start_error or steps.supervisor_error(folder),
            output.excerpt(folder, head=0, tail=10) if exit.code and not refused else "",
        ]
        return [self._context.secrets.mask(text) for text in found if text.strip()]

    def _watch(self, session: Session) -> None:
        """End the session if the run is cancelled, or if another host has taken it."""
        control = Control(self.journal, Observer())
        with suppress(LoopdError):
            while session.is_running():
                request = control.poll_request()
                if request and request.kind == "cancel":
                    break
                time.sleep(_WATCH_SECONDS)
        session.stop()

    def _job(self, program: Program, terminal: Path) -> tuple[steps.Job, dict[str, str | None]]:
        context = self._context
        context.selection = program.selection
        call = replace(
            agent_step.prompt_for(context, self._first_coder()).call,
            interactive=True,
            conversation=program.conversation,
            prompt_file=files.write(files.empty_folder(self._folder) / "prompt.md", ""),
            inbox=None,
            budget=Budget(),
            user_checkouts=agent_step.user_checkouts(context),
        )
        checkout.disable_submodule_pushes(context.workspace.git)
        if context.run.has_strangers_code and not program.is_shell:
            context.settings_swap.apply(context.run.created.base)
        if not context.run.step:  # an open step's answers are still to be collected
            exchange.fill(context, call)
        call.state.mkdir(parents=True, exist_ok=True)
        job, command = agent_sandbox.job_for(context, program.selection, call, math.inf)
        as_a_job = [] if program.is_shell else ["/bin/sh", "-c", _AS_A_JOB, "sh"]
        job = replace(
            job,
            commands=[[*as_a_job, *command.argv]],
            stdin=None,
            last_lines=(),
            sync=True,
            sandbox=job.sandbox.with_access(terminal=terminal),
            ends_with=os.getpid(),
        )
        variables = {"LOOPD_ROLE": "coder", "LOOPD_RUN_DIR": str(call.exchange), **command.env}
        return context.limited(job), variables

    def _clean_up(self) -> None:
        """Do what follows a coder's step, but leave the files for the resume to adopt."""
        context, workspace = self._context, self._context.workspace
        cleanup.end_processes(context)
        engine_home.clear_all(context.run_folder / sandboxing.ENGINE_HOMES)
        cleanup.after_step(context)
        if workspace.exists and workspace.git_dir.is_ours:
            workspace.settings.restore()
            context.settings_swap.undo()

    def _first_coder(self) -> Phase:
        phases = self._context.run.pipeline.phases
        return next((phase for phase in phases if phase.kind in CODER_KINDS), _ANY_CODER)

    def _coder_steps(self) -> list[Run]:
        """Return the run as it was at the start of each coder's step, the newest first."""
        with self.journal.database.reading() as connection:
            history = chain.valid_prefix(connection, self.journal.run.id)
        started = (run for entry, run in reversed(history) if isinstance(entry.event, StepStarted))
        return [run for run in started if run.kind in CODER_KINDS]

    def _conversation_in(self, run: Run) -> str | None:
        """Return a step's conversation. The journal has that only for a step that was cut short."""
        context = Context(self._context.home, run, self._context.inputs)
        with suppress(OSError):
            if context.step_folder.is_dir() and not context.is_elsewhere:
                outcome = agent_step.read_outcome(context, Exit("stopped"))
                conversation = agent_step.conversation_of(context, outcome)
                return conversation.id if conversation else None
        return None

    def _shell(self, coder: Adapter, note: str = "") -> Program:
        """Return a shell that reaches the coder's folders, but is given none of its keys."""
        command = ["/bin/sh", "-c", _FIRST_SHELL]
        engine = CustomCommand(Adapter(command=command, read=coder.read, write=coder.write))
        is_confined = self._context.config.sandbox.coder == "worktree"
        selection = EngineSelection("shell", "shell", "coder", engine, None, None, is_confined)
        return Program(selection, is_shell=True, note=note)
