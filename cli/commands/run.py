"""`loopd run`."""

import sys
from pathlib import Path
from typing import Any

import click

from loopd.cli import completion, options
from loopd.cli.terminal import foreground_run
from loopd.common.errors import InputError
from loopd.config import presets
from loopd.config.loader import Flags
from loopd.runner.operations import adopt, create, issue_runs
from loopd.runner.operations.drafts import RunRequest
from loopd.statemachine.event_parts import QueueEntry
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace import textfile


@click.command()
@click.option("-t", "--task", metavar="TEXT", help="What to do.")
@click.option("-f", "--task-file", metavar="FILE", help="A file that says what to do; - is stdin.")
@click.option("--issue", metavar="N|URL", help="The issue that says what to do.")
@click.option("--pr", metavar="N|URL", help="A pull request to gate, review and repair.")
@click.option("--adopt", "existing", metavar="BRANCH", help="The same for a branch.")
@options.run_setup
@click.option("-b", "--branch", metavar="NAME", help="The new branch. The default is loopd/NAME.")
@click.option("--base-branch", metavar="NAME", help="Where to start. The default is HEAD.")
@click.option("--plan", is_flag=True, default=None, help="Have the task planned in scopes first.")
@click.option("--phases", metavar="A,B", help="The phases to run, in order.")
@click.option(
    "--preset", type=presets.as_typed, metavar="P", help="work-item, a folder of your own, or none."
)
@options.overrides
@options.max_scopes
@options.detach
@options.queue
@click.option(
    "--priority",
    type=click.IntRange(-(10**9), 10**9),
    metavar="N",
    help="With --queue: higher first.",
)
@click.option(
    "--after",
    metavar="RUN",
    multiple=True,
    shell_complete=completion.runs,
    help="With --queue: start on that run's finished branch. Repeat it for several.",
)
@options.dry_run
@options.interaction
def run(
    task: str | None,
    task_file: str | None,
    issue: str | None,
    pr: str | None,
    existing: str | None,
    name: str | None,
    repo: str,
    branch: str | None,
    config: Path | None,
    phases: str | None,
    detach: bool,
    queue: bool,
    priority: int | None,
    after: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Turn a task into a reviewed branch, in a workspace of its own.

    A task that is a plan is implemented scope by scope. Exits with 0 when the run is done, 3 when
    it is blocked, and 4 when it is paused, cancelled or waiting.

    \b
    Examples:
      loopd run --task "Fix the off-by-one in paginate()"
      loopd run -f tasks/tracing.md --max-rounds 5 -y
      loopd run -f tasks/tracing.md --engine coder=claude --engine reviewer=codex
      loopd run -f tasks/tracing.md --dry-run
      loopd run -f tasks/new-billing.md --plan
      loopd run --issue 12 --detach
      loopd run --pr 42
    """
    home = Home()
    options.refuse_both(queue=queue, detach=detach)
    if not queue and (priority is not None or after):
        raise InputError("--priority and --after place a run in the queue. Add --queue.")
    has_task = task is not None or task_file is not None
    is_existing = pr is not None or existing is not None
    if issue is not None and is_existing:
        raise InputError("--issue starts a new change. Leave it out, or --pr and --adopt.")
    if issue is not None and has_task:
        raise InputError("the issue is the task. Leave out --task and --task-file, or --issue.")
    parents = list(dict.fromkeys(run_queries.find(home, parent).id for parent in after))
    phase_names = None if phases is None else phases.replace(",", " ").split()
    request = RunRequest(
        task=_read_task(task, task_file)
        if has_task or not (is_existing or issue is not None)
        else "",
        task_path=Path(task_file) if task_file and task_file != "-" else None,
        name=name,
        repo=repo,
        branch=branch,
        config=config,
        flags=Flags.parse(phases=phase_names, **flags),
        interactive=not (yes or queue or detach),
        queue_entry=QueueEntry(priority=priority or 0).with_parents(parents) if queue else None,
    )
    if issue is not None:
        draft = issue_runs.draft_named(home, request, issue)
    elif is_existing:
        draft = adopt.draft_for(home, request, pr=pr, branch=existing, has_task=has_task)
    else:
        draft = create.draft_run(home, request)
    if dry_run:
        foreground_run.show_dry_run(draft, as_json)
    if queue:
        foreground_run.enqueue(draft, quiet=quiet, as_json=as_json)
    if detach:
        foreground_run.detach(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)
    if not yes:
        options.require_terminal()
    foreground_run.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)


def _read_task(text: str | None, file: str | None) -> str:
    if text is not None and file is None:
        return text.replace("\r\n", "\n")
    if text is not None or file is None:
        raise InputError('give the task in one way: --task "..." or --task-file FILE.')
    if file == "-":
        return textfile.decode(sys.stdin.buffer.read(textfile.MAX_BYTES + 1), "the task on stdin")
    return textfile.read(Path(file), "task file")
