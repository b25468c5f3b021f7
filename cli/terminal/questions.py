"""Asks the user questions on the terminal. A request to stop the run cancels the question."""

import os
import select
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from loopd.cli.terminal import screen
from loopd.runner.base.observer import Answer, PlanAnswer
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.plans.model import Plan

T = TypeVar("T", bound=str)
_PAUSE_WORDS = "p pause n no q quit stop"


def ask_about_phase(phase: Phase, give_up: Callable[[], bool]) -> Answer | None:
    words: dict[Answer, str] = {"run": "r run y yes", "pause": _PAUSE_WORDS}
    choices = "[R]un or [p]ause"
    if phase.optional:
        words["skip"] = "s skip"
        choices = "[R]un, [s]kip or [p]ause"
    return _choose(f"Next is {phase.name}. {choices}? ", words, "pause", give_up)


def ask_about_plan(
    path: Path, plan: Plan | None, problem: str | None, give_up: Callable[[], bool]
) -> PlanAnswer | None:
    words: dict[PlanAnswer, str] = {"edited": "e edit", "pause": _PAUSE_WORDS}
    if plan:
        screen.echo(f"\n{screen.safe(plan.text).strip()}\n", err=True)
        words = {"accept": "a accept y yes", **words}
    else:
        screen.error(problem or "")
    question = "[A]ccept this plan, [e]dit it or [p]ause? " if plan else "[E]dit or [p]ause? "
    answer = _choose(question, words, "pause", give_up)
    if answer == "edited":
        if plan and not path.exists():
            path.write_text(plan.text)
        _edit(path)
    return answer


def confirm(question: str, give_up: Callable[[], bool]) -> bool:
    words = {"yes": "y yes", "no": "n no q quit"}
    return _choose(f"{question} [Y/n] ", words, "no", give_up) == "yes"


def _edit(path: Path) -> None:
    """Open the user's editor through the shell, as git does, since `EDITOR` may have arguments."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    command = f"{editor} {shlex.quote(str(path))}"
    process = subprocess.run(["/bin/sh", "-c", command], stdout=sys.stderr, check=False)
    if process.returncode:
        screen.warn(f"`{editor}` failed. Set EDITOR, or pause, edit {path} and resume.")


def _choose(
    question: str, words: Mapping[T, str], if_closed: T, give_up: Callable[[], bool]
) -> T | None:
    """Ask until the user types one of the words. Enter alone chooses the first answer."""
    answers = {word: answer for answer, known in words.items() for word in known.split()}
    answers[""] = next(iter(words))
    while True:
        screen.echo(question, err=True, end="")
        typed = _read_line(give_up)
        if not typed:
            screen.echo(err=True)
            return None if typed is None else if_closed
        answer = answers.get(typed.strip().lower())
        if answer:
            return answer


def _read_line(give_up: Callable[[], bool]) -> str | None:
    """Return a line of input, "" if the terminal has closed, or None once `give_up` is true."""
    try:
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if give_up():
                return None
        return os.read(sys.stdin.fileno(), 1024).decode(errors="replace")
    except OSError:
        return ""
