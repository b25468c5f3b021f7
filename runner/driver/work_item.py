"""The `work-item` preset: keeps the task's own file up to date with the run."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import plain
from loopd.config import presets
from loopd.config.snapshot import Inputs
from loopd.config.taskfile import TaskFile
from loopd.runner.base.context import Context
from loopd.statemachine import states
from loopd.statemachine.events import Event, PhaseCompleted
from loopd.statemachine.results import Coded, Reviewed
from loopd.storage import clock, locks
from loopd.workspace import textfile

CHANGELOG, CODE_REVIEW = "Changelog", "Code Review"
IN_PROGRESS = "IN PROGRESS"
# DONE is for the user to say, once they have merged the branch.
LAST_STATUS = {states.DONE: "UNDER REVIEW", states.CANCELLED: "TODO"}
LOCK_SECONDS = 30


@dataclass(frozen=True)
class _Note:
    section: str
    key: str
    """Unique within the run, and the same when the event is concluded again after a crash."""
    title: str
    parts: dict[str, str]
    """Agents' words, by the label that they stand under."""


def require(inputs: Inputs) -> None:
    """Refuse a task that the preset could not keep up to date."""
    if inputs.config.preset != presets.WORK_ITEM:
        return
    otherwise = f"or run without the preset: --preset {presets.NONE}."
    if not (inputs.task_path and isfile(inputs.task_path)):
        raise InputError(
            "the work-item preset writes into the task's file, and this task is not one. "
            f"Give a Markdown file with -f FILE, {otherwise}"
        )
    if TaskFile(inputs.task).status is None:
        raise InputError(
            f"the work item {inputs.task_path} has no one-line `status` in its front matter. "
            f"Start the file with the three lines `---`, `status: TODO` and `---`, {otherwise}"
        )


def update(context: Context, event: Event, dest: str) -> str | None:
    """Write what an event means into the task's file. Return a warning if that fails.

    Call this before the event is journaled: a crash then repeats the call, and never skips it.
    """
    run, path = context.run, context.run.frozen_inputs.task_path
    if context.config.preset != presets.WORK_ITEM or not path or run.pipeline.product != "branch":
        return None
    notes = [*_notes_on_result(context, event), *_notes_on_stop(context, dest)]
    inactive = (states.QUEUED, *states.STOPPED)
    begins = run.state in inactive and dest not in inactive
    if not (notes or begins or dest in LAST_STATUS):
        return None

    def edited(text: str) -> str:
        task = TaskFile(text)
        if begins:
            task.set_status(IN_PROGRESS)
        elif dest in LAST_STATUS and task.status == IN_PROGRESS:  # else the user has changed it
            task.set_status(LAST_STATUS[dest])
        for note in notes:
            marker = f"<!-- loopd {run.id} {note.key} -->"
            if not task.has_line(marker):
                task.append(note.section, f"{marker}\n{_as_markdown(context, note)}")
        return str(task)

    try:
        lock = locks.acquire(context.home.lock("work-items"), LOCK_SECONDS)
        if lock is None:
            raise InputError("another run keeps it locked")
        with lock:
            textfile.edit(Path(path), edited, scratch=f".loopd-{run.id}.tmp")
    except (OSError, InputError) as error:
        why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        return f"{path} was not updated: {why}. `loopd history {run.id}` has all that it lacks."
    return None


def _notes_on_result(context: Context, event: Event) -> Iterator[_Note]:
    active_plan = context.run.progress.active_plan
    if not isinstance(event, PhaseCompleted):
        return
    step = f"step {event.step or context.step_number}"
    phase = f"`{event.phase or context.run.state}`"
    if active_plan and active_plan.plan.scopes:
        phase += (
            f" of scope {active_plan.scope.label}" if active_plan.scope else " of the whole plan"
        )
    match event:
        case PhaseCompleted(result=Coded() as coded):
            yield _Note(CHANGELOG, step, phase, {"": coded.summary})
            if coded.response:
                title = "the coder's answer"
                yield _Note(CODE_REVIEW, f"{step} answer", title, {"": coded.response})
        case PhaseCompleted(result=Reviewed(verdict=verdict)):
            parts = {
                "": verdict.summary,
                "Blocking:": _listed(verdict.blocking),
                "Nits:": _listed(verdict.nits),
            }
            yield _Note(CODE_REVIEW, step, f"{phase} says {verdict.verdict}", parts)


def _notes_on_stop(context: Context, dest: str) -> Iterator[_Note]:
    run = context.run
    parts = {
        states.DONE: {"The change is on this branch:": run.created.branch},
        states.BLOCKED: {"To see why, and how to continue:": f"loopd status {run.id}"},
    }
    if dest in parts and dest != run.state:
        yield _Note(CHANGELOG, f"step {run.steps} {dest}", f"the run is {dest}", parts[dest])


def _listed(findings: Iterable[object]) -> str:
    return "\n".join("- " + str(finding).replace("\n", "\n  ") for finding in findings)


def _as_markdown(context: Context, note: _Note) -> str:
    """Format a note. Agents' words become code blocks, so they are no heading, marker or HTML."""
    blocks = [f"### {clock.now().astimezone():%Y-%m-%d %H:%M}, {note.title}"]
    for label, words in note.parts.items():
        lines = context.secrets.mask(plain(words)).strip().splitlines()
        if lines:
            blocks += [label, textwrap.indent("\n".join(lines), "    ")]
    return "\n\n".join(filter(None, blocks))
