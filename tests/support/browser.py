"""Starts the dashboard, and a real headless Chromium for it."""

import re
import shutil
from contextlib import closing

from support.prerequisites import require
from support.project import wait_until

_QUIET = (
    "disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    "disable-component-update"
)


def dashboard(project):
    """Returns its link. It ends with the project."""
    process = project.fork("ui", "--port", "0")
    project.daemons.append(process)
    return wait_until(lambda: re.search(r"http://\S+", process.log.read_text()))[0]


def chromium(playwright):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    require(program, "Chromium")
    flags = [f"--{flag}" for flag in _QUIET.split()]
    return closing(playwright.chromium.launch(executable_path=program, args=flags))
