"""Gives a run its sandbox, and says what setup and the gates may reach in it."""

import fnmatch
import hashlib
import json
import os
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from string import Template

from loopd.common import user_folders
from loopd.config.schema import Config, SandboxConfig
from loopd.statemachine.events import RunCreated
from loopd.storage.home import Home
from loopd.workspace import files, forge_logins
from loopd.workspace.checkout import borrowed
from loopd.workspace.checkout.source import Source
from loopd.workspace.sandbox import (
    Access,
    HomeFolder,
    Host,
    Network,
    Sandbox,
    SandboxUnavailable,
    registries,
    toolchains,
)
from loopd.workspace.sandbox.bubblewrap import Bubblewrap
from loopd.workspace.sandbox.container import Container
from loopd.workspace.workspace import EXCLUDES_FILE

FOLDER = "sandbox"
"""In a run's folder, what is only for its sandbox. Nothing there is needed to resume."""
ENGINE_HOMES = f"{FOLDER}/engines"
# One trial serves all the tasks of a batch.
_TRIAL_VALID_SECONDS = 60
_works_until: dict[tuple[str, str | None], float] = {}


def of_kind(config: SandboxConfig, notes: Path | None = None) -> Sandbox:
    """Return the configured kind of sandbox, with access to nothing."""
    if config.kind == "container":
        return Container(image=config.image or "", notes=notes)
    return Bubblewrap() if config.kind == "bubblewrap" else Host()


def require(config: SandboxConfig) -> None:
    """Raise unless the configured sandbox works here. A run never goes without it."""
    key = (config.kind, config.image)
    if config.kind == "none" or time.monotonic() < _works_until.get(key, 0):
        return
    problem = of_kind(config).problem()
    if problem:
        raise SandboxUnavailable(
            f'the config asks for a sandbox of the kind "{config.kind}", but {problem}. To run '
            'with no sandbox, and so with all your rights, set kind = "none" under [sandbox].'
        )
    _works_until[key] = time.monotonic() + _TRIAL_VALID_SECONDS


def cache_folder(home: Home, repo: str, config: SandboxConfig, base: str = "") -> Path:
    """Return the home folder that setup on a repository's base fills, for all its runs.

    Each run of an evaluation has a repository of its own. Those share a cache only if they have
    the same `base`, since what setup has built from a later commit could give the solution away.
    """
    owner = base if base and home.is_scratch(repo) else repo
    key = "\0".join([owner, config.kind, config.image or ""])
    return home.caches / hashlib.sha256(os.fsencode(key)).hexdigest()[:16]


def cache_of_run(home: Home, repo: str, base: str, config: Config) -> Path:
    """Return a run's cache. No row of an evaluation gets what only another's setup installs."""
    folder = cache_folder(home, repo, config.sandbox, base)
    if not home.is_scratch(repo):
        return folder
    key = json.dumps([config.setup, config.workdir])
    return folder / hashlib.sha256(key.encode()).hexdigest()[:16]


def settings_folder(cache: Path) -> Path:
    """Return the folder with the copies of the registries' settings that go with a cache."""
    return cache.with_suffix(".settings")


def paths(named: list[str], root: Path) -> tuple[Path, ...]:
    """Return the paths of `read` or `write`, for the checkout at `root`."""
    known = {"LOOPD_REPO": root, "HOME": Path.home()}
    expanded = (os.path.expanduser(Template(path).safe_substitute(known)) for path in named)
    return tuple(Path(os.path.normpath(root / path)) for path in expanded)


def withheld(config: Config, run: RunCreated) -> tuple[str, ...]:
    """Return the forges' tokens that a run's steps do not get, even with no sandbox.

    A run that takes nothing from GitHub or GitLab leaves them in, since its setup may need one.
    """
    if config.publish == "gitea" or config.follow or run.issue or run.adoption or run.stands_in_for:
        return forge_logins.unless_listed(forge_logins.VARIABLES, config.sandbox.env)
    return ()


