"""`doctor`: checks what a run needs, and gives a fix for each failure."""

from collections.abc import Iterator
from pathlib import Path

from loopd.common.errors import InputError, LoopdError
from loopd.config import aloop, defaults, loader, repos, templates
from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.config.snapshot import Inputs
from loopd.runner.base import notifiers
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import disk, engines, host, learn
from loopd.runner.doctor.check import Check
from loopd.runner.doctor.gate import run_gates
from loopd.runner.doctor.learn import Offer
from loopd.runner.git import publish_checks
from loopd.runner.operations import preflight, sandbox_warnings
from loopd.storage import reserve
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import remotes
from loopd.workspace.repository import Repository


def run_checks(
    repo: str,
    config_file: Path | None,
    observer: Observer,
    *,
    gate: bool,
    notify: bool,
    offer: Offer | None = None,
) -> Iterator[Check]:
    """Run the checks, and yield each result. A failure skips only the checks that depend on it.

    With an `offer`, the gate runs with the network open, and what it has used is added to that.
    """
    git_check = host.check_git()
    yield git_check
    database = None
    try:
        with reserve.opening_database(Home()):
            database = Database(Home())
        yield from host.check_storage(database)
        yield from host.check_outages(database)
    except LoopdError as error:
        yield Check.from_message("database", "failed", error)
    if git_check.status == "failed":
        return
    repository = None
    try:
        repository = repos.find(Home(), repo)
    except InputError as error:
        yield Check.from_message("repository", "failed" if gate else "warning", error)
    root = repository.root if repository else Path(repo).resolve()
    hint = aloop.hint(root)
    if hint:
        yield Check.from_message("config", "warning", hint)
    try:
        values, notes = defaults.with_engine(loader.from_files(root, config_file))
        if repository and repository.url:
            values = loader.for_url(values)
        config = loader.validate(values, "the config")
        templates.read_templates(root, config, pipeline_of(config), {})
        notifiers.check(config.notify)
    except InputError as error:
        yield Check.from_message("config", "failed", error)
        return
    yield Check("config", "ok", " ".join(["The config and the prompts are valid.", *notes]))
    if database:
        yield disk.check_home(database.home, config)
    unused = None if config_file else loader.unused_file_note(root, Path(repo).expanduser())
    if unused:
        yield Check.from_message("config", "warning", unused)
    sandbox = (
        [] if offer and config.sandbox.kind == "none" else list(host.check_sandbox(config.sandbox))
    )
    yield from sandbox
    for warning in sandbox_warnings.of(root, config, pipeline_of(config)):
        yield Check.from_message("sandbox", "warning", warning)
    if notify:
        yield from _check_notifiers(config, root)
    yield from engines.check(config, values, database, observer)
    if repository:
        can_run = gate and all(check.status != "failed" for check in sandbox)
        yield from _check_project(repository, values, observer, can_run, offer)


def _check_notifiers(config: Config, root: Path) -> Iterator[Check]:
    if not config.notify:
        yield Check("notify", "failed", "No target is configured", "Set `notify` in the config.")
    message = notifiers.Message(
        "loopd: a test", "Notifications reach you.", {"LOOPD_EVENT": "test"}
    )
    for target in config.notify:
        problem = notifiers.send(target, message, root)
        if problem:
            yield Check("notify", "failed", problem, "Correct it under `notify`.")
        else:
            yield Check("notify", "ok", f"{notifiers.name(target)} accepted a test message.")


def _check_project(
    repository: Repository,
    values: loader.Values,
    observer: Observer,
    gate: bool,
    offer: Offer | None,
) -> Iterator[Check]:
    try:
        values, notes = defaults.with_gate(values, loader.commands_folder(values, repository.root))
        inputs = Inputs("", values, {}, {})
        remote = inputs.config.remote
        default_branch = remotes.default_branch(repository, remote) if repository.url else None
        base = repository.base(inputs.config.base_branch or default_branch, remote)
    except InputError as error:
        yield Check.from_message("repository", "failed", error)
        return
    yield Check("repository", "ok", " ".join([f"Runs start from {base.branch}.", *notes]))
    for warning in preflight.project_warnings(
        repository, inputs.config, pipeline_of(inputs.config)
    ):
        yield Check.from_message("repository", "warning", warning)
    if inputs.config.publish != "none":
        yield _check_publishing(repository, inputs.config)
    if gate and offer:
        yield from learn.try_gates(repository, base, inputs, observer, offer)
    elif gate:
        yield from run_gates(repository, base, inputs, observer).checks


def _check_publishing(repository: Repository, config: Config) -> Check:
    try:
        publish_checks.check(repository, config)
    except InputError as error:
        return Check.from_message("publish", "failed", error)
    return Check("publish", "ok", f"Runs can be published to {config.remote}.")
