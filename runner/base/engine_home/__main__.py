"""Runs an agent's sandbox, and meanwhile keeps the credentials in its engine's home up to date.

python -m loopd.runner.base.engine_home HOME COMMAND...

It is the supervisor's child, so a renewed login reaches the user even if loopd has been killed.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from loopd.providers.sandbox_needs import CredentialCommand
from loopd.runner.base.engine_home import EngineHome
from loopd.runner.base.engine_home.login_copy import LoginCopy
from loopd.workspace.sandbox.outside import ENV_VARIABLE

_POLL_SECONDS = 0.05
_KEYCHAIN_POLL_SECONDS = 2
_TURN_SECONDS = 30
_COMMAND_SECONDS = 120


def main(home: EngineHome, argv: list[str]) -> int:
    ended, login = threading.Event(), home.login()
    with ExitStack() as stack:
        stack.callback(home.clear)
        for name, command in home.credentials().items():
            home.put(name, _output_of(command))
            threading.Thread(target=_repeat, args=(home, name, command, ended), daemon=True).start()
        if login:
            turn = stack.enter_context(ExitStack())
            if login.is_due():  # the runs of a batch would all spend the one refresh token
                with suppress(OSError):
                    turn.enter_context(login.turn_to_renew())
            login.create()
            watching = threading.Thread(target=_watch, args=(login, turn, ended))
            watching.start()
            stack.callback(watching.join)
        stack.callback(ended.set)
        # The sandbox is told to end too, and may still save a login.
        signal.signal(signal.SIGTERM, lambda *_: None)
        code = subprocess.call(argv)
    return code if code >= 0 else 128 - code


def _watch(login: LoginCopy, turn: ExitStack, ended: threading.Event) -> None:
    pause = _KEYCHAIN_POLL_SECONDS if login.login.keychain else 0
    began, looked, seen = time.monotonic(), 0.0, None
    while not ended.wait(_POLL_SECONDS):
        copy = login.read()
        if copy != seen or time.monotonic() > looked + pause:
            seen, looked = copy, time.monotonic()
            with suppress(OSError):  # the last try reports it
                login.synchronise()
            if looked > began + _TURN_SECONDS or not login.is_due():
                turn.close()
    with suppress(OSError):  # before the next step has its turn
        login.synchronise()


def _repeat(
    home: EngineHome, name: str, command: CredentialCommand, ended: threading.Event
) -> None:
    while not ended.wait(command.seconds):
        try:
            output = _output_of(command)
            if not ended.is_set():
                home.put(name, output)
        except OSError as error:  # the last credential may still be valid
            _say(error)


def _output_of(command: CredentialCommand) -> bytes:
    env = {name: value for name, value in os.environ.items() if name != ENV_VARIABLE}
    try:
        done = subprocess.run(
            command.argv, cwd=command.cwd, env={**env, **command.env}, input=b"",
            capture_output=True, timeout=_COMMAND_SECONDS, check=False,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        problem = "it does not end"
    except OSError as error:
        problem = str(error)
    else:
        if not done.returncode:
            return done.stdout
        problem = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
    raise OSError(
        f"the command that prints the engine's credential has failed ({problem}). Make it work "
        f"in {command.cwd}, or give the engine a key with `api_key_env` under [adapters]."
    )


def _say(error: OSError) -> None:
    os.write(2, os.fsencode(f"loopd: {error}\n"))


if __name__ == "__main__":
    try:
        sys.exit(main(EngineHome(Path(sys.argv[1])), sys.argv[2:]))
    except OSError as failure:
        _say(failure)
        sys.exit(1)
