"""`loopd serve`."""

import os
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
from loopd.storage.database import Database
from loopd.storage.home import Home

_FAREWELLS = {
    "detach": "stopped. Agents that are at work go on, and the next daemon attaches to them",
    "stop": "stopped, and so are the agents. Their work is kept for the next daemon",
    None: "nothing more can go on without you: loopd report",
}


@click.command()
@click.option(
    "--jobs",
    type=options.JOBS,
    default=DEFAULT_JOBS,
    metavar="N",
    help="Runs at once; 4 by default.",
)
@click.option("--until-idle", is_flag=True, help="Exit when nothing can go on without a person.")
@click.option("--install", is_flag=True, help="Write a systemd or launchd file that runs it.")
@screen.json_option
def serve(jobs: int, until_idle: bool, install: bool, as_json: bool) -> None:
    """Fire schedules, take queued runs, wake waiting ones, and resume its own after a crash.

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
        raise InputError("a service stays alive, so --install does not go with --until-idle.")
    if install:
        _install(home, jobs, as_json)
        return
    log = EventLog(err=as_json)
    daemon = Daemon(database := Database(home), log, jobs)
    handle_once(signal.SIGTERM, lambda: daemon.request_shutdown("detach"))
    handle_once(signal.SIGINT, lambda: daemon.request_shutdown("stop"))
    os.chdir("/")  # the folder that it was started in may be deleted or unmounted
    place = f"{database.name} on the host {home.host}" if home.shared else home.root
    log.note(f"serving {place}, {count(jobs, 'run')} at once, as pid {os.getpid()}")
    daemon.serve(until_idle=until_idle)
    log.note(_FAREWELLS[daemon.shutdown])
    if as_json:
        final_output.show(home, list(log.seen_ids), as_json=True, single=False)


def _install(home: Home, jobs: int, as_json: bool) -> None:
    made = service.install(home, jobs)
    commands = "".join(f"\n  {command}" for command in made.enable)
    told = f"It reads LOOPD_DATABASE_URL from {made.keys}.\n" * home.shared
    screen.echo(
        screen.safe(
            f"Wrote {made.path}.\nTo start it now and after each boot:{commands}\n"
            f"{told}To follow its log:\n  {made.log}"
        ),
        err=as_json,
    )
    if made.missing_variables:
        screen.warn(
            f"the service will not have {', '.join(made.missing_variables)} from this shell. "
            f"If your engines need that, put it in {made.keys} as NAME=value, with mode 600."
        )
    if as_json:
        screen.print_json({"path": str(made.path), "enable": made.enable, "env": str(made.keys)})
