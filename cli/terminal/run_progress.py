"""Shows the progress of a run in the foreground."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loopd.cli import options
from loopd.cli.terminal import questions, screen
from loopd.cli.terminal.event_text import describe_event
from loopd.common.errors import InputError
from loopd.common.text import duration, one_line
from loopd.runner.base.observer import Answer, Observer, PlanAnswer
from loopd.statemachine import events, results
from loopd.statemachine.events import Entry
from loopd.statemachine.kinds import JUDGE_KINDS
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.run import Run

if TYPE_CHECKING:
    from loopd.cli.terminal.footer import LiveFooter

# Where there is no status line, as in a log file, a silent step is mentioned this often.
REMINDER_SECONDS = 60
MAX_LINES_AT_ONCE = 12
_DETAIL_INDENT = 10


class RunProgress(Observer):
    """Prints a run's events and output, with a status line below them on a terminal.

    `label` starts each line when several runs share the terminal. They get no status line.
    """

    def __init__(self, *, quiet: bool = False, err: bool = False, label: str = "") -> None:
        self._quiet = quiet
        self._err = err
        self._label = label
        self._footer = None if quiet or label else open_footer(err=err)
        self._started = self._step_started = self._last_printed = time.monotonic()
        self._last_line = ""

    def entry(self, entry: Entry, run: Run) -> None:
        event = entry.event
        description = describe_event(event)
        self._clear_status()
        if isinstance(event, events.StepStarted) and not event.is_side:
            self._step_started = time.monotonic()
            self._last_line = ""
        if entry.source != entry.dest:
            transition = screen.styled(f"{entry.source} → {entry.dest}", bold=True)
            self._print_event(transition, description)
        elif self._quiet:
            return
        elif isinstance(event, events.StepStarted):
            tries_tests = event.proof and event.proof.needs_step
            is_check = event.is_side or run.kind in ("gate", "clean_check", "bisect")
            if event.engine or tries_tests or is_check:
                self._print_event(screen.styled(_position(run), "cyan"), description)
        else:
            self._print_event(_position(run), description or event.type.removeprefix("run_"))
        if isinstance(event, events.PhaseCompleted) and not self._quiet:
            self._print_details(_result_details(event.result))

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        if self._quiet:
            return
        lines = [line for line in lines if line.strip()]
        if lines:
            self._last_line = lines[-1]
        # Only an agent's output is printed. A gate's is long, and matters only if it fails.
        if run.step and run.step.engine:
            self._print_details(lines)
        status = step_status(run, self._step_started)
        if self._footer:
            parts = filter(None, (status, _clean_line(self._last_line, 500).strip()))
            self._footer.show([f"{self._elapsed()}  {' · '.join(parts)}"])
        elif time.monotonic() - self._last_printed > REMINDER_SECONDS and not run.stopped:
            self._print_event(status, self._last_line)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._print_event(screen.safe(text), "")

    def require_answers(self) -> None:
        options.require_terminal()
        if self._label:
            raise InputError("several runs cannot all ask on one terminal. Add -y.")

    def ask(self, phase: Phase, give_up: Callable[[], bool]) -> Answer | None:
        self._clear_status()
        return questions.ask_about_phase(phase, give_up)

    def ask_about_plan(
        self, path: Path, plan: Plan | None, problem: str | None, give_up: Callable[[], bool]
    ) -> PlanAnswer | None:
        self._clear_status()
        return questions.ask_about_plan(path, plan, problem, give_up)

    def close(self) -> None:
        if self._footer:
            self._footer.close()

    def _clear_status(self) -> None:
        if self._footer:
            self._footer.show([])

    def _print_details(self, lines: Sequence[str]) -> None:
        if len(lines) > MAX_LINES_AT_ONCE:
            lines = ["…", *lines[-MAX_LINES_AT_ONCE:]]
        for line in lines:
            if self._footer:
                text = self._footer.fit(_clean_line(line, 500), _DETAIL_INDENT)
            else:
                text = _clean_line(line, 200)
            self._print(" " * _DETAIL_INDENT + screen.styled(text, dim=True))

    def _print_event(self, title: str, detail: str) -> None:
        elapsed = screen.styled(self._elapsed(), dim=True)
        self._print(f"{elapsed}  {title}  {screen.safe(one_line(detail, 500))}".rstrip())

    def _print(self, line: str) -> None:
        screen.echo(self._label + line, err=self._err)
        self._last_printed = time.monotonic()

    def _elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return f"{minutes:3}:{seconds:02}"


def open_footer(*, err: bool) -> "LiveFooter | None":
    """Return a footer for status lines, or None if the stream is not a terminal."""
    if not screen.is_terminal(err=err):
        return None
    from loopd.cli.terminal.footer import LiveFooter  # it loads Rich

    return LiveFooter(err=err)


def _clean_line(text: str, max_length: int) -> str:
    """Return a step's output as one safe line, with up to four spaces of its indent."""
    indent = min(len(text) - len(text.lstrip(" ")), 4)
    return " " * indent + one_line(screen.safe(text[:8192]), max_length - indent)


def step_status(run: Run, started: float) -> str:
    """Return the run's position, the time since `started`, and the phases of its side steps."""
    status = f"{_position(run)} · {duration(int(time.monotonic() - started))}"
    beside = ", ".join(step.phase for step in run.side_starts)
    return f"{status} · beside it: {beside}" if beside else status


def _position(run: Run) -> str:
    """Return the phase, the scope and the round, as in `review, scope 2 of 3, round 1`."""
    if run.kind == "opinion":
        return run.state
    progress = run.progress
    round_number = progress.round
    if run.kind in JUDGE_KINDS:
        latest = progress.latest(run.state)
        round_number = latest.number if latest else 0
        if progress.verdict(run.state) is None:
            round_number += 1  # the round that is in progress
    parts = [run.state, _scope(progress.active_plan)]
    if round_number:
        parts.append(f"round {round_number}")
    return ", ".join(filter(None, parts))


def _scope(active_plan: ActivePlan | None) -> str | None:
    if not active_plan:
        return None
    if not active_plan.scope:
        return "whole plan" if active_plan.closing else None
    scope = f"scope {active_plan.done + 1}"
    return f"{scope} of {active_plan.total}" if active_plan.total else scope


def _result_details(result: results.PhaseResult) -> list[str]:
    """Return the lines to print below a completed phase, such as its findings."""
    match result:
        case results.Reviewed():
            return [f"- {finding}" for finding in (*result.weakened, *result.verdict.blocking)]
        case results.Gated():
            return result.tail.splitlines()[-8:]
        case results.Planned(proposal=proposal) | results.Coded(split=proposal) if proposal:
            scopes = proposal.plan.scopes if proposal.plan else ()
            errors = proposal.errors.blocking if proposal.errors else ()
            return [*(f"{s.label}. {s.title}" for s in scopes), *(f"- {error}" for error in errors)]
    return []
