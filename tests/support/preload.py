"""Imported by the fork server: does once what each loopd process would do at its start."""

import gc
import os
import pkgutil
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

import pydantic

from loopd import api
from loopd.cli.main import COMMANDS
from loopd.cli.ui import rendering
from loopd.providers import prices, registry
from loopd.providers.engine import Adapter
from support.project import Project


def models(base=pydantic.BaseModel):
    for model in base.__subclasses__():
        if model.__module__.startswith("loopd."):
            yield model
            yield from models(model)


def use_the_libraries(project):
    """Queue one run and drive another, since the libraries set much up on first use.

    Every fork inherits what the driver remembers. So the run has no sandbox and no real engine,
    and leaves only facts about a repository that is then deleted.
    """
    # If this is broken, it is for the tests to say how.
    with mock.patch.dict(os.environ, project.env, clear=True), suppress(Exception):
        run = api.start("Warm up", repo=project.repo, queue=True)["id"]
        api.cancel(run)
        api.history(run)
        api.start("Warm up", repo=project.repo)


gc.disable()
# A fork imports its parent's main script, which may be pytest's, and its prelude's module.
for name in (
    "pytest",
    "crash.tripwire",
    "loopd.cli.terminal.log_output",
    "loopd.scheduler.postgres_queue",
    "loopd.storage.postgres.heartbeat",
    "loopd.storage.postgres.backend",
    "sqlalchemy.dialects.postgresql.psycopg",
    "loopd.cli.ui.app",
    "anyio._backends._asyncio",
    "uvicorn.protocols.http.auto",
    "httpcore2",
    "httpx2",
    "tomlkit",
    "yaml",
):
    import_module(name)
for name, _ in COMMANDS.values():
    import_module(f"loopd.cli.commands.{name}")
for engine in registry.KINDS.values():
    pkgutil.resolve_name(engine)
for model in models():
    model.model_rebuild()
for name in rendering._TEMPLATES.list_templates():
    rendering._TEMPLATES.get_template(name)
prices.rates_for("any-model", Adapter())
with tempfile.TemporaryDirectory() as folder:
    use_the_libraries(Project(Path(folder)))
# A collection writes to every object that it visits, so each fork would copy all their pages.
gc.freeze()
gc.enable()
