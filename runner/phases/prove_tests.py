"""`prove_tests`: setup and the gates on the base plus only the change's test files.

If they are red, a second step tries the base alone, unless its result is known. The result is only
evidence, so whatever goes wrong here gives the outcome `unknown`, and the run goes on.
"""

import hashlib
import json
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.config.schema import matching
from loopd.runner.base import fresh_checkout, shared_bases
from loopd.runner.base.context import Context, Launch
from loopd.runner.git.paths import printable
from loopd.runner.phases import agent_step, check_result
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed, StepInterrupted
from loopd.statemachine.results import Proof
from loopd.statemachine.states import PREPARE
from loopd.workspace import checkout
from loopd.workspace.checkout import overlay
from loopd.workspace.checkout.overlay import TreeChange
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.steps import Exit, Job

_MOST_FILES = 20
_SHORTEST_TIMEOUT = 600


def build(context: Context) -> Launch:
    run = context.run
    proof, job = Proof(tree=run.progress.tree, base=run.review_base), None
    intent = context.intent()
    try:
        proof, tests = _known(context, proof)
        if proof.outcome == "untried":
            job = _job(context, proof.base, tests)
        elif proof.outcome == "red":
            gates = fresh_checkout.project_gates(context)
            intent = shared_bases.intent(context, proof.base, gates, proof)
            job = None if intent.shared_base else _job(context, proof.base, [])
    except GitStopped:
        raise
    except (GitError, InputError, OSError) as error:
        proof = proof.unknown(agent_step.clip(context, str(error)))
    return Launch(intent.replace(proof=proof, baseline=proof.outcome == "red"), job)


def conclude(context: Context, exit: Exit) -> StepEnded:
    proof = _at_start(context)
    if not proof.needs_step:
        return PhaseCompleted(result=proof)
    shared = context.run.step and context.run.step.shared_base
    if shared:
        baselines = dict.fromkeys(shared.green, True) | dict.fromkeys(shared.red, False)
        proof = proof.replace(baselines=proof.baselines | baselines, base_failures=shared.red)
        return PhaseCompleted(result=_with_base_result(context, proof))
    if exit.interrupted:
        return StepInterrupted()
    return PhaseCompleted(result=_with_base_result(context, _after(context, proof, exit)))


def instead_of(context: Context, failure: StepFailed) -> StepEnded:
    """Return the result that takes the place of a failure, such as a limit that was passed."""
    proof = _at_start(context).unknown(failure.stop.cause.rstrip("."))
    return PhaseCompleted(result=proof, refused_hosts=failure.refused_hosts)


def _at_start(context: Context) -> Proof:
    step = context.run.step
    assert step is not None and step.proof is not None
    return step.proof


def _known(context: Context, proof: Proof) -> tuple[Proof, list[TreeChange]]:
    """Return what is known with nothing run, and the changes to the test files."""
    run, earlier = context.run, context.run.progress.proof
    changed = overlay.changes(context.workspace.repository_git, proof.base, run.progress.head)
    paths = set(matching(context.config.test_paths, [each.path for each in changed]))
    tests = [each for each in changed if each.path in paths]
    proof = proof.replace(
        files=printable([each.path for each in tests if not each.is_deletion][:_MOST_FILES]),
        tests=hashlib.sha256(json.dumps(tests).encode()).hexdigest(),
        inputs=fresh_checkout.inputs(context, proof.base, fresh_checkout.project_commands(context)),
    )
    if earlier and earlier.inputs == proof.inputs:
        proof = proof.replace(baselines=earlier.baselines)
    if proof.base == run.created.base:
        known = {gate: green for gate, green in run.progress.baselines.items() if green is not None}
        proof = proof.replace(baselines=known | proof.baselines)
    if not proof.files:
        return proof.replace(outcome="no_tests"), tests
    if _passes_on_base(context, proof) is False:
        return proof.replace(outcome="base_red"), tests
    if tests == changed:  # the gates have passed on exactly this
        return proof.replace(outcome="only_tests"), tests
    if earlier and (earlier.inputs, earlier.tests) == (proof.inputs, proof.tests):
        outcome = "green" if earlier.outcome == "only_tests" else earlier.outcome
        proof = earlier.replace(tree=proof.tree, outcome=outcome, reused=not earlier.needs_step)
    return proof, tests


def _job(context: Context, base: str, tests: list[TreeChange]) -> Job:
    config = context.config
    if tests:
        source = context.workspace.interruptible_source
        checkout.fetch(source, config.remote, context.run.progress.head)
    fresh_checkout.make(context, base, changes=tests)
    if not (context.fresh_checkout / (config.workdir or "")).is_dir():
        raise InputError(f"the base has no folder {config.workdir}")
    job = fresh_checkout.job(context, fresh_checkout.project_commands(context))
    # The test of an endless loop hangs without the fix. Setup and the gates are in `run.seconds`.
    enough = max(3 * context.run.seconds, _SHORTEST_TIMEOUT)
    return replace(job, timeout=min(job.timeout, enough))


def _after(context: Context, proof: Proof, exit: Exit) -> Proof:
    """Return the proof with what the step has found, with the test files or on the base alone."""
    commands, on_base = fresh_checkout.project_commands(context), proof.outcome == "red"
    if exit.succeeded and on_base:
        return proof.replace(baselines=dict.fromkeys(fresh_checkout.project_gates(context), True))
    if exit.succeeded:
        return proof.replace(outcome="green")
    result = check_result.of(context, [each.command for each in commands], exit)
    phase = commands[max(len(exit.codes) - 1, 0)].phase
    if phase == PREPARE or result.timed_out:
        where = "on the base alone" if on_base else "on the base plus the test files"
        return proof.unknown(f"{result.failure} {where}")
    if on_base:
        failures = {phase: result.replace(tree=context.git.tree_of(proof.base))}
        return proof.replace(baselines=proof.baselines | {phase: False}, base_failures=failures)
    return proof.replace(outcome="red", failure=result.failure, tail=result.tail)


def _with_base_result(context: Context, proof: Proof) -> Proof:
    passes = _passes_on_base(context, proof)
    if proof.outcome != "red" or passes is None:
        return proof
    return proof.replace(outcome="proven" if passes else "base_red")


def _passes_on_base(context: Context, proof: Proof) -> bool | None:
    """Return whether all the gates pass on the base alone, or None if that is not known."""
    results = [proof.baselines.get(gate) for gate in fresh_checkout.project_gates(context)]
    if False in results:
        return False
    return None if None in results else True
