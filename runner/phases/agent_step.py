"""What coders' and reviewers' steps share: starting an engine, and reading how it ended."""

import math
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from loopd.common import backoff
from loopd.common.markdown import ITEM
from loopd.common.text import cause_first, duration, one_line, plain, shorten
from loopd.config import base_copy, sandboxing
from loopd.providers import prices, registry
from loopd.providers.engine import Call, Outcome, Role, Transcript
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context, Launch
from loopd.runner.base.engine_home import EngineHome
from loopd.runner.phases import agent_sandbox
from loopd.runner.prompts import exchange, rules
from loopd.runner.prompts.render import Prompt
from loopd.statemachine import consultation, verdict
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import StepEnded, StepFailed, StepInterrupted, UsageLimitHit
from loopd.statemachine.kinds import READER_KINDS
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.records import storable
from loopd.statemachine.results import Conversation, Usage
from loopd.storage import clock
from loopd.workspace import files, output
from loopd.workspace.steps import Exit

# A limit that names no reset time is tried again after 1, 2, 4 ... minutes, up to this.
MAX_LIMIT_WAIT_SECONDS = 3600
# An agent that watches the time budget itself gets this long to stop between two turns.
OVERTIME_SECONDS = 2
PLAN_SCHEMA = {
    "type": "object",
    "properties": {
        "plan": {"type": "string", "description": "The whole plan, as Markdown"},
        "response": {"type": ["string", "null"]},
        "question": {"type": ["string", "null"]},
    },
    "required": ["plan"],
}


def state_of(context: Context, role: Role) -> Path:
    """Return the folder in which an engine keeps its conversations for this run."""
    suffix = "" if role == "coder" else context.reviewer_suffix
    return context.run_folder / "engines" / f"{role}{suffix}"


def prompt_for(context: Context, phase: Phase) -> Prompt:
    """Return the prompt for a phase, with the call to its engine."""
    selection = context.selection or engine_choice.first_choice(context.config, phase, here=False)
    role, consults = selection.rights, selection.role == "consultant"
    conversation = None if consults else context.run.conversation  # that one is the coder's
    place = exchange.folder(context, role)
    schemas = {
        "planner": PLAN_SCHEMA,
        "reviewer": rules.verdict_schema(context.run, phase.name),
        "consultant": consultation.SCHEMA,
    }
    call = Call(
        role=role,
        cwd=context.workspace.path if role == "coder" else context.run_folder / "review/code",
        exchange=place,
        state=state_of(context, role),
        prompt_file=context.step_folder / "prompt.md",
        result_file=place / exchange.RESULT,
        base=context.run.review_base,
        model=selection.model,
        effort=selection.effort,
        conversation=conversation.id
        if conversation and conversation.engine == selection.name
        else None,
        schema=schemas.get(selection.role),
        wanted="answer" if consults or selection.role == "planner" else "verdict",
        budget=context.run.budget_left.divided(context.budget_shares),
        home=agent_sandbox.home_of(context, role, selection.kind),
        inbox=context.inbox if role == "coder" and selection.engine.takes_messages else None,
    )
    return Prompt(context, phase.name, selection, call)


def user_checkouts(context: Context) -> list[Path]:
    """Return the folders whose trust counts for an engine. The first has its settings."""
    repository, adoption = context.repository, context.run.created.adoption
    checkouts = [repository.root]
    if adoption and adoption.trusted_base:
        base = repository.git.commit_of(adoption.trusted_base) or context.run.created.base
        folder = context.run_folder / sandboxing.FOLDER / "base"
        checkouts.insert(0, base_copy.lasting(repository, base, context.run.progress.head, folder))
    git_dir = Path(context.run.created.git_dir or "")
    if git_dir.name == ".git" and git_dir.parent not in checkouts:
        checkouts.append(git_dir.parent)
    return checkouts


