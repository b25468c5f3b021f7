"""`loopd plan`."""

from pathlib import Path
from typing import Any

import click

from loopd.cli import options
from loopd.cli.terminal import foreground_run
from loopd.config.loader import Flags
from loopd.runner.operations import create, naming
from loopd.runner.operations.drafts import RunRequest
from loopd.storage.home import Home
from loopd.workspace import textfile


@click.command()
@click.argument("file", type=Path)
@options.run_setup
@click.option("--base-branch", metavar="NAME", help="The code to plan for. The default is HEAD.")
@options.overrides
@options.dry_run
@options.interaction
def plan(
    file: Path,
    name: str | None,
    repo: str,
    config: Path | None,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Turn the task in FILE into a reviewed plan, and change no code.

    The plan replaces the file's text, which is kept in FILE.bak. On a terminal you see the plan
    first, and can edit it. `loopd run -f FILE` then implements it.

    \b
    Example:
      loopd plan tasks/new-billing.md
    """
    request = RunRequest(
        task=textfile.read(file, "task file"),
        task_path=file,
        name=name or f"{naming.slug(file.stem)}-plan",
        repo=repo,
        config=config,
        flags=Flags.parse(**flags),
        interactive=options.has_terminal() and not yes,
        product="plan",
    )
    draft = create.draft_run(Home(), request)
    if dry_run:
        foreground_run.show_dry_run(draft, as_json)
    foreground_run.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)
