"""Reviews of code and of plans: a reviewer reads an export of the commit, and gives a verdict."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers.engine import Outcome
from loopd.runner.base import examples
from loopd.runner.base.context import Context, Launch
from loopd.runner.git import leftovers, named_files
from loopd.runner.git.paths import printable
from loopd.runner.phases import agent_step, read_only_step
from loopd.runner.prompts import exchange, outcomes, weakening
from loopd.statemachine import docs_phase, events, findings
from loopd.statemachine.events import StepEnded
from loopd.statemachine.results import Reviewed
from loopd.statemachine.states import PLAN_REVIEW
from loopd.statemachine.verdict import MAX_BYTES, MalformedVerdict, Verdict
from loopd.workspace import diffs, files, textfile
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    place = files.empty_folder(exchange.folder(context, "reviewer"))
    prompt = agent_step.prompt_for(context, context.phase)
    if context.run.state != PLAN_REVIEW:
        changed = _write_diffs(context, place)
        prompt = replace(
            prompt,
            weakened=_weakened(context, changed),
            binaries=diffs.new_binaries(changed),
            uncommitted=_uncommitted(context),
        )
    return read_only_step.launch(context, prompt)


def conclude(context: Context, exit: Exit) -> StepEnded:
    return read_only_step.conclude(context, exit, _verdict)


def _write_diffs(context: Context, place: Path) -> list[diffs.ChangedFile]:
    """Give the reviewer the change, its index, and what is new since its last verdict."""
    run, git = context.run, context.workspace.repository_git
    diff, written = context.step_folder / exchange.DIFF, run.progress.unreviewed
    if run.pipeline.is_integration:
        _save_written(context, diff)
    else:
        diffs.save(git, run.review_base, run.progress.head, diff)
        if written or run.progress.resolutions:
            _save_written(context, place / exchange.RESOLUTIONS)
    shutil.copy(diff, place)
    changed = diffs.read(diff)
    files.write(place / exchange.INDEX, diffs.index(changed))
    latest = run.progress.latest(run.state)
    if latest and _has_merged_since(context, latest.review.head):
        shutil.copy(diff, place / exchange.DELTA)
    elif latest:
        diffs.save(git, latest.review.head, run.progress.head, place / exchange.DELTA)
    return changed


def _save_written(context: Context, path: Path) -> None:
    """Write the diffs of the resolutions and repairs, without what loopd alone has merged."""
    git = context.workspace.repository_git
    with path.open("wb") as file:
        for each in context.run.progress.unreviewed:
            # No ref keeps the tree of a resolution that was used again.
            is_here = git.ask("cat-file", "-e", each.automatic) is not None
            diffs.write(git, each.automatic if is_here else each.parent, each.tree, file)
        for resolution in context.run.progress.resolutions:
            # Another host, or a fork of a cleaned run, may lack the commit with the marks.
            start = git.commit_of(resolution.marked) or context.run.created.base
            has_end = git.ask("cat-file", "-e", resolution.tree) is not None
            diffs.write(git, start, resolution.tree if has_end else context.run.progress.tree, file)


def _has_merged_since(context: Context, reviewed: str) -> bool:
    """Return whether a diff from that commit would make other people's work look like the run's."""
    run, git = context.run, context.workspace.repository_git
    merges = [each.commit for each in run.progress.additions if each.merged]
    if not (merges or run.base_has_moved):
        return False
    return not all(git.is_ancestor(commit, reviewed) for commit in (run.created.base, *merges[-1:]))


def _weakened(context: Context, changed: list[diffs.ChangedFile]) -> tuple[str, ...]:
    return weakening.signs(context.workspace.repository_git, context.run, changed)


def _uncommitted(context: Context) -> tuple[str, ...]:
    """Return the ignored files that the gate could see, and that setup did not make."""
    if context.run.kind != "review":
        return ()
    # The driver has just looked for edits by hand, or else for those of the reviewer.
    status = context.workspace.last_status or context.workspace.status()
    ignored = set(status.ignored) - set(leftovers.paths(context))
    return printable(sorted(ignored)[:50])


def _read(context: Context, answer: str, changed: list[diffs.ChangedFile]) -> Verdict:
    """Return the reviewer's own verdict, with a mark on each finding about no known file."""
    run = context.run
    prompt = files.read_left_by_agent(context.step_folder / "prompt.md", 16 * MAX_BYTES) or b""
    given = examples.verdict_after_echo(answer, prompt.decode(errors="replace"))
    if not docs_phase.depends_on(run, run.state):
        given = given.replace(docs_needed=None)
    folders = (context.run_folder / "review/code", context.workspace.path, run.created.repo)
    roots = [str(exchange.folder(context, "reviewer")), *map(str, folders)]
    marked = named_files.marked(given, _known_files(context, changed), roots)
    examples.refuse_copied_verdict(marked, context.inputs.templates[run.state])
    return given if run.state == PLAN_REVIEW else marked  # a plan names files that are to come


def _known_files(context: Context, changed: list[diffs.ChangedFile]) -> Iterator[Sequence[str]]:
    """Yield lists of the files that the reviewer was shown, the cheapest first."""
    run = context.run
    yield [path for file in changed for path in (file.path, file.old_path)]
    given = exchange.folder(context, "reviewer")
    yield [str(path.relative_to(given)) for path in given.rglob("*") if path.is_file()]
    latest = run.progress.latest(run.state)
    commits = (run.progress.head, run.review_base, latest.review.head if latest else None)
    for commit in dict.fromkeys(filter(None, commits)):
        paths = context.workspace.repository_git.ask("ls-tree", "-rz", "--name-only", commit)
        yield printable((paths or "").split("\0")[:-1])


def _verdict(context: Context, outcome: Outcome) -> StepEnded:
    run = context.run
    answer = outcome.answer or b""
    diff = context.step_folder / exchange.DIFF
    (context.step_folder / exchange.VERDICT).write_bytes(answer)
    if len(answer) > MAX_BYTES:
        return events.VerdictMalformed(problem=f"it is longer than {MAX_BYTES:,} bytes")
    changed = [] if run.state == PLAN_REVIEW else diffs.read(diff)
    try:
        verdict = _read(context, textfile.decode(answer, "the verdict"), changed)
    except (MalformedVerdict, InputError) as problem:
        return events.VerdictMalformed(problem=agent_step.clip(context, str(problem)))
    # The earlier findings come from the journal, so these are compared in the same form.
    verdict = verdict.masked(context.secrets)
    return events.PhaseCompleted(
        result=Reviewed(
            tree=run.progress.tree,
            head=run.progress.head,
            verdict=findings.numbered(verdict, run.progress, run.state),
            reviewer=run.step.replace(model=outcome.model or run.step.model).actor
            if run.step
            else "",
            weakened=_weakened(context, changed),
            uncommitted=_uncommitted(context),
            untouched=outcomes.untouched_findings(context.workspace.repository_git, run),
        )
    )
