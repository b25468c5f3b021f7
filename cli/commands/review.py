"""`loopd review`."""

from pathlib import Path
from typing import Any

import click

from loopd.cli import options
from loopd.cli.terminal import foreground_run
from loopd.common.errors import InputError
from loopd.common.markdown import SECTION, fenced, paragraphs
from loopd.common.text import count, shorten
from loopd.config.loader import Flags
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunRequest
from loopd.storage.home import Home
from loopd.workspace.repository import Repository


@click.command()
@click.option("--since", metavar="REV", help="The commits on HEAD that REV lacks.")
@click.option("--last", type=click.IntRange(1, 10**9), metavar="N", help="The newest N commits.")
@click.option("-t", "--task", metavar="TEXT", help="What they are meant to do, or what to look at.")
@options.run_setup
@options.overrides
@click.option(
    "--format", "output_format", type=click.Choice(["md", "json"]), help="The default is Markdown."
)
@options.dry_run
@options.interaction
def review(
    since: str | None,
    last: int | None,
    task: str | None,
    name: str | None,
    repo: str,
    config: Path | None,
    output_format: str | None,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Review existing commits. One read-only agent drafts findings, and a second judges them.

    Prints the review, and exits with 3 if it has blocking findings. It makes no branch and runs
    no tests. If it is stopped, `loopd resume` continues it.

    \b
    Examples:
      loopd review --since main
      loopd review --last 3 --json
    """
    repository = Repository.find(repo)
    if since is not None and last is None:
        base, head = repository.since(since)
    elif last is not None and since is None:
        base, head = repository.last(last)
    else:
        raise InputError("say which commits to review, in one way: --since REV or --last N.")
    if base.tree == head.tree:
        raise InputError("together these commits change nothing. Choose other commits.")
    request = RunRequest(
        task=_task_text(task, repository.messages(base, head)),
        name=name or f"review-{head.commit[:7]}",
        repo=repo,
        config=config,
        flags=Flags.parse(**flags),
        product="review",
        span=(base, head),
    )
    draft = create.draft_run(Home(), request)
    as_json = as_json or output_format == "json"
    if dry_run:
        foreground_run.show_dry_run(draft, as_json)
    foreground_run.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)


def _task_text(purpose: str | None, messages: list[str]) -> str:
    log = shorten("\n\n".join(message.strip() for message in messages), SECTION)
    return paragraphs(
        [
            f"Review {count(len(messages), 'commit')}.",
            purpose and f"The user says:\n\n{purpose}",
            f"The commit messages, oldest first:\n\n{fenced(log)}",
        ]
    )
