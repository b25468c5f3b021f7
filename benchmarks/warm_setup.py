"""Setup of a real uv project and a real pnpm project in bubblewrap, against the same outside.

It needs bubblewrap 0.11, Node, uv, pnpm, the two repositories and their package registries.
BENCH_UV_PROJECT and BENCH_PNPM_PROJECT name another path or URL for each repository. The packages
are downloaded once, outside the sandbox, into a mirror on the loopback.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from measuring import Measurement
from mirror import Mirror

from loopd.workspace import files
from loopd.workspace.sandbox.bubblewrap import Bubblewrap
from support.project import Project
from support.servers import serving

TURNS = 3
ALLOWANCE_SECONDS = 0.5


class RealProject(NamedTuple):
    tool: str
    url: str
    commit: str
    setup: list[str]


PROJECTS = (
    RealProject(
        "uv",
        "https://github.com/pallets/itsdangerous",
        "672971d66a2ef9f85151e53283113f33d642dabd",
        ["uv", "sync", "--frozen"],
    ),
    RealProject(
        "pnpm",
        "https://github.com/unjs/defu",
        "80c0146afb11ebd86183a579ec469f3abd976695",
        ["pnpm", "install", "--frozen-lockfile"],
    ),
)


def measure(folder):
    missing = [name for name in ("uv", "pnpm", "node") if not shutil.which(name)]
    if missing:
        sys.exit(
            f"warm_setup needs {missing[0]}. Install Node, and `make bench` installs the rest."
        )
    if not Bubblewrap().can_share(folder / "cache"):
        sys.exit(
            "warm_setup needs bubblewrap 0.11 or later, and a filesystem that allows overlays."
        )
    for real in PROJECTS:
        with serving(Mirror()) as mirror:
            yield from _compare(_project(folder / real.tool, real, mirror), real, mirror)
        files.remove(folder / real.tool)


def _compare(project, real, mirror):
    _outside(project, real)  # fills the mirror, and the cache in the user's home folder
    mirror.is_filled = True
    first = _inside(project, "first")
    mirror.downloads.clear()
    turns = [(_outside(project, real), *_inside(project, f"run-{n}")) for n in range(TURNS)]
    assert not mirror.downloads, f"these were downloaded again: {mirror.downloads}"
    outside, *inside = map(statistics.median, zip(*turns, strict=True))
    places = ("in the workspace", "in the clean check")
    for place, seconds, at_first in zip(places, inside, first, strict=True):
        title = f"Setup with {real.tool} {place}, less {ALLOWANCE_SECONDS} s, against no sandbox"
        figures = f"{seconds:.2f} s against {outside:.2f} s; {at_first:.2f} s in the first run"
        yield Measurement(title, figures, (seconds - ALLOWANCE_SECONDS) / outside, target=1.5)


def _project(folder, real, mirror):
    """Return a project with the real one's commit, whose packages come from the mirror."""
    project, variable = Project(folder), f"BENCH_{real.tool.upper()}_PROJECT"
    source = os.environ.get(variable, real.url)
    source = Path(source).resolve() if Path(source).exists() else source
    fetch = ["git", "-C", project.repo, "fetch", "-q", "--", source, real.commit]
    if subprocess.run(fetch, check=False).returncode:
        sys.exit(
            f"cannot fetch {real.commit} from {source}. Set {variable} to a clone of {real.url}."
        )
    project.git("reset", "-q", "--hard", real.commit)
    for name in (real.tool, "node"):
        (project.root / "bin" / name).symlink_to(shutil.which(name))
    (project.root / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    project.env |= {"UV_LINK_MODE": "copy", "CI": "true"}
    if real.tool == "uv":
        lock = mirror.localized((project.repo / "uv.lock").read_text())
        project.commit({"uv.lock": lock})
        index = tomllib.loads(lock)["package"][0]["source"]["registry"]
        project.env["UV_DEFAULT_INDEX"] = index
    else:
        registry = subprocess.check_output(["pnpm", "config", "get", "registry"], text=True)
        project.env["npm_config_registry"] = mirror.localized(registry.strip())
    project.configure(
        phases=["implement", "gate"],
        setup=[real.setup],
        gate=["true"],
        sandbox={"kind": "bubblewrap", "ports": [mirror.port], "write": [str(project.control)]},
    )
    project.with_database()
    return project


def _outside(project, real):
    """Return the seconds of setup in a new clone, with no loopd."""
    clone = project.root / "clone"
    project.git("clone", "-q", str(project.repo), str(clone))
    os.sync()
    began = time.perf_counter()
    done = subprocess.run(
        real.setup, cwd=clone, env=project.env, capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{real.tool} has failed. It needs its registry.\n{done.stdout}{done.stderr}")
    files.remove(clone)
    return seconds


def _inside(project, name):
    """Return the seconds of a run's setup and its clean check, from the journal's entries."""
    os.sync()
    project.loopd("run", "-t", "Add a file", "-n", name, "-y")
    query = (
        "SELECT at, event, from_state FROM journal JOIN runs ON runs.id = run_id "
        "WHERE name = ? AND event IN ('step_started', 'phase_completed') ORDER BY journal.seq"
    )
    rows = project.sql(query, name)
    at = {(phase, event): datetime.fromisoformat(time) for time, event, phase in rows}
    return [
        (at[phase, "phase_completed"] - at[phase, "step_started"]).total_seconds()
        for phase in ("prepare", "clean_check")
    ]
