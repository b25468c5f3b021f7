"""The fold's part for setup, the gates, `prove_tests` and the clean check."""

from loopd.statemachine import events, results
from loopd.statemachine.events.checks import BaselineChecked, CheckFailedOnce, GateChangedFiles
from loopd.statemachine.fold import merges
from loopd.statemachine.progress import CheckNotes, Flake, Progress
from loopd.statemachine.run import LastSetup, Run
from loopd.statemachine.states import PREPARE

_MOST_HOSTS = 50


def prepared(run: Run, result: results.Prepared) -> Run:
    """Apply the end of setup. If it failed on a coder's change, it counts as a red gate."""
    progress = run.progress
    if progress.withheld and not run.checked_out:  # it was only in the workspace that is gone
        phase = progress.withheld.phase  # and not the phase that was to repair it
        progress = progress.replace(withheld=None, refusal=None, unfinished_phase=phase)
    gates = {phase: gate for phase, gate in progress.gates.items() if phase != PREPARE}
    run = run.replace(
        progress=progress.replace(gates=gates),
        checked_out=run.pipeline.has_branch,
        prepared=True,
        leftovers=tuple(sorted({*run.leftovers, *result.leftovers})),
    )
    if result.failure:
        return checked(run, result.failure)
    if result.postponed:
        return run.replace(last_setup=None)
    red_gates = {phase: reds for phase, reds in run.failures.red_gates.items() if phase != PREPARE}
    return run.replace(
        last_setup=LastSetup(
            step=run.steps, tree=progress.tree, made=result.leftovers, slot=result.slot
        ),
        failures=run.failures.replace(red_gates=red_gates),
    )


def checked(run: Run, result: results.Gated) -> Run:
    """Apply the result of a gate or of the clean check."""
    phase, progress = run.state, _with_files_of(run, result)
    first = progress.first_failure(phase)
    notes = progress.check_notes.replace(first_failure=None)
    if first and result.passed:
        notes = notes.replace(flaky=(*notes.flaky, Flake(phase=phase, result=first)))
    if result.is_clean_check and result.passed:
        notes = notes.replace(green_clean_checks=notes.green_clean_checks | {result.inputs: result})
    reds = 0 if result.passed else run.failures.red_gates.get(phase, 0) + 1
    progress = progress.replace(gates=progress.gates | {phase: result}, check_notes=notes)
    return run.replace(
        progress=merges.with_result(progress, result, is_tip=True),
        failures=run.failures.replace(red_gates=run.failures.red_gates | {phase: reds}),
    )


def with_proof(run: Run, proof: results.Proof) -> Progress:
    """Apply a result of `prove_tests`. What it knows of the base saves the base's own check."""
    progress = run.progress.replace(proof=proof)
    if proof.base != run.created.base:
        return progress
    failures = progress.check_notes.base_failures | proof.base_failures
    return progress.replace(
        baselines=progress.baselines | proof.baselines,
        check_notes=progress.check_notes.replace(base_failures=failures),
    )


def failed_once(run: Run, event: CheckFailedOnce) -> Run:
    progress = _with_files_of(run, event.result)
    notes = progress.check_notes.replace(first_failure=Flake(phase=run.state, result=event.result))
    return run.replace(progress=progress.replace(check_notes=notes))


def tried_on_base(run: Run, event: BaselineChecked) -> Run:
    notes = run.progress.check_notes
    if event.failure:
        notes = notes.replace(base_failures=notes.base_failures | {run.state: event.failure})
    baselines = run.progress.baselines | {run.state: event.passed}
    return run.replace(progress=run.progress.replace(baselines=baselines, check_notes=notes))


def changed_files(run: Run, event: GateChangedFiles) -> Run:
    notes = _after_a_gate(run, event.made)
    notes = notes.replace(always_rewritten=(*notes.always_rewritten, *event.put_back))
    if event.committed:
        notes = notes.replace(have_committed=(*notes.have_committed, run.state))
    if event.taken_out:
        notes = notes.replace(taken_out=notes.taken_out | {run.state: event.taken_out})
    return run.replace(progress=run.progress.replace(check_notes=notes))


def with_refusals(run: Run, event: events.StepEnded) -> Run:
    def extended(hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*hosts, *event.refused_hosts)))[-_MOST_HOSTS:]

    run = run.replace(refused_hosts=extended(run.refused_hosts))
    if event.hosts_are_unneeded:
        return run.replace(unneeded_hosts=extended(run.unneeded_hosts))
    return run


def _with_files_of(run: Run, result: results.Gated) -> Progress:
    notes = _after_a_gate(run, result.made)
    rewritten = tuple(sorted({*notes.always_rewritten, *result.rewritten}))
    return run.progress.replace(check_notes=notes.replace(always_rewritten=rewritten))


def _after_a_gate(run: Run, made: tuple[str, ...]) -> CheckNotes:
    notes = run.progress.check_notes
    return notes.replace(
        made=tuple(sorted({*notes.made, *made})),
        taken_out={gate: old for gate, old in notes.taken_out.items() if gate != run.state},
    )
