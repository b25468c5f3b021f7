"""What a person sees while a run works in their terminal."""

import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from loopd.cli import options
from loopd.cli.terminal import questions, screen
from loopd.cli.terminal.event_text import narrate
from loopd.common.errors import InputError
from loopd.common.text import duration, one_line
from loopd.runner.base.observer import Answer, Observer, PlanAnswer
from loopd.statemachine import events, results
from loopd.statemachine.events import Entry
from loopd.statemachine.pipeline import JUDGE_KINDS, Phase
from loopd.statemachine.plans.model import ActivePlan, Plan
from loopd.statemachine.run import Run
from loopd.storage.journal import user
from loopd.storage.stop_requests import StopRequest

# Where there is no status line, as in a log file, a silent step is mentioned this often.
REMINDER_SECONDS = 60
MOST_LINES_AT_ONCE = 12


class RunProgress(Observer):
    def __init__(self, *, quiet: bool = False, err: bool = False, label: str = "") -> None:
        self._quiet, self._err, self._label = quiet, err, label
        self._redraws = screen.can_redraw(sys.stderr if err else sys.stdout) and not (
            quiet or label
        )
        self._began = self._step_began = self._spoke = time.monotonic()
        self._latest = self._drawn = ""

    def entry(self, entry: Entry, run: Run) -> None:
        event, said = entry.event, narrate(entry.event)
        if isinstance(event, events.StepStarted):
            self._step_began, self._latest = time.monotonic(), ""
        if entry.source != entry.dest:
            self._line(screen.styled(f"{entry.source} → {entry.dest}", bold=True), said)
        elif self._quiet:
            return
        elif isinstance(event, events.StepStarted):
            if event.engine or run.kind == "gate":
                self._line(screen.styled(place(run), "cyan"), said)
        else:
            self._line(place(run), said or event.type.removeprefix("run_"))
        if isinstance(event, events.PhaseCompleted) and not self._quiet:
            self._details(_evidence(event.result))

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        if self._quiet:
            return
        lines = [line for line in lines if line.strip()]
        if lines:
            self._latest = lines[-1]
        # A test suite's output is long, and matters only if it fails.
        if run.step and run.step.engine:
            self._details(lines)
        status = f"{place(run)} · {duration(int(time.monotonic() - self._step_began))}"
        if self._redraws:
            said = self._fit(f"{status} · {self._latest}".rstrip(" ·"), 8)
            self._draw(f"{self._clock()}  {said}")
        elif time.monotonic() - self._spoke > REMINDER_SECONDS and not run.stopped:
            self._line(status, self._latest)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._line(screen.safe(text), "")

    def require_answers(self) -> None:
        options.require_terminal()
        if self._label:
            raise InputError("several runs cannot all ask on one terminal. Add -y.")

    def ask(self, phase: Phase, give_up: Callable[[], bool]) -> Answer | None:
        self._draw("")
        return questions.about_phase(phase, give_up)

    def ask_about_plan(
        self, path: Path, plan: Plan | None, problem: str | None, give_up: Callable[[], bool]
    ) -> PlanAnswer | None:
        self._draw("")
        return questions.about_plan(path, plan, problem, give_up)

    def close(self) -> None:
        self._draw("")

    def _details(self, lines: Sequence[str]) -> None:
        if len(lines) > MOST_LINES_AT_ONCE:
            lines = ["…", *lines[-MOST_LINES_AT_ONCE:]]
        for line in lines:
            self._write(f"{self._label}{'':10}{screen.styled(self._fit(line, 10), dim=True)}")

    def _line(self, what: str, detail: str) -> None:
        detail = screen.safe(one_line(detail, 500))
        self._write(
            f"{self._label}{screen.styled(self._clock(), dim=True)}  {what}  {detail}".rstrip()
        )

    def _write(self, line: str) -> None:
        self._draw("")
        screen.say(line, err=self._err)
        self._spoke = time.monotonic()

    def _draw(self, status: str) -> None:
        if status != self._drawn:
            screen.say(f"\r\x1b[K{status}", err=self._err, end="")
            self._drawn = status

    def _fit(self, text: str, indent: int) -> str:
        width = shutil.get_terminal_size().columns - indent - 1 if self._redraws else 200
        margin = text[: len(text) - len(text.lstrip(" "))][:4]
        return margin + one_line(screen.safe(text[:8192]), max(width - len(margin), 10))

    def _clock(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"{minutes:3}:{seconds:02}"


def pause_on_signals(observers: Sequence[Observer]) -> None:
    def pause() -> None:
        for observer in observers:
            observer.request = StopRequest("pause_now", user())

    once(signal.SIGINT, pause)
    once(signal.SIGTERM, pause)


def once(number: int, action: Callable[[], None]) -> None:
    """The second such signal ends loopd at once, which a resume also survives."""

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        action()

    signal.signal(number, handle)


def place(run: Run) -> str:
    progress, round = run.progress, run.progress.round
    if run.kind in JUDGE_KINDS:
        latest = progress.latest(run.state)
        round = (latest.number if latest else 0) + (progress.verdict(run.state) is None)
    parts = [run.state, _scope(progress.active_plan), round and f"round {round}"]
    return ", ".join(part for part in parts if part) if run.kind != "opinion" else run.state


def _scope(active_plan: ActivePlan | None) -> str | None:
    if active_plan and active_plan.scope:
        return f"scope {active_plan.done + 1}" + (
            f" of {active_plan.total}" if active_plan.total else ""
        )
    return "whole plan" if active_plan and active_plan.closing else None


def _evidence(result: results.PhaseResult) -> list[str]:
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
