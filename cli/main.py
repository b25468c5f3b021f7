"""The `loopd` command."""

import errno
import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from loopd.common.errors import LoopdError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The libraries take most of a second to import, so only the chosen command's module is loaded.
COMMANDS = {
    "demo": ("demo", "Watch a whole run on a sample project, with no key or network."),
    "init": ("init", "Write a loopd.toml for this repository."),
    "run": ("run", "Turn a task into a reviewed branch."),
    "plan": ("plan", "Turn a large task into a reviewed plan."),
    "review": ("review", "Review existing commits."),
    "batch": ("batch", "Run a folder or a file of tasks, unattended."),
    "integrate": ("integrate", "Merge done runs into one branch that passes the checks."),
    "schedule": ("schedule", "Run a batch at set times."),
    "serve": ("serve", "Run the daemon, which triggers schedules and drives queued runs."),
    "sync": ("sync", "Read the issues and pull requests of runs, and act on them."),
    "workers": ("workers", "List the daemons, with their engines and load."),
    "report": ("report", "Summarize recent runs, and list those that need you."),
    "ui": ("ui", "Open the dashboard."),
    "mcp": ("mcp", "Let an agent or an editor start and follow runs."),
    "stats": ("stats", "Compare engines and models by cost, time and rounds."),
    "eval": ("eval", "Compare configurations on tasks from your own history."),
    "resume": ("resume", "Continue runs that were killed, paused or blocked."),
    "tell": ("tell", "Give a run guidance, also while it works."),
    "attach": ("attach", "Pause a run, and work in its coder's own conversation."),
    "pause": ("stop", "Pause a run, to be resumed later."),
    "cancel": ("stop", "End a run permanently, and keep its work."),
    "fork": ("resume", "Start a new run from a point in another's history."),
    "status": ("status", "Show one run, or list the newest."),
    "history": ("history", "Show a run's journal."),
    "events": ("events", "Stream the journals' entries as JSON lines, for programs."),
    "logs": ("logs", "Show what a run's agents and gates printed."),
    "diff": ("change", "Show a run's change."),
    "path": ("change", "Print the path of a run's workspace."),
    "verify": ("verify", "Check that the stored history is complete and unchanged."),
    "backup": ("backup", "Save a consistent copy of the home, also while it is in use."),
    "restore": ("backup", "Restore a backup, or repair a damaged database."),
    "clean": ("clean", "Free the disk space of finished runs."),
    "doctor": ("doctor", "Check the set-up, and say how to fix it."),
    "compat": ("doctor", "Find out which roles a model can fill."),
}


class LazyGroup(click.Group):
    """Imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # imports leave no garbage, and collecting takes a third of their time
        try:
            module = import_module(f"loopd.cli.commands.{COMMANDS[cmd_name][0]}")
        finally:
            gc.freeze()
            gc.enable()
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """Complete command names. Click's implementation would import every command."""
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name][1]) for name in names), *options]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Accept `--json` before the command, and treat other leading options as those of `run`."""
        if len(args) > 1 and args[0] == "--json" and args[1] in COMMANDS:
            args = [args[1], "--json", *args[2:]]
        if not args or args[0] in (*COMMANDS, "-h", "--help", "--version"):
            return super().parse_args(ctx, args)
        if args[0].startswith("-"):
            args = ["run", *args]
        elif not ctx.resilient_parsing:
            from loopd.common.text import nearest

            hint = nearest(args[0], COMMANDS) or ' To start a run: loopd run --task "..."'
            ctx.fail(f"There is no command {args[0]!r}.{hint}")
        return super().parse_args(ctx, args)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loopd", message="loopd %(version)s")
@click.pass_context
def loopd(ctx: click.Context) -> None:
    """Drives coding agents from a task to a reviewed branch.

    \b
    Examples:
      loopd demo
      loopd run --task "Add a --json flag to the export command"
      loopd status
      loopd resume k3v9x2qa
    """
    # `status` has no warnings to show, and loading `logging` would slow it by a tenth.
    if ctx.invoked_subcommand != "status" or "LOOPD_LOG" in os.environ:
        from loopd.cli.terminal import log_output

        log_output.start()
    if ctx.invoked_subcommand not in ("report", "restore"):  # these name it themselves
        _warn_of_damage(ctx)


def _warn_of_damage(ctx: click.Context) -> None:
    """Warn of a damaged database now if that is known, or else if the command has met it."""
    from loopd.cli.terminal import screen
    from loopd.storage import damage
    from loopd.storage.home import Home

    def warn() -> None:
        warning = damage.warning(Home())
        if warning and not isinstance(sys.exception(), damage.DatabaseDamaged):
            screen.warn(warning)

    if damage.warning(Home()):
        warn()
    else:
        ctx.call_on_close(warn)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        loopd(prog_name="loopd")
    except Exception as error:
        from loopd.cli.terminal import screen

        screen.error(_explain(error))
        sys.exit(error.exit_code if isinstance(error, LoopdError) else 1)


def _explain(error: Exception) -> str:
    """Return the message for an error that ends the command."""
    if isinstance(error, LoopdError):
        return str(error)
    next_step = "`loopd resume --all` then continues any run that this stopped."
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return f"{error}. {'Free some disk space' if is_full else 'Fix that'}; {next_step}"

    from loopd.common.log import report_unexpected
    from loopd.storage.home import Home

    reported = report_unexpected(error, Home().log_file)
    return f"{reported} `loopd resume --all` continues any run that this stopped."
