"""Drives a real run in a temporary home and repository, for `doctor` and `compat`."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from loopd.common.errors import Interrupted
from loopd.config.loader import Values
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import Driver
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunRequest
from loopd.statemachine.kinds import Product
from loopd.statemachine.run import Run
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import files, samples


def engine_settings(values: Values) -> Values:
    """Return the part of a project's config that also applies in another repository."""
    return {key: value for key, value in values.items() if key in ("adapters", "sandbox")}


def run_on_sample(
    sample: Mapping[str, str],
    task: str,
    values: Values,
    observer: Observer,
    product: Product = "branch",
) -> Run:
    """Drive a run on the sample's files, delete it all, and return its last state."""
    folder = Path(tempfile.mkdtemp(prefix="loopd-trial-"))
    try:
        samples.create(folder / "repo", sample)
        slots = Home().slots  # shared, so that the gate cannot take the ports of a real run
        home = Home(folder / "home", slots=slots if slots.is_dir() else None)
        repo = str(folder / "repo")
        request = RunRequest(task, name="trial", repo=repo, values=values, product=product)
        with create.draft_run(home, request).create(Database(home)) as journal:
            stopped_run = Driver(journal, observer).drive()
    finally:
        files.remove(folder)
    if observer.request and observer.request.urgent:
        raise Interrupted("stopped before the checks were complete.")
    return stopped_run
