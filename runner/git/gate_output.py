"""Deals with the files that a gate writes: commits its fixes, and keeps its products out."""

import json
import math
from dataclasses import asdict, dataclass

from loopd.config.schema import matching
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import built_files, changes, leftovers
from loopd.runner.git.paths import named_in_journal, printable
from loopd.statemachine.events.checks import GateChangedFiles
from loopd.statemachine.results import TakenOut, Work
from loopd.workspace import files
from loopd.workspace.steps import Exit
from loopd.workspace.workspace import Status

# With this in the step's folder, a crash cannot make loopd's own commit look like the user's.
_DECISION_FILE = "gate-output.json"
# And with this one, a crash cannot make it look as if the gate had left the files alone.
_UNDONE_FILE = "gate-undone.json"


@dataclass(frozen=True)
class Undone:
    """The files that a gate has written, and that were set aside."""

    made: tuple[str, ...] = ()
    rewritten: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Decision:
    commit: list[str]
    take_out: dict[str, str]
    """The digest of each file, by its path."""
    put_back: list[str]
    set_aside: list[str]


def take_changes(context: Context, exit: Exit, status: Status) -> GateChangedFiles | None:
    """Commit what the gate has rewritten, and take what it has built out of the commits.

    Return None if there is no such thing, or if the changes are only to be set aside.
    """
    path = context.step_folder / _DECISION_FILE
    if (context.step_folder / _UNDONE_FILE).exists():
        return None
    if not path.exists():
        decided = _decide(context, exit, status)
        if decided is None:
            return None
        files.replace(path, json.dumps(asdict(decided)).encode(), like=path)
    decision = _Decision(**json.loads(path.read_bytes()))
    taken_out = TakenOut(commit=context.run.progress.head, digests=(*decision.take_out.values(),))
    return GateChangedFiles(
        work=_carry_out(context, decision).replace(left_out=printable(decision.take_out)),
        committed=printable(decision.commit[:100]),
        made=printable([*decision.take_out, *decision.set_aside]),
        taken_out=taken_out if decision.take_out else None,
        put_back=printable(decision.put_back),
    )


def undo(context: Context, exit: Exit, status: Status) -> Undone:
    """Set aside all that the gate has changed, and return what that was."""
    path, before_ns = context.step_folder / _UNDONE_FILE, exit.ended_ns or math.inf
    if not path.exists():
        if changes.is_untouched(context, status):
            return Undone()
        made = printable(_new_files(context, exit))
        changed = changes.undo_commits(context, exit).changed
        found = Undone(made, printable(context.workspace.changed_before(changed, before_ns)))
        files.replace(path, json.dumps(asdict(found)).encode(), like=path)
    changes.undo_changes(context, exit, before_ns)
    return Undone(**{name: tuple(paths) for name, paths in json.loads(path.read_bytes()).items()})


def _new_files(context: Context, exit: Exit) -> list[str]:
    """Return the untracked files that the gate has made, and count them as leftovers."""
    workspace = context.workspace
    status = workspace.status()
    if any(path.rpartition("/")[2] == ".gitignore" for path in status.changed):
        return []  # what is untracked now says nothing about the gate
    made = workspace.changed_before(workspace.untracked(status), exit.ended_ns)
    leftovers.save(context, made)
    return made


def _decide(context: Context, exit: Exit, status: Status) -> _Decision | None:
    if exit.interrupted:
        return None
    run, missing = context.run, built_files.not_made_again(context)
    built = built_files.written_by_gate(context) if exit.ended == "exited" else []
    if not (built or missing) and changes.is_untouched(context, status):
        return None
    status = changes.undo_commits(context, exit)
    if _has_users_changes(context, status, exit):
        return None
    notes, rewritten = run.progress.check_notes, sorted(set(status.changed) - set(built))
    is_known = len(named_in_journal(rewritten, notes.always_rewritten)) == len(rewritten)
    is_protected = matching(context.config.protect, rewritten)
    if is_known or is_protected or run.state in notes.have_committed or exit.ended != "exited":
        rewritten = []
    if not (rewritten or built or missing):
        return None
    places = built_files.regular_files(context, built)
    digests = {path: files.sha256(place) for path, place in places.items()}
    return _Decision(rewritten, digests, missing, _new_files(context, exit))


def _has_users_changes(context: Context, status: Status, exit: Exit) -> bool:
    paths = [*status.changed, *status.untracked]
    by_gate = context.workspace.changed_before(paths, exit.ended_ns)
    return status.head != context.run.progress.head or len(by_gate) < len(paths)


def _carry_out(context: Context, decision: _Decision) -> Work:
    workspace = context.workspace
    workspace.set_aside(decision.set_aside, context.aside)
    if decision.take_out:
        built_files.take_out(context, list(decision.take_out))
    if not decision.commit:
        workspace.restore(context.aside)
    if decision.put_back:
        built_files.put_back(context, decision.put_back)
    if decision.commit or decision.put_back:
        subject = "Apply the gate's changes" if decision.commit else "Add the binary files"
        changes.commit(context, commit_messages.for_branch(context, subject))
        workspace.restore(context.aside)  # a hook may have refused
    work = changes.save_work(context, workspace.status(), by_coder=True)
    if not work.withheld:
        return work
    context.branch.undo_commits(context.run.progress.head, math.inf, context.aside_ref)
    workspace.restore(context.aside)
    return changes.save_work(context, workspace.status(), by_coder=True)
