"""Starts the dashboard, and a real headless Chromium for it."""

import re
import shutil
from contextlib import closing

from support.prerequisites import require
from support.project import wait_until

_OFFLINE_FLAGS = (
    "disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    "disable-component-update"
)


def dashboard(project, prelude=None):
    """Start `loopd ui` and return its link. The project's teardown stops it."""
    process = project.fork("ui", "--port", "0", prelude=prelude)
    project.daemons.append(process)
    return wait_until(lambda: re.search(r"http://\S+", process.log.read_text()))[0]


def chromium(playwright):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium")
    flags = [f"--{flag}" for flag in _OFFLINE_FLAGS.split()]
    return closing(playwright.chromium.launch(executable_path=program, args=flags))