def launch(context: Context, prompt: Prompt) -> Launch:
    """Write the agent's files, and return the step that runs it."""
    call, config, selection = prompt.call, context.config, prompt.selection
    call = replace(call, user_checkouts=user_checkouts(context))
    if context.run.has_strangers_code and call.role == "coder":
        context.settings_swap.apply(context.run.created.base)
    exchange.fill(context, call)
    call.state.mkdir(parents=True, exist_ok=True)
    if call.inbox:
        call.inbox.mkdir()
    files.write(call.prompt_file, prompt.render())
    timeout = min(config.timeout, (call.budget.seconds or math.inf) + OVERTIME_SECONDS)
    job, command = agent_sandbox.job_for(context, selection, call, timeout)
    return Launch(
        context.intent().replace(
            engine=selection.name,
            adapter=selection.kind,
            login=selection.login,
            instead_of=selection.instead_of,
            escalated=selection.escalated,
            model=call.model,
            effort=call.effort,
            continues=call.conversation,
            consults=selection.role == "consultant",
        ),
        replace(
            job,
            idle_timeout=config.idle_timeout,
            split_stderr=bool(command.last_lines),
            busy_lines=command.busy_lines,
            sync=True,
        ),
        {
            "LOOPD_ROLE": selection.role,
            "LOOPD_ROUND": str(prompt.round),
            "LOOPD_RUN_DIR": str(call.exchange),
            "LOOPD_RESULT_FILE": str(call.result_file),
            **command.env,
        },
    )


def read_outcome(context: Context, exit: Exit) -> Outcome:
    """Read what the agent of the step in flight has answered and spent."""
    role = _rights(context)
    step, folder, conversation = context.run.step, context.step_folder, context.run.conversation
    assert step is not None
    errors = "stderr" if (folder / "stderr.0.log").exists() else "stdout"
    result = files.read_left_by_agent(
        exchange.folder(context, role) / exchange.RESULT, verdict.MAX_BYTES + 1
    )
    parser = _parser(context)
    outcome = parser.outcome(
        Transcript(
            stdout=lambda: output.LogReader(folder).lines(),
            complaint=lambda: output.excerpt(folder, errors, head=0, tail=20),
            exit_code=exit.code if exit.ended == "exited" else None,
            result_file=result,
            state=state_of(context, role),
            conversation=step.continues,
            billed=conversation.billed if conversation and step.continues else Usage(),
            home=agent_sandbox.home_of(context, role, step.adapter),
        )
    )
    usage = prices.with_cost(outcome.usage, outcome.model or step.model, parser.engine.adapter)
    return replace(outcome, text=clip(context, outcome.text), usage=usage)


def with_usage(event: StepEnded, outcome: Outcome) -> StepEnded:
    return event.replace(usage=outcome.usage, model=outcome.model, heard=outcome.heard)


def clip(context: Context, text: str, most: int = ITEM) -> str:
    """Mask and shorten a text, in that order, since half a secret would not be recognised."""
    return shorten(context.secrets.mask(plain(storable(text))).strip(), most)


def failure(context: Context, exit: Exit, outcome: Outcome) -> StepEnded | None:
    """Return the event for an agent that did not finish, or None if it did."""
    if outcome.kind == "finished":
        return None
    if outcome.kind == "forgotten":
        return StepInterrupted(detail="the engine no longer knows the conversation")
    event = _failure(context, exit, outcome)
    # After these, the conversation itself may be what is wrong.
    fresh = outcome.kind in ("fatal", "too_large") and exit.ended == "exited"
    return event.replace(conversation=None if fresh else conversation_of(context, outcome))


def conversation_of(context: Context, outcome: Outcome) -> Conversation | None:
    """Return the engine's conversation, so that a later step can continue it."""
    step = context.run.step
    assert step is not None and step.engine is not None
    earlier = context.run.conversation if step.continues else None
    known = outcome.conversation or step.continues
    if not known:
        return None
    billed = earlier.billed + outcome.usage if earlier else outcome.usage
    return Conversation(engine=step.engine, id=known, billed=billed)


def _rights(context: Context) -> Role:
    return "reviewer" if context.run.kind in READER_KINDS else "coder"


