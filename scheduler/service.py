"""Writes the file with which systemd or launchd keeps a daemon alive."""

import os
import plistlib
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from loopd.common.redaction import DATABASE_URL
from loopd.config import loader
from loopd.scheduler import service_variables
from loopd.storage.home import Home
from loopd.workspace import files

# systemd skips a line that starts with `export`.
_ASSIGNED = re.compile(r"^[ \t]*(\w+)=", re.MULTILINE)
_UNIT = """\
[Unit]
Description=loopd: queued and scheduled runs
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}
# API keys go here, as NAME=value.
EnvironmentFile=-{keys}
Restart=always
RestartSec=5
# Agents outlive a restart, and the next daemon attaches to them.
KillMode=process
# A gate that runs out of memory must not take the daemon with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


@dataclass(frozen=True)
class Service:
    path: Path
    enable: list[str]
    """The commands that start it, now and after each boot."""
    log: str
    """The command that follows its log."""
    keys: Path
    """The file from which it reads further variables."""
    passed_variables: list[str]
    """Variables of this shell that it gets."""
    missing_variables: list[str]
    """Variables of this shell that it will not have."""


def install(home: Home, jobs: int) -> Service:
    command = [sys.executable, "-P", "-m", "loopd.cli", "serve", "--jobs", str(jobs)]
    env = service_variables.passed_on(os.environ) | {"LOOPD_HOME": str(home.root)}
    keys = loader.user_file().with_name("env")
    known = _ASSIGNED.findall(keys.read_text(errors="replace")) if keys.exists() else []
    passed = [name for name in env if name not in known]  # the file wins over the unit
    missing = [name for name in service_variables.left_out(os.environ) if name not in known]
    home.create()
    if home.url:
        _save_database_url(keys, home.url)
    if sys.platform == "darwin":
        path = Path.home() / "Library/LaunchAgents/loopd.plist"
        log = home.root / "serve.log"
        _write(path, launch_agent(command, env, keys, log))
        enable = [f"launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(path))}"]
        return Service(path, enable, f"tail -f {shlex.quote(str(log))}", keys, passed, missing)
    path = loader.user_file().parent.with_name("systemd") / "user/loopd.service"
    _write(path, os.fsencode(unit(command, env, keys)))
    enable = [
        "systemctl --user daemon-reload",
        "systemctl --user enable loopd",
        "systemctl --user restart loopd",
        "loginctl enable-linger",
    ]
    return Service(path, enable, "journalctl --user -u loopd -f", keys, passed, missing)


def _save_database_url(keys: Path, url: str) -> None:
    """Put the URL into the service's variables, or it would silently serve an empty SQLite file."""
    old = keys.read_bytes().splitlines() if keys.exists() else []
    others = [line for line in old if not line.strip().startswith(f"{DATABASE_URL}=".encode())]
    escaped = url.replace("'", "%27")
    own = os.fsencode(f"{DATABASE_URL}='{escaped}'")
    keys.parent.mkdir(parents=True, exist_ok=True)
    keys.touch()
    keys.chmod(0o600)
    files.replace(keys, b"\n".join([*others, own, b""]), like=keys)


def unit(command: list[str], env: dict[str, str], keys: Path) -> str:
    """Return the text of the systemd unit."""
    program, *arguments = command
    words = [_quoted(program), *(_quoted(word).replace("$", "$$") for word in arguments)]
    assignments = [_quoted(f"{name}={value}") for name, value in env.items()]
    return _UNIT.format(
        command=" ".join(words),
        environment="\n".join(f"Environment={assignment}" for assignment in assignments),
        keys=str(keys).replace("%", "%%"),
    )


def launch_agent(command: list[str], env: dict[str, str], keys: Path, log: Path) -> bytes:
    """Return the launchd property list."""
    with_keys = 'set -a; [ ! -f "$0" ] || . "$0"; exec "$@"'
    return plistlib.dumps(
        {
            "Label": "loopd",
            "ProgramArguments": ["/bin/sh", "-c", with_keys, str(keys), *command],
            "EnvironmentVariables": env,
            "RunAtLoad": True,
            "KeepAlive": True,
            "AbandonProcessGroup": True,
            # With any other type, launchd throttles the CPU and the disk for every gate.
            "ProcessType": "Interactive",
            "StandardOutPath": str(log),
            "StandardErrorPath": str(log),
        }
    )


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return '"' + escaped.replace("%", "%%") + '"'


def _write(path: Path, data: bytes) -> None:
    """Write the file, and keep a backup of an earlier one, which the user may have edited."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.read_bytes() != data:
        files.replace(path.with_name(f"{path.name}.bak"), path.read_bytes(), like=path)
    files.replace(path, data, like=path)
