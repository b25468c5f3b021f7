"""Checks a new run for a configuration that would work, but not as the user expects."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import listing
from loopd.config import aloop, loader, templates
from loopd.config.pipelines import ESCALATION, ROLES, engine_phases
from loopd.config.schema import Config, EngineConfig, Fallback
from loopd.providers import command, prices
from loopd.runner.base import engine_choice
from loopd.runner.operations import sandbox_warnings
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.states import ADDRESS
from loopd.workspace.checkout import submodules
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Repository

UNCOMMITTED = (
    "your checkout has uncommitted changes. The run starts from the base commit without them, and "
    "leaves them alone."
)
_EDITABLE_INSTALL_FILES = ("*.pth", "*.egg-link", "__editable__*.py")


def warnings(repository: Repository, config: Config, pipeline: Pipeline) -> list[str]:
    """Return the warnings that apply to every new run."""
    return [
        *filter(None, [aloop.hint(repository.root)]),
        *project_warnings(repository, config, pipeline),
        *sandbox_warnings.of(repository.root, config, pipeline),
        *dict.fromkeys(_engine_warnings(config, pipeline)),
        *_escalation_warnings(config, pipeline),
    ]


def check_servers(
    repository: Repository, git_dir: str | None, config: Config, pipeline: Pipeline, root: Path
) -> None:
    """Raise InputError if an engine would send the code or a credential to the wrong server.

    `git_dir` is the one that the run has recorded, and `root` has the project's settings.
    """
    common = Path(git_dir or "")
    main = [common.resolve().parent] if common.name == ".git" else []
    checkouts = list(dict.fromkeys([root, repository.root, *main]))
    for phase in engine_phases(pipeline):
        role = ROLES[phase.kind]
        first = config.choice(phase.name, role)
        choices: list[EngineConfig | Fallback] = [first, *first.fallback]
        for choice in choices:
            selection = engine_choice.selection(config, choice, role, here=False)
            try:
                selection.engine.check_server(selection.rights, checkouts)
                if config.sandbox.kind != "none":
                    selection.engine.check_sandbox(selection.rights, checkouts)
            except InputError as error:
                raise InputError(f"{selection.name} cannot be the {role}: {error}") from None


def project_warnings(repository: Repository, config: Config, pipeline: Pipeline) -> Iterator[str]:
    """Yield warnings about the checkout, the prompt files, and what a workspace will lack."""
    root = repository.root
    if repository.is_dirty(but=(loader.FILE_NAME, ".loop")):
        yield UNCOMMITTED
    for folder in templates.users_folders(root, config):
        path = folder / "git.md"
        if path.exists():
            yield f"{os.path.relpath(path, root)} is ignored: no agent runs in the git phase."
    for path, meant in templates.misnamed(root, config):
        yield f"{os.path.relpath(path, root)} matches no phase. Did you mean `{meant}`?"
    venv = _active_environment()
    if venv and _has_editable_install(venv, root) and pipeline.names("gate"):
        yield (
            f"the Python environment {venv} has your checkout installed as editable, so the gate "
            "may test your checkout and not the run's code. Give the run its own environment: "
            'setup = ["python -m venv .venv", ".venv/bin/pip install -e ."], and start the gate '
            "with .venv/bin/python."
        )
    for pattern in config.copy_:
        found = list(root.glob(pattern))
        if not found:
            yield f"`copy` names {pattern}, which is not in {root}."
        for path in found:
            if _has_editable_install(path, root) or (path / "pyvenv.cfg").exists():
                yield (
                    f"a copy of {pattern} still points to your checkout, so the gate may test the "
                    "wrong code. Take it out of `copy`, and make it in `setup`."
                )
    if "submodule" not in str(config.setup):
        yield from _submodule_warnings(repository)
    yield from _hook_warnings(repository, config.copy_)


def default_branch_warnings(repository: Repository, branch: str, config: Config) -> Iterator[str]:
    """Warn if the checkout is ahead: a queued run starts from the default branch, not from it."""
    git = repository.git
    upstream = f"{config.remote}/{branch}"
    start = upstream if git.commit_of(f"refs/remotes/{upstream}") else branch
    if git.commit_of("HEAD") and not git.is_ancestor("HEAD", start):
        yield (
            f"a queued run starts from {start}, which lacks commits that your checkout has. "
            "To build on those, set `base_branch` to their branch in loopd.toml."
        )


def portability_warnings(config: Config, *, portable: bool) -> Iterator[str]:
    """Yield warnings about what keeps a run, or its notifications, on this host."""
    if not portable:
        yield (
            "only a worker on this host can take the run: it is a work item, or its task or config "
            "has a secret, which the database never gets. Name a key with `api_key_env` instead."
        )
    elif any(isinstance(target, str) for target in config.notify):
        yield "a URL in `notify` stays on this host. Other workers use those of their own config."


def batch_budget_warnings(config: Config, pipeline: Pipeline) -> Iterator[str]:
    """Yield a warning for each engine whose cost a batch's budget cannot count."""
    for phase in engine_phases(pipeline):
        choice = engine_choice.first_choice(config, phase, here=False)
        if choice.engine.reports == "nothing":
            yield f"loopd cannot measure what {choice.name} costs, so the batch's budget omits it."
        elif not _has_a_price(choice):
            yield _no_price_warning(choice)


