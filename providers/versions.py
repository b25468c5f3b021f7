"""Checks that an engine's program is recent enough for the flags that loopd passes."""

import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from loopd.providers.engine import Engine

# An update behind a launcher leaves the program's file as it is, so an old one is asked again.
_RECHECK_SECONDS = 60
_VERSION = re.compile(r"(?<![\d.])\d{1,9}\.\d{1,9}\.\d{1,9}")
_seen: dict[tuple[object, ...], tuple[str, float]] = {}


def run(engine: Engine, argv: list[str]) -> subprocess.CompletedProcess[str]:
    """Run the command that prints an engine's version.

    It gets a folder of its own, since a wrapper that ignores its arguments may start to work.
    """
    with tempfile.TemporaryDirectory(prefix="loopd-version-", ignore_cleanup_errors=True) as folder:
        return subprocess.run(
            [_locate(engine, argv[0]), *argv[1:]], cwd=folder, env=engine.environment(), input="",
            capture_output=True, text=True, errors="replace", timeout=60,
        )  # fmt: skip


def outdated(engine: Engine, printed: str | None = None) -> str | None:
    """Return the version that an engine needs and lacks, with the fix.

    A version that cannot be read is accepted. The answer is kept until the program changes.
    `printed` is the answer of a program that is not this machine's.
    """
    minimum = engine.minimum_version()
    argv = engine.version() if minimum else None
    if not (minimum and argv):
        return None
    found = ""
    with suppress(OSError):
        found = _installed(engine, argv, minimum) if printed is None else _parse(printed)
    if _is_older(found, minimum):
        return f"version {minimum} or later, but {found} is installed. Update it"
    return None


def _locate(engine: Engine, program: str) -> Path:
    return Path(shutil.which(program, path=engine.adapter.env.get("PATH")) or program).absolute()


def _installed(engine: Engine, argv: list[str], minimum: str) -> str:
    status = _locate(engine, argv[0]).stat()
    identity = (*argv, status.st_ino, status.st_size, status.st_mtime_ns)
    found, asked_at = _seen.get(identity, ("", None))
    expired = asked_at and time.monotonic() - asked_at > _RECHECK_SECONDS
    if asked_at is None or (expired and _is_older(found, minimum)):
        found = _ask(engine, argv)
        _seen[identity] = (found, time.monotonic())
    return found


def _ask(engine: Engine, argv: list[str]) -> str:
    try:
        process = run(engine, argv)
    except subprocess.TimeoutExpired:
        return ""
    return "" if process.returncode else _parse(process.stdout)


def _parse(printed: str) -> str:
    # A wrapper may print other versions first.
    match = _VERSION.search(printed.strip().rpartition("\n")[2])
    return match[0] if match else ""


def _is_older(found: str, minimum: str) -> bool:
    # A build from source calls itself 0.0.0.
    return found not in ("", "0.0.0") and _numbers(found) < _numbers(minimum)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
