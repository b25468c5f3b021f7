"""What a night is judged by. Nothing here has an effect."""

from typing import NamedTuple

from chaos.model import ModelRequest
from loopd.statemachine import states

# The phases whose end shows that a resource is in use again. Every step needs the other ones.
_PHASES_THAT_NEED = {"model": ("implement", "review", "address"), "remote": ("git",)}


class Repeat(NamedTuple):
    """A request for a call that the model had already answered."""

    answer: ModelRequest
    again: ModelRequest
    excuse: str | None


def run_states(journal, at=float("inf")):
    return {entry.run: entry.dest for entry in journal if entry.at <= at}


def runs_at_work(journal, at):
    return {run for run, state in run_states(journal, at).items() if state not in states.STATUSES}


def recovery(group, journal):
    """Return the seconds from the group's end until each of its resources served a step again.

    That is None if one of them has not done so yet.
    """
    completed = [entry for entry in _completed_steps(journal) if entry.at > group.ended]
    times = []
    for fault in group.faults:
        phases = _PHASES_THAT_NEED.get(fault.kind)
        served = [entry.at for entry in completed if phases is None or entry.source in phases]
        if not served:
            return None
        times.append(served[0] - group.ended)
    return max(times)


def slowest_run(group, journal):
    """Return the seconds from the group's end until each run that it met had completed a step."""
    at_the_end = run_states(journal, group.ended)
    met = runs_at_work(journal, group.faults[0].began)
    waiting = {run for run in met if at_the_end[run] != states.DONE}
    seconds = 0
    for entry in _completed_steps(journal):
        if entry.at > group.ended and entry.run in waiting:
            waiting.remove(entry.run)
            seconds = entry.at - group.ended
    return None if waiting else seconds


def _completed_steps(journal):
    """Leave out a clean check that ends out of turn, since the run has not gone on with it."""
    return (each for each in journal if each.event == "phase_completed" and not each.is_out_of_turn)


def repeats(turns, faults, run_ids):
    """Yield each time that a task's coder or reviewer asked again after its last reply.

    No task of the night needs a second call of either, so a needless repair counts too.
    """
    answers = {}
    for turn in turns:
        answer = answers.pop((turn.task, turn.role), None)
        if answer:
            yield Repeat(answer, turn, _excuse(answer, turn, faults, run_ids[turn.task]))
        if turn.answered_at:
            answers[turn.task, turn.role] = turn


def _excuse(answer, again, faults, run):
    for fault in faults:
        if run in fault.lost_runs and answer.at < fault.began < again.at:
            return "its step was in flight when everything was killed"
    return None
