"""Probes an engine's server with one tiny call, which has a reviewer's rights and no code."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.config.schema import Fallback
from loopd.providers import registry
from loopd.providers.engine import Call, Transcript
from loopd.runner.base import engine_choice, engine_home
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.phases import agent_sandbox, agent_step
from loopd.workspace import files, output, processes, steps
from loopd.workspace.environment import step_environment
from loopd.workspace.steps import Exit

PROMPT = "This only checks that you can be reached. Use no tool, and reply with the word OK."
TIMEOUT_SECONDS = 90
_POLL_SECONDS = 0.1


def probe(context: Context, selection: EngineSelection, give_up: Callable[[], bool]) -> str | None:
    """Return how the server fails, or None if it answers, even if that is with a refusal."""
    reviewer = _as_reviewer(context, selection)
    if reviewer is None:
        return None
    folder = context.home.root / "probes" / os.urandom(4).hex()
    try:
        call = _prepare(context, reviewer, folder)
        exit = _run(context, reviewer, call, folder, give_up)
        outcome = reviewer.engine.outcome(
            Transcript(
                stdout=lambda: output.LogReader(folder).lines(),
                complaint=lambda: output.excerpt(folder, "stderr", head=0, tail=5),
                exit_code=exit.code if exit.ended == "exited" else None,
                state=call.state,
                home=call.home,
            )
        )
    except InputError:  # it may code here, but not review
        return None
    finally:
        engine_home.clear_all(folder)
        files.remove(folder)
    if outcome.kind != "fault":
        return None
    said = context.secrets.mask(outcome.text)  # first, since half a secret would not be recognised
    cause = one_line(said, 300) if exit.ended == "exited" else "no answer"
    return f"{selection.actor} is unavailable ({cause})"


def _as_reviewer(context: Context, selection: EngineSelection) -> EngineSelection | None:
    """Return the engine in that role, or None if it cannot be probed.

    A custom command has no way to say that its server is down.
    """
    if selection.kind == registry.CUSTOM:
        return None
    choice = Fallback(name=selection.name, model=selection.model)
    try:
        return engine_choice.selection(context.config, choice, "reviewer")
    except InputError:
        return None


def _prepare(context: Context, selection: EngineSelection, folder: Path) -> Call:
    exchange = files.empty_folder(folder / "exchange")
    # An agent CLI keeps records for each folder that it has worked in, so all probes share one.
    code = folder.with_name("empty")
    code.mkdir(exist_ok=True)
    return Call(
        role="reviewer",
        cwd=code,
        exchange=exchange,
        state=files.empty_folder(folder / "state"),
        prompt_file=files.write(folder / "prompt.md", PROMPT),
        result_file=exchange / "result.json",
        base=context.run.created.base,
        model=selection.model,
        user_checkouts=agent_step.user_checkouts(context),
        home=folder / "home" if context.sandbox.is_on else None,
    )


def _run(
    context: Context,
    selection: EngineSelection,
    call: Call,
    folder: Path,
    give_up: Callable[[], bool],
) -> Exit:
    job, command = agent_sandbox.job_for(context, selection, call, TIMEOUT_SECONDS)
    job = replace(job, split_stderr=True)
    inherited = job.sandbox.inherit(step_environment(context.home.root))
    env = {**inherited, "PWD": job.cwd, **command.env}
    supervisor = steps.launch(
        folder, job, {name: value for name, value in env.items() if value is not None}, []
    )
    try:
        while not (processes.exits_within(supervisor, _POLL_SECONDS) or give_up()):
            pass
    finally:
        steps.ask_to_stop(folder)
        supervisor.wait()
    return steps.read_exit(folder)