class RunSandbox:
    def __init__(
        self,
        config: SandboxConfig,
        home: Home,
        run_id: str,
        repo: str,
        source: Source,
        hidden: Sequence[str] = (),
        cache: Path | None = None,
    ) -> None:
        """`hidden` names further folders that stay out of it, like the user's checkout."""
        self._hidden = [Path(path) for path in hidden]
        self._config, self._home, self._source = config, home, source
        self._folder = home.run(run_id) / FOLDER
        self.cache = cache or cache_folder(home, repo, config)
        self.is_on = config.kind != "none"
        self.containers = self._folder / "containers"
        """The folder that names the run's containers which may still exist."""

    @cached_property
    def common(self) -> Sandbox:
        """The sandbox with what every command of the run has. It has no checkout and no home."""
        config, sandbox = self._config, of_kind(self._config, self.containers)
        if not self.is_on:
            return sandbox.with_access(withheld=self._source.withheld)
        root = self._source.root
        loopds = (self._home.root, user_folders.config())
        private = (Path.home(), *loopds, root, self._source.common_dir, *self._hidden)
        tools = toolchains.Toolchains() if config.kind == "container" else toolchains.find(private)
        certificates = toolchains.certificates(private)
        env = dict(tools.env) | certificates | registries.variables()
        read, write = paths(config.read, root), paths(config.write, root)
        copies = registries.copy_settings(settings_folder(self.cache), (*read, *write))
        saved_logins = forge_logins.folders() if self._source.withheld else []
        access = Access(
            read=(*read, *map(Path, certificates.values()), *copies.paths),
            write=write,
            home_links=copies.links,
            tools=tools.paths,
            hidden=(*private, *tools.logins, *saved_logins),
            variables=(*toolchains.VARIABLES, *tools.variables, *config.env),
            env=self._unless_listed(env | toolchains.own_variables(root)),
            network=Network(hosts=tuple(config.network), ports=tuple(config.ports)),
        )
        return sandbox.with_access(**vars(access))

    def in_workspace(self, workspace: Path, *, fills_cache: bool = False) -> Sandbox:
        """Return the sandbox for a step in the workspace. All such steps share a home folder."""
        return self._for_step(workspace, self._home_folder("home", fills_cache=fills_cache), "tmp")

    def in_fresh_checkout(self, checkout: Path, *, fills_cache: bool = False) -> Sandbox:
        """Return the sandbox for a check that nothing of the run's earlier steps may reach."""
        files.remove(self._folder / "fresh-home")
        home = self._home_folder("fresh-home", fills_cache=fills_cache)
        return self._for_step(checkout, home, "tmp-fresh")

    def for_reader(self, suffix: str) -> Sandbox:
        """Return the sandbox for a reviewer or a planner, which gets nothing that setup needs."""
        sandbox = self.common.with_access(write=(), network=Network())
        return self._with_tmp(sandbox, f"tmp-reader{suffix}")

    def clear_step(self) -> None:
        """Remove what only lasts for a step."""
        for pattern in ("tmp*", "fresh-home*"):
            for path in self._folder.glob(pattern):
                files.remove(path)

    def _for_step(self, checkout: Path, home: HomeFolder, tmp: str) -> Sandbox:
        if not self.is_on:
            return self.common
        excludes = self._folder.with_name(EXCLUDES_FILE)
        sandbox = borrowed.lend(self.common, self._source).allowing(
            read=[excludes], write=[checkout]
        )
        return self._with_tmp(sandbox.with_access(home=home), tmp)

    def _with_tmp(self, sandbox: Sandbox, name: str) -> Sandbox:
        """Give it a /tmp. Steps that run side by side each have their own."""
        return sandbox.with_access(tmp=files.empty_folder(self._folder / name))

    def _home_folder(self, name: str, *, fills_cache: bool) -> HomeFolder:
        if fills_cache and self.common.can_share(self.cache):
            return HomeFolder(self.cache)
        return HomeFolder(self._folder / name, cache=self.cache)

    def _unless_listed(self, env: dict[str, str]) -> dict[str, str]:
        """Leave out the variables that the user passes in as they are."""
        listed = {name for each in self._config.env for name in fnmatch.filter(os.environ, each)}
        return {name: value for name, value in env.items() if name not in listed}
