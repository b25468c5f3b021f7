"""Decides which steps may start before their turn, beside a reviewer.

Such a side step only reads. It becomes the step in flight once the run enters its phase, so the
outcomes are journaled in the order of the phases, whichever step ends first. If the run turns
elsewhere, the driver collects the side steps before it does anything else.
"""

from loopd.statemachine import docs_phase, guards
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS


def candidates(run: Run) -> list[Phase]:
    """Return the phases that would follow this review with no coder or gate before them."""
    if run.kind != "review" or run.interactive or not run.pipeline.parallel_checks:
        return []
    phases = list(run.pipeline.working_phases)
    position = [phase.name for phase in phases].index(run.state)
    found, is_same_round = [], True
    for phase in phases[position + 1 :]:
        is_pending = guards.pending(run, phase.name)
        if phase.kind == "address" or (phase.name == DOCS and docs_phase.reviews_before(run)):
            # A later reviewer is meant to wait for these. The clean check costs no agent call.
            is_same_round = False
        elif phase.kind == "clean_check" or (phase.kind == "review" and is_same_round):
            if is_pending and _is_untried(run, phase):
                found.append(phase)
        elif is_pending and phase.kind != "review":
            break
    return found


def _is_untried(run: Run, phase: Phase) -> bool:
    """Return whether the phase has no result for this tree, and has not been a side step."""
    progress = run.progress
    has_result = progress.verdict(phase.name) or progress.gate(phase.name)
    return not (has_result or progress.first_failure(phase.name) or phase.name in run.side_tries)
