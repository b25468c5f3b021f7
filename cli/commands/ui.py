"""`loopd ui`."""

import errno
import secrets
import socket
from importlib.util import find_spec

import click

from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.storage.database import Database
from loopd.storage.home import Home

ADDRESS = "127.0.0.1"
DEFAULT_PORT = 7557


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"{DEFAULT_PORT} by default, or any free port if that is in use.",
)
@screen.json_option
def ui(port: int | None, as_json: bool) -> None:
    """Serve the dashboard on 127.0.0.1, until Ctrl-C.

    It prints a link with a token. Anyone with the link can queue tasks and steer your runs.

    \b
    Examples:
      loopd ui
      loopd ui --port 8080
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise InputError(
            "the dashboard needs the `ui` extra. Install loopd with it, as in "
            "`pipx install --force '.[ui]'`. `loopd status --watch` works without it."
        )
    from loopd.cli.ui import app

    database = Database(Home())
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener:
        port = listener.getsockname()[1]
        link = f"http://{ADDRESS}:{port}/?token={token}"
        if as_json:
            screen.print_json({"url": link, "port": port, "token": token})
        screen.echo(f"The dashboard is at {link}\nCtrl-C stops it. Runs continue.", err=as_json)
        app.serve(database, listener, token)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened by this user"
        raise InputError(f"the port {port} {cause}. Choose another, or leave --port out.") from None