def _parser(context: Context) -> registry.OutputParser:
    step = context.run.step
    assert step is not None
    return registry.OutputParser(step.adapter, context.config.adapters.get(step.engine or ""))


def _failure(context: Context, exit: Exit, outcome: Outcome) -> StepEnded:
    name, config = context.run.step and context.run.step.engine, context.config
    if exit.interrupted:
        return StepInterrupted()
    out_of_time = exit.ended == "timeout" and exit.seconds >= (
        context.run.budget_left.seconds or math.inf
    )
    if outcome.kind == "budget" or out_of_time:  # the limits then say which, and how to raise it
        return StepInterrupted(detail="the budget ran out")
    if outcome.kind == "limit":
        return _usage_limit(context, outcome)
    if outcome.kind == "login" and _has_lost_a_renewal(context):
        detail = f"{name} was refused, as its login was renewed elsewhere meanwhile"
        return StepFailed(stop=Stop(reason="engine_failed", detail=detail), transient=True)
    if outcome.kind == "login":
        detail = f"{name} needs a login: {outcome.text}\n{_parser(context).engine.how_to_log_in()}."
        return StepFailed(stop=Stop(reason="login", detail=detail))
    detail = {
        "timeout": f"{name} did not finish within `timeout` ({duration(config.timeout)})",
        "idle": f"{name} printed nothing for `idle_timeout` ({duration(config.idle_timeout)})",
    }.get(exit.ended, f"{name} failed: {cause_first(outcome.text)}")
    if outcome.kind == "too_large":
        detail += "\nThe input is too large for the model. Split the task, or choose another model."
    elif outcome.kind == "fatal" and exit.ended == "exited":
        detail += _sandbox_hint(context, name)
    transient = exit.ended == "idle" or (outcome.kind == "fault" and exit.ended != "timeout")
    return StepFailed(stop=Stop(reason="engine_failed", detail=detail), transient=transient)


def _usage_limit(context: Context, outcome: Outcome) -> UsageLimitHit:
    assert context.run.step is not None
    earlier_limits, wake_at = context.run.failures.usage_limits, outcome.retry_at
    # A reset time in the past is believed once; after that it would be a busy loop.
    if wake_at is None or (earlier_limits and wake_at <= clock.now()):
        seconds = backoff.delay(earlier_limits, first=60, cap=MAX_LIMIT_WAIT_SECONDS)
        wake_at = clock.now() + timedelta(seconds=seconds)
    detail = f"{context.run.step.engine} has reached a usage limit"
    if outcome.text:
        detail += f" ({one_line(outcome.text, 300)})"
    return UsageLimitHit(
        detail=detail, wake_at=clock.stamp(wake_at), estimated=not outcome.retry_at
    )


def _has_lost_a_renewal(context: Context) -> bool:
    assert context.run.step is not None
    home = agent_sandbox.home_of(context, _rights(context), context.run.step.adapter)
    return home is not None and EngineHome(home).login_was_renewed_elsewhere


def _sandbox_hint(context: Context, name: object) -> str:
    sandbox, where = context.config.sandbox, f"under [adapters.{name}]"
    further = f"list them {where} in `read`, `write`, `variables` or `servers`."
    if sandbox.kind == "container":
        return (
            f"\nIt ran in the sandbox. If it needs a program, install that in the image "
            f"{sandbox.image}. If it needs files, variables or servers of yours, {further}"
        )
    if sandbox.kind == "bubblewrap":
        return (
            "\nIt ran in the sandbox. If it needs files or programs outside the system's folders, "
            f"or variables or servers, {further}"
        )
    if _is_a_sandboxed_reader(context):
        return (
            "\nIt ran in the sandbox. If it needs files or programs outside the system's folders, "
            f"list them {where} in `read` or `write`."
        )
    return ""


def _is_a_sandboxed_reader(context: Context) -> bool:
    rights = _parser(context).engine.capabilities.get("reviewer")
    confined = bool(rights and rights.needs_jail) and context.config.sandbox.reviewer != "off"
    return confined and context.run.kind in READER_KINDS
