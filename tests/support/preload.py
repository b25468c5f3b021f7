"""Imported by the fork server: does once what each loopd process would do at its start."""

import gc
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

import pydantic

from loopd.cli.main import COMMANDS
from loopd.providers import prices, registry
from loopd.providers.engine import Adapter
from loopd.storage.database import Database
from loopd.storage.home import Home


def models(base=pydantic.BaseModel):
    for model in base.__subclasses__():
        if model.__module__.startswith("loopd."):
            yield model
            yield from models(model)


gc.disable()
# A fork imports its parent's main script, which may be pytest's, and its prelude's module.
for name in (
    "pytest",
    "crash.tripwire",
    "loopd.scheduler.postgres_queue",
    "loopd.storage.postgres.heartbeat",
    "loopd.storage.postgres.backend",
    "sqlalchemy.dialects.postgresql.psycopg",
):
    import_module(name)
for name, _ in COMMANDS.values():
    import_module(f"loopd.cli.commands.{name}")
for engine in registry.KINDS.values():
    pkgutil.resolve_name(engine)
for model in models():
    model.model_rebuild()
prices.rates_for("any-model", Adapter())
# Alembic and SQLAlchemy set much up on first use. Each test still creates its own database.
with tempfile.TemporaryDirectory() as folder:
    Database(Home(Path(folder))).close()
# A collection writes to every object that it visits, so each fork would copy all their pages.
gc.freeze()
gc.enable()
