"""A real run in a throwaway home and repository, for `doctor` and `compat`."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from loopd.common.errors import Interrupted
from loopd.config.loader import Values
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import Driver
from loopd.runner.operations import create
from loopd.statemachine.kinds import Product
from loopd.statemachine.run import Run
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import files, samples


def engine_settings(values: Values) -> Values:
    """The part of a project's config that also applies in another repository."""
    return {key: value for key, value in values.items() if key in ("adapters", "sandbox")}


def of_sample(
    sample: Mapping[str, str],
    task: str,
    values: Values,
    observer: Observer,
    product: Product = "branch",
) -> Run:
    return run(lambda repo: samples.create(repo, sample), task, values, observer, product)


def run(
    make_repository: Callable[[Path], object],
    task: str,
    values: Values,
    observer: Observer,
    product: Product = "branch",
) -> Run:
    folder = Path(tempfile.mkdtemp(prefix="loopd-trial-"))
    try:
        make_repository(folder / "repo")
        shared = Home().slots  # or its gate could take the ports of a live run
        home = Home(folder / "home", slots=shared if shared.is_dir() else None)
        repo = str(folder / "repo")
        order = create.RunRequest(task, name="trial", repo=repo, values=values, product=product)
        with create.draft_run(home, order).create(Database(home)) as journal:
            ended = Driver(journal, observer).drive()
    finally:
        files.remove(folder)
    if observer.request and observer.request.urgent:
        raise Interrupted("stopped before the checks were complete.")
    return ended
