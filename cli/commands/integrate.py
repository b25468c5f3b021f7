"""`loopd integrate`."""

import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from loopd.cli import completion, options
from loopd.cli.terminal import foreground_run, screen
from loopd.common.text import listing, one_line
from loopd.config.loader import Flags
from loopd.runner.operations import integrate as integration
from loopd.runner.operations.drafts import RunDraft
from loopd.statemachine.integration import Member
from loopd.storage.home import Home


@click.command()
@click.argument("runs", metavar="[RUN...]", nargs=-1, shell_complete=completion.runs)
@click.option("--batch", metavar="ID", shell_complete=completion.batches, help="A batch's runs.")
@click.option("--onto", metavar="BRANCH", help="The base. The default is that of the runs.")
@click.option("-n", "--name", help="The run's name. The default is `integration`.")
@click.option("--repo", metavar="PATH|URL", help="The repository, if it is not this one.")
@click.option("--config", type=Path, metavar="FILE", help="Use this instead of the runs' config.")
@options.overrides
@options.queue
@click.option("--dry-run", is_flag=True, help="Print the order and the conflicts; create nothing.")
@options.interaction
def integrate(
    runs: tuple[str, ...],
    batch: str | None,
    onto: str | None,
    name: str | None,
    repo: str | None,
    config: Path | None,
    queue: bool,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Merge done runs into one branch that passes the checks in a fresh checkout.

    A coder resolves conflicts and repairs clashes, and a reviewer judges what it has written. A
    run that cannot be made to fit is left out. With no RUN and no --batch, it takes every done run
    of the repository that is not merged yet. It ends with the command that merges the branch.

    \b
    Examples:
      loopd integrate --batch nightly -y
      loopd integrate tracing json-flag --dry-run
      loopd integrate --onto release-2 --queue
    """
    home = Home()
    draft = integration.draft_for(
        home,
        integration.select(home, runs, batch=batch, repo=repo, onto=onto),
        name=name,
        onto=onto,
        config=config,
        flags=Flags.parse(**flags),
        queue=queue,
        interactive=not (yes or queue),
    )
    if dry_run:
        _show_dry_run(draft, as_json)
    if queue:
        foreground_run.enqueue(draft, quiet=quiet, as_json=as_json)
    if not yes:
        options.require_terminal()
    foreground_run.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)


def _show_dry_run(draft: RunDraft, as_json: bool) -> NoReturn:
    for warning in draft.warnings:
        screen.warn(warning)
    base, members, conflicts = integration.preview_of(draft)
    if as_json:
        listed = [
            _as_planned(member).model_dump(context=draft.secrets)
            | {"conflicts": conflicts.get(member.id, ())}
            for member in members
        ]
        created = draft.event.model_dump(include={"name", "repo", "branch"})
        screen.print_json(
            created | {"product": "integration", "base": base.base, "members": listed}
        )
        sys.exit(0)
    screen.echo("A dry run: nothing is created, and no check runs.")
    start = f"{draft.event.branch}, from {base.base_branch} at {base.base[:10]}"
    screen.echo(screen.fields([("repo", draft.event.repo), ("branch", start)]) + "\n")
    width = min(max(len(member.name) for member in members), 28)
    for number, member in enumerate(members, start=1):
        outcome = _outcome(member, conflicts.get(member.id, ()))
        screen.echo(screen.safe(f"{number:3}. {member.id}  {member.name:{width}}  {outcome}"))
    sys.exit(0)


def _as_planned(member: Member) -> Member:
    """Return the member as it is before a run, which has merged nothing yet."""
    return member if member.status == "left_out" else member.replace(status="pending")


def _outcome(member: Member, conflicts: tuple[str, ...]) -> str:
    reason = one_line(member.reason or "", 400)
    if member.status == "left_out":
        return f"left out: {reason}" + (
            f"\n     to bring it in: {member.next}" if member.next else ""
        )
    if conflicts:
        return f"conflicts in {listing(conflicts, 20)}, for a coder"
    return f"merges with no agent ({reason})" if reason else "merges with no agent"
