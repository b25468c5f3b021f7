"""`doctor --gate`: runs the clean check on the base commit."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loopd.common.errors import Interrupted, LoopdError
from loopd.common.text import duration, listing, network_advice
from loopd.config.pipelines import pipeline_of
from loopd.config.snapshot import Inputs
from loopd.runner.base import fresh_checkout
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import missing
from loopd.runner.doctor.check import Check
from loopd.runner.driver import resource_limit
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import cleanup
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunRequest
from loopd.runner.phases import check_result, clean_check
from loopd.statemachine.fold import apply_event
from loopd.statemachine.results import Gated
from loopd.statemachine.states import PREPARE
from loopd.storage.home import Home
from loopd.workspace import checkout, files, output
from loopd.workspace.git import GitError
from loopd.workspace.repository import Base, Repository
from loopd.workspace.sandbox import records
from loopd.workspace.sandbox.records import Connection

_ADVICE = (
    "If it passes in your own checkout, add what a fresh one lacks to `setup` or `copy`. If not, "
    "fix it first, or every run will have to."
)


class LimitPassed(LoopdError):
    """Setup or a gate has passed one of `[limits]`."""


class GateTrial(NamedTuple):
    checks: list[Check]
    connections: list[Connection]
    """What the commands have asked a sandbox's proxy for."""


def run_gates(
    repository: Repository,
    base: Base,
    inputs: Inputs,
    observer: Observer,
    stands_in_for: tuple[str, ...] = (),
    cache: Path | None = None,
) -> GateTrial:
    """Run setup and the gates in a temporary checkout.

    A sandbox's home folder starts from `cache`, or else empty.
    """
    folder = Path(tempfile.mkdtemp(prefix="loopd-trial-"))
    try:
        slots = Home().slots  # shared, so that the gate cannot take the ports of a real run
        home = Home(folder, slots=slots if slots.is_dir() else None)
        context = _context(home, repository, base, inputs, stands_in_for)
        context.sandbox.cache = cache or context.sandbox.cache
        with StepProcess(home, context.run.id) as process:
            checks = list(_check(context, process, observer, base))
        steps = (home.step(context.run.id, each + 1) for each in range(context.run.steps))
        connections = [each for step in steps for each in records.connections(step)]
    except GitError as error:
        checks = [Check("setup", "failed", str(error), "Fix that in your repository.")]
        connections = []
    finally:
        files.remove(folder)
    refused = [each for each in connections if not each.is_allowed]
    if refused:
        checks.append(_refusal(refused, checks))
    return GateTrial(checks, connections)


def _refusal(refused: list[Connection], checks: list[Check]) -> Check:
    hosts = list(
        dict.fromkeys(each.host if each.address == "-" else each.address for each in refused)
    )
    has_failed = any(check.status == "failed" for check in checks)
    return Check.from_message(
        "network", "failed" if has_failed else "warning", network_advice(hosts)
    )


def _context(
    home: Home, repository: Repository, base: Base, inputs: Inputs, stands_in_for: tuple[str, ...]
) -> Context:
    """Return the context of a run that is never journaled, and so leaves nothing behind."""
    gates = pipeline_of(inputs.config).names("gate")
    only_gates = {"phases": [*gates, "git"], "plan": False, "preset": None}
    values = inputs.values | only_gates | {"base_branch": None, "publish": "none", "notify": []}
    request = RunRequest(
        "Check the gates",
        name="trial",
        repo=str(repository.root),
        values=values,
        span=(base, base),
        stands_in_for=stands_in_for,
    )
    draft = create.draft_run(home, request)
    # These decide whether the steps get a forge's token. Nothing is published here.
    forge = {"publish": inputs.config.publish, "follow": inputs.config.follow}
    as_in_a_run = replace(draft.inputs, values=draft.inputs.values | forge)
    return Context(home, apply_event(None, draft.event), as_in_a_run)


def _check(
    context: Context, process: StepProcess, observer: Observer, base: Base
) -> Iterator[Check]:
    gates = context.run.pipeline.names("gate")
    fresh_checkout.make(context, base.commit)
    setup = _run(context, process, observer, PREPARE)
    if not setup.passed:
        yield Check("setup", "failed", _failure(setup), "Fix `setup` or `copy` in loopd.toml.")
        yield from _what_is_missing(context, setup)
        return
    yield Check(
        "setup", "ok", "It works in a fresh checkout." if setup.receipts else "There is none."
    )
    if not gates:
        detail = "There is none, so runs are unchecked"
        yield Check("gate", "warning", detail, "Set `gate` in loopd.toml.")
    for name in gates:
        changed_before = _changed_files(context)
        gate = _run(context, process, observer, name)
        if gate.passed:
            seconds = duration(sum(receipt.seconds for receipt in gate.receipts))
            yield Check(name, "ok", f"It is green on {base.branch}, in {seconds}.")
        else:
            yield Check(
                name, "failed", _failure(gate, f" on {base.branch}"), gate.advice or _ADVICE
            )
        rewritten = sorted(_changed_files(context) - changed_before)
        if rewritten:
            detail = f"It rewrites {listing(rewritten)}, which every run would then commit"
            yield Check(
                name, "warning", detail, "Commit that change, or use the tool's check-only mode."
            )
        if not gate.passed:
            yield from _what_is_missing(context, gate)
            return


def _what_is_missing(context: Context, result: Gated) -> Iterator[Check]:
    if context.sandbox.is_on:
        command = result.receipts[-1].command if result.receipts else ""
        yield from missing.causes(context, command, result.tail)


def _run(context: Context, process: StepProcess, observer: Observer, phase: str) -> Gated:
    """Run those commands of the clean check that belong to one phase."""
    commands = [
        each
        for each in clean_check.commands(context, context.run.progress.head)
        if each.phase == phase
    ]
    if not commands:
        return Gated(tree=context.run.progress.tree, passed=True)
    context.run = context.run.replace(state=phase, step=None)
    step = context.intent()
    context.run = apply_event(context.run, step)
    files.empty_folder(context.step_folder)

    def show(lines: Sequence[str]) -> None:
        observer.activity(context.run, [context.secrets.mask(line) for line in lines])

    process.take_slot()
    # As in a run, the gate finds the home folder that setup has left.
    sandbox = context.sandbox.in_workspace(context.fresh_checkout)
    job = replace(fresh_checkout.job(context, commands), sandbox=sandbox)
    with process.launching():
        process.launch(context.run, context.limited(job), {})
    exit = process.follow(step, show, must_stop=lambda: observer.request is not None)
    cleanup.end_processes(context)
    if exit.breach:
        raise LimitPassed(resource_limit.figures(phase, exit.breach))
    if exit.sandbox_failed:
        raise LoopdError(f"the sandbox cannot start: {output.excerpt(context.step_folder).strip()}")
    if exit.interrupted:
        raise Interrupted("stopped before the checks were complete.")
    return check_result.of(context, [each.command for each in commands], exit)


def _changed_files(context: Context) -> set[str]:
    git = checkout.git_in(context.workspace.source, context.fresh_checkout)
    return set(git.paths("diff", "--name-only", "--ignore-submodules", context.run.created.base))


def _failure(result: Gated, where: str = "") -> str:
    return "\n".join([result.failure + where, *result.tail.splitlines()[-15:]])
