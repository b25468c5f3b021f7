"""`loopd mcp`."""

import signal

import click

from loopd.cli import options
from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.storage.home import Home


@click.command()
@click.option(
    "--repo",
    "repos",
    metavar="PATH|URL",
    multiple=True,
    help="Where runs may be started; repeat it for several. The default is the current folder's.",
)
@click.option("--json", is_flag=True, expose_value=False, help="Changes nothing here.")
def mcp(repos: tuple[str, ...]) -> None:
    """Serve the Model Context Protocol on stdio, so that an agent can start and follow runs.

    The agent's CLI or editor starts this command. Runs go on when it ends.

    \b
    Examples:
      claude mcp add --scope user loopd -- loopd mcp
      codex mcp add loopd -- loopd mcp
      loopd mcp --repo ~/src/api --repo ~/src/web
    """
    try:
        from loopd.cli.mcp.server import ToolServer
    except ImportError:  # another package may have installed an older SDK
        raise InputError(
            "the MCP server needs the `mcp` extra. Install loopd with it, as in "
            "`pipx install --force '.[mcp]'`."
        ) from None
    from loopd.cli.mcp.permissions import Permissions

    home = Home()
    server = ToolServer(home, Permissions.of_this_process(home, repos))
    if options.has_terminal():
        screen.warn(
            "this waits for an MCP client on stdin. See `loopd mcp --help`; Ctrl-C ends it."
        )
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or it would wait for the thread that reads stdin
    server.run()
