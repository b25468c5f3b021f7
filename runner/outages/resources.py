"""What a run needs from outside itself, each with the probe that says whether it is available."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loopd.common.errors import InputError
from loopd.config.pipelines import ROLES, engine_phases
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.git import publish_checks
from loopd.runner.outages import engine_probe, probes
from loopd.statemachine.pipeline import Phase
from loopd.storage import reserve
from loopd.storage.home import Home
from loopd.storage.outage_queries import HOST_WIDE

DATABASE = f"{HOST_WIDE}database"
SERVER = "server:"
PROGRAM = "program:"


@dataclass(frozen=True)
class Resource:
    key: str
    name: str
    probe: Callable[[], str | None]
    """Returns what is wrong with the resource, or None if it is available."""
    folder: Path | None = None
    """For a disk, a folder on it."""


INSTALLATION = Resource(f"{HOST_WIDE}installation", "installation", probes.installation)
MACHINE = Resource(f"{HOST_WIDE}machine", "machine", probes.machine)


def of_host(home: Home) -> list[Resource]:
    """Return what every run on this host needs."""
    return [
        INSTALLATION,
        home_disk(home),
        _disk(f"{HOST_WIDE}temporary", Path(tempfile.gettempdir())),
        MACHINE,
    ]


def home_disk(home: Home) -> Resource:
    def probe() -> str | None:
        return probes.disk(home.root, extra_bytes=reserve.shortfall(home))

    return Resource(f"{HOST_WIDE}disk", "disk", probe, home.root)


def local(context: Context) -> list[Resource]:
    """Return what a run needs on this host for every step. Their probes take milliseconds."""
    created = context.run.created
    git_dir = Path(created.git_dir or context.repository.root)
    disk = _disk(f"disk:{created.repo}", git_dir)
    return [*of_host(context.home), repository(context), disk]


def repository(context: Context) -> Resource:
    created = context.run.created
    probe = partial(probes.repository, context.repository, created.git_dir)
    return Resource(f"repository:{created.repo}", "repository", probe)


def remote(context: Context) -> Resource:
    """Return the run's remote, together with its forge if the run opens a pull request."""
    key = f"remote:{context.run.created.repo}:{context.config.remote}:{context.config.publish}"
    return Resource(key, "remote", partial(publish_checks.probe, context))


def programs(context: Context) -> list[Resource]:
    """Return the programs of the run's engines, which are gone for a moment in an upgrade."""
    found = {}
    for phase in engine_phases(context.run.pipeline):
        name = context.config.choice(phase.name, ROLES[phase.kind]).name
        key = f"{PROGRAM}{name}:{context.run.created.repo}"
        found[key] = Resource(key, f"program of {name}", partial(_why_missing, context, phase))
    return list(found.values())


def _why_missing(context: Context, phase: Phase) -> str | None:
    try:
        engine_choice.first_choice(context.config, phase)
    except InputError as error:
        return str(error).partition(". ")[0]
    return None


def server(context: Context, selection: EngineSelection) -> Resource:
    """Return an engine's server. One model can be overloaded while another answers."""
    probe = partial(engine_probe.probe, context, selection, lambda: context.workspace.give_up())
    return Resource(server_key(selection), f"server of {selection.name}", probe)


def server_key(selection: EngineSelection) -> str:
    return f"{SERVER}{selection.login}:{selection.model or ''}"


def find(context: Context, key: str) -> Resource | None:
    """Return the resource with this key, if the run uses it."""
    return next((resource for resource in _all(context) if resource.key == key), None)


def _disk(key: str, folder: Path) -> Resource:
    return Resource(key, "disk", partial(probes.disk, folder), folder)


def _all(context: Context) -> Iterator[Resource]:
    yield from local(context)
    yield remote(context)
    yield from programs(context)
    for phase in engine_phases(context.run.pipeline):
        with suppress(InputError):  # the engine has gone, which the driver will report
            for selection in engine_choice.candidates(context.config, context.run, phase):
                yield server(context, selection)
