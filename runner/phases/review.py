"""`review` and custom reviews: a reviewer reads an export of the commit, and gives a verdict."""

import shutil
from dataclasses import replace

from loopd.providers.engine import Outcome
from loopd.runner import agent, diffs, prompts, textfile, work
from loopd.runner.context import Context, Launch
from loopd.statemachine import events
from loopd.statemachine.errors import InputError
from loopd.statemachine.events import StepEnded, Stop
from loopd.statemachine.results import Reviewed
from loopd.statemachine.verdict import MAX_BYTES, MalformedVerdict, parse_verdict
from loopd.workspace import files
from loopd.workspace.export import Export
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    run, git = context.run, context.worktree.outside
    phase, head = run.pipeline.phase(run.state), run.progress.head
    assert phase is not None
    export = _export(context)
    export.update(head)

    exchange = files.empty_folder(agent.exchange_of(context, "reviewer"))
    diff = diffs.save(git, run.created.base, head, context.folder / prompts.DIFF_FILE)
    shutil.copy(diff, exchange)
    changed = diffs.read(diff)
    files.write(exchange / prompts.INDEX_FILE, diffs.index(changed))
    if latest := run.progress.latest(run.state):
        diffs.save(git, latest.review.head, head, exchange / prompts.DELTA_FILE)

    prompt = agent.prompt_for(context, phase)
    launch = agent.launch(
        context,
        replace(prompt, weakened=diffs.weakened(changed), uncommitted=_uncommitted(context)),
    )
    return Launch(launch.intent.but(fingerprint=export.fingerprint()), launch.job, launch.env)


def conclude(context: Context, exit: Exit) -> StepEnded:
    outcome = agent.read_outcome(context, exit)
    event = _disturbance(context, exit)
    if event is None:
        _export(context).vouch()
        event = agent.failure(context, exit, outcome) or _verdict(context, outcome)
    return agent.billed(event, outcome)


def _export(context: Context) -> Export:
    return Export(context.worktree, context.records / "review")


def _uncommitted(context: Context) -> tuple[str, ...]:
    ignored = work.printable(context.worktree.ignored())
    return tuple(sorted(set(ignored) - set(context.run.leftovers)))[:50]


def _disturbance(context: Context, exit: Exit) -> StepEnded | None:
    """A verdict is void unless the export, the worktree and the branch are as they were."""
    step, known = context.run.step, context.run.progress.head
    same_files = step is not None and _export(context).fingerprint() == step.fingerprint
    moved = context.branch.tip() != known and not context.branch.moved_after(exit.ended_ns)
    work.undo_changes(context, exit, exit.ended_ns)
    if not (moved or context.aside.exists()):
        status = context.worktree.status()
        if status.dirty or status.head != known:
            return events.StepInterrupted(detail="the code was changed by hand after the review")
        if same_files:
            return None
    detail = "the code under review changed while the reviewer ran, so its verdict is void"
    if context.aside.exists():
        detail += f". The changed files were moved to {context.aside}"
    return events.StepFailed(stop=Stop(reason="reviewer_wrote", detail=detail))


def _verdict(context: Context, outcome: Outcome) -> StepEnded:
    run, answer = context.run, outcome.answer or b""
    (context.folder / "verdict.json").write_bytes(answer)
    if len(answer) > MAX_BYTES:
        return events.VerdictMalformed(problem=f"it is longer than {MAX_BYTES:,} bytes")
    try:
        verdict = parse_verdict(textfile.decode(answer, "the verdict"))
    except (MalformedVerdict, InputError) as problem:
        return events.VerdictMalformed(problem=agent.clip(context, str(problem)))
    return events.PhaseCompleted(
        result=Reviewed(
            tree=run.progress.tree,
            head=run.progress.head,
            verdict=verdict,
            reviewer=run.step.but(model=outcome.model or run.step.model).actor if run.step else "",
            weakened=diffs.weakened(diffs.read(context.folder / prompts.DIFF_FILE)),
            uncommitted=_uncommitted(context),
        )
    )
