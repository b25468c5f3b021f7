"""Sends one message to one target in `notify`: an Apprise URL, or a command."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.log import get_logger
from loopd.common.redaction import MASK, Secrets, without_database_login
from loopd.common.text import one_line
from loopd.config.schema import Notifier, ShellCommand, argv, shown
from loopd.workspace.git import file_in_memory

_log = get_logger(__name__)

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    env: Mapping[str, str]


def check(targets: Sequence[Notifier]) -> None:
    """Raise an `InputError` for a URL that no message could be sent to."""
    for url in (target for target in targets if isinstance(target, str) and MASK not in target):
        if not find_spec("apprise"):
            raise InputError(
                "`notify` has a URL, which needs Apprise. Install loopd with its `notify` extra, "
                "as in `pipx install '.[notify]'`, or use { command = [...] }."
            )
        import apprise  # slow to load

        if not apprise.Apprise().add(url):
            raise InputError(
                f"Apprise does not accept the {name(url)} URL in `notify`. Compare it with the "
                "form that Apprise documents for that service."
            )


def name(target: Notifier) -> str:
    """Return the scheme or the program alone, since a URL or an argument may have a token."""
    if isinstance(target, str):
        return f"{target.partition('://')[0]}://"
    return f"`{one_line(shown(target['command']).split()[0].partition('=')[0], 60)}`"


def send(target: Notifier, message: Message, repo: Path) -> str | None:
    """Send the message. Return what went wrong, or None if it was sent."""
    if isinstance(target, str) and MASK in target:
        return "its URL has stayed on the host that made the run. Set `notify` on each worker."
    try:
        if isinstance(target, str):
            problem = _through_apprise(target, message)
        else:
            problem = _through_command(target["command"], message, repo)
    except Exception as error:  # whatever a plugin raises must not reach a run
        _log.debug("%s raised an error", name(target), exc_info=True)
        problem = f"{type(error).__name__}: {error}"
    if problem is None:
        return None
    secrets = Secrets(os.environ, {"API_KEY": target} if isinstance(target, str) else {})
    return f"{name(target)}: {one_line(secrets.mask(problem), 300)}"


def _through_apprise(url: str, message: Message) -> str | None:
    import apprise

    service = apprise.Apprise(url)
    text = apprise.NotifyFormat.TEXT  # so that it is escaped for services that take HTML
    sent = service.notify(title=message.title, body=message.body, body_format=text)
    return None if sent else "the service did not take the message"


def _through_command(command: ShellCommand, message: Message, repo: Path) -> str | None:
    # A full disk is one of the things to report.
    with file_in_memory() as text, tempfile.TemporaryFile() as output:
        text.write(f"{message.title}\n\n{message.body}\n".encode())
        text.seek(0)
        process = subprocess.Popen(
            argv(command),
            stdin=text,
            stdout=output,
            stderr=output,
            cwd=repo if repo.is_dir() else None,
            env={**without_database_login(os.environ), **message.env, "LOOPD_TITLE": message.title},
            start_new_session=True,
        )
        try:
            code = process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return f"it did not finish in {TIMEOUT_SECONDS} seconds"
        output.seek(max(output.tell() - 250, 0))
        return f"exit code {code}. {output.read().decode(errors='replace')}" if code else None