def _engine_warnings(config: Config, pipeline: Pipeline) -> Iterator[str]:
    for phase in engine_phases(pipeline):
        selections = [engine_choice.first_choice(config, phase, here=False)]
        for fallback in config.choice(phase.name, selections[0].role).fallback:
            try:
                selections.append(engine_choice.selection(config, fallback, selections[0].role))
            except engine_choice.Unavailable as problem:
                yield f"a fallback is left out: {problem}"
        for choice in selections:
            for word in command.unknown_placeholders(choice.engine.adapter):
                yield (
                    f"{word} is not a placeholder, so {choice.name} gets it unchanged. The prompt "
                    "is on stdin, and {prompt_file} is its path."
                )
            for path in choice.engine.adapter.write:
                if choice.sandboxed and not Path(path).exists():
                    yield f"the sandbox cannot let {choice.name} write {path}. Create it first."
            if choice.engine.reports == "nothing" and (config.budget.usd or config.budget.tokens):
                yield f"{choice.name} reports no usage, so the budget cannot be measured for it."
            elif config.budget.usd and not _has_a_price(choice):
                yield _no_price_warning(choice)


def _escalation_warnings(config: Config, pipeline: Pipeline) -> Iterator[str]:
    """Warn if the reviews are independent only until the escalation takes over."""
    name = config.choice(ESCALATION.name, "coder").name
    reviewers = [config.choice(phase, "reviewer").name for phase in pipeline.names("review")]
    is_new_coder = pipeline.escalates and name != config.choice(ADDRESS, "coder").name
    if config.independent_review and is_new_coder and name in reviewers:
        yield (
            f"after an escalation, {name} would review its own work. Name another engine in "
            "`engines.escalation`, or accept that with independent_review = false."
        )


def _no_price_warning(choice: engine_choice.EngineSelection) -> str:
    return (
        f"loopd knows no price for {choice.model or 'the default model'} on {choice.name}, so the "
        f"dollar budget may be exceeded. Name a `model` that has one, give "
        f"[adapters.{choice.name}] `rates`, or set a budget in tokens."
    )


def _has_a_price(choice: engine_choice.EngineSelection) -> bool:
    engine = choice.engine
    if engine.reports == "tokens":
        return bool(prices.rates_for(choice.model, engine.adapter))
    return engine.reports == "cost"


def _active_environment() -> Path | None:
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active:
        return Path(active)
    python = shutil.which("python") or shutil.which("python3")
    return Path(python).parent.parent if python else None


def _has_editable_install(environment: Path, checkout: Path) -> bool:
    """Return whether a Python environment imports code straight from the checkout."""
    install_files = (
        path
        for name in _EDITABLE_INSTALL_FILES
        for path in environment.glob(f"lib/python*/site-packages/{name}")
    )
    endings = [os.fsencode(checkout) + end for end in (b"/", b"\n", b"'", b'"')]
    texts = (path.read_bytes() + b"\n" for path in install_files if os.access(path, os.R_OK))
    return any(ending in text for text in texts for ending in endings)


def _submodule_warnings(repository: Repository) -> Iterator[str]:
    source = Source(repository.git, repository.root)
    listed = submodules.of(repository.git, repository.root, "HEAD")
    missing = [each.path for each in listed if not submodules.users_copy(source, each)]
    if missing:
        yield (
            f"there is no copy of the submodule {listing(missing)} here, so it stays empty in "
            'a run. If the gate needs it, add "git submodule update --init --recursive" to `setup`.'
        )


def _hook_warnings(repository: Repository, copied: list[str]) -> Iterator[str]:
    hooks = repository.git.ask("config", "--type=path", "core.hooksPath")
    if not hooks or Path(hooks).is_absolute() or repository.git.ask("ls-files", "--", hooks):
        return
    if not any(Path(hooks).is_relative_to(path) for path in copied):
        yield (
            f"your git hooks are in {hooks}, which is not committed, so the workspace has none. "
            f'Add copy = ["{hooks}"] to loopd.toml, unless `setup` installs them.'
        )
