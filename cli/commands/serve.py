"""`loopd serve`."""

import os
import shlex
import signal

import click

from loopd.cli import options
from loopd.cli.terminal import final_output, screen
from loopd.cli.terminal.batch_progress import EventLog
from loopd.cli.terminal.signals import handle_once
from loopd.common.errors import InputError
from loopd.common.text import count
from loopd.scheduler import service
from loopd.scheduler.daemon import Daemon
from loopd.scheduler.dispatcher import DEFAULT_JOBS
from loopd.storage import reserve
from loopd.storage.database import Database
from loopd.storage.home import Home

_EXIT_MESSAGES = {
    "detach": "stopped. Running agents continue, and the next daemon attaches to them",
    "stop": "stopped, and so are the agents. Their work is kept for the next daemon",
    None: "no run can continue without you: loopd report",
}


@click.command()
@click.option(
    "--jobs",
    type=options.JOBS,
    default=DEFAULT_JOBS,
    metavar="N",
    help="Runs at once; 4 by default.",
)
@click.option("--until-idle", is_flag=True, help="Exit when no run can continue unattended.")
@click.option("--install", is_flag=True, help="Write a systemd or launchd file that runs it.")
@screen.json_option
def serve(jobs: int, until_idle: bool, install: bool, as_json: bool) -> None:
    """Trigger schedules, drive queued and waiting runs, and resume its own runs after a crash.

    It also reads the runs' issues and pull requests, as `loopd sync` does.

    SIGTERM leaves the agents working, for the next daemon to attach to. Ctrl-C stops them, and
    keeps their work for it.

    \b
    Examples:
      loopd serve --jobs 4
      loopd serve --until-idle
      loopd serve --install
    """
    home = Home()
    if install and until_idle:
        raise InputError("a service stays alive, so --install cannot be used with --until-idle.")
    if install:
        _install(home, jobs, as_json)
        return
    log = EventLog(err=as_json)
    with reserve.opening_database(home):
        database = Database(home)
    daemon = Daemon(database, log, jobs)
    handle_once(signal.SIGTERM, lambda: daemon.request_shutdown("detach"))
    handle_once(signal.SIGINT, lambda: daemon.request_shutdown("stop"))
    os.chdir("/")  # the folder that it was started in may be deleted or unmounted
    location = f"{database.name} on the host {home.host}" if home.shared else home.root
    log.note(f"serving {location}, {count(jobs, 'run')} at once, as pid {os.getpid()}")
    daemon.serve(until_idle=until_idle)
    log.note(_EXIT_MESSAGES[daemon.shutdown])
    if as_json:
        final_output.print_runs(home, list(log.seen_ids), as_json=True, single=False)


def _install(home: Home, jobs: int, as_json: bool) -> None:
    installed = service.install(home, jobs)
    commands = "".join(f"\n  {command}" for command in installed.enable)
    url_note = f"It reads LOOPD_DATABASE_URL from {installed.keys}.\n" if home.shared else ""
    screen.echo(
        screen.safe(
            f"Wrote {installed.path}, with {', '.join(installed.passed_variables)}.\n"
            f"To start it now and after each boot:{commands}\n"
            f"{url_note}To follow its log:\n  {installed.log}"
        ),
        err=as_json,
    )
    _warn_about_variables(installed)
    if as_json:
        screen.print_json(
            {
                "path": str(installed.path),
                "enable": installed.enable,
                "env": str(installed.keys),
                "passed_variables": installed.passed_variables,
                "missing_variables": installed.missing_variables,
            }
        )


def _warn_about_variables(installed: service.Service) -> None:
    keys = installed.keys
    if installed.missing_variables:
        screen.warn(
            f"the service will not have {', '.join(installed.missing_variables)} from this shell. "
            f"If your runs need that, put it in {keys} as NAME=value, with mode 600."
        )
    if "SSH_AUTH_SOCK" in installed.missing_variables:
        screen.warn(
            "SSH_AUTH_SOCK often changes at each login. To push or sign through SSH, the service "
            "needs an agent whose socket stays the same, or a key that needs no agent."
        )
    if keys.exists() and keys.stat().st_mode & 0o077:
        screen.warn(f"other users have access to {keys}. Run: chmod 600 {shlex.quote(str(keys))}")
