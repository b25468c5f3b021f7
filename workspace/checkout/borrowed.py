"""Says what a checkout in a sandbox may read of the user's repository."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from loopd.workspace.checkout import git_config, lfs
from loopd.workspace.checkout.source import Source, parse_setting
from loopd.workspace.sandbox import Sandbox

# The clone of a submodule reads no config of the checkout's, and the user's global one is hidden.
_FOR_CLONES = re.compile(r"protocol\..*|url\..*\.insteadof|filter\.lfs\..*")


def lend(sandbox: Sandbox, source: Source) -> Sandbox:
    """Return the sandbox with the objects, LFS files, hooks and rules that git needs there."""
    stores = (path for each in _git_dirs(source) for path in _stores(each))
    own = (lfs.storage(source) / "objects", source.excludes_file, source.attributes_file)
    sandbox = sandbox.allowing(read=(*stores, *own, *_hooks(source)))
    return sandbox.with_access(env={**sandbox.access.env, **_settings_as_variables(source)})


def _settings_as_variables(source: Source) -> dict[str, str]:
    """Return the settings that hold in every repository inside, and that turn signing off.

    The checkout's config keeps that on, for the user's own commits there.
    """
    settings = [
        (key, "false" if key.endswith(".gpgsign") else value or "")
        for key, value in filter(git_config.may_enter_a_sandbox, source.settings)
        if key.endswith(".gpgsign") or _FOR_CLONES.fullmatch(key)
    ]
    env = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def is_lent(source: Source, git_dir: Path) -> bool:
    """Return whether the git directory is one of the repository's submodules."""
    return git_dir.resolve() in map(Path.resolve, _git_dirs(source))


def _git_dirs(source: Source) -> set[Path]:
    """Return the git directory of the repository, and those of all its submodules."""
    found = {source.common_dir, *_embedded(source, source.root)}
    for top in {*found, source.own_dir}:
        for folder, folders, names in os.walk(top / "modules"):
            if "HEAD" in names and "objects" in folders:
                found.add(Path(folder))
                folders[:] = {"modules"}.intersection(folders)
    return found


def _embedded(source: Source, root: Path) -> Iterator[Path]:
    """Yield the `.git` folders of submodules that keep theirs with their files."""
    if not (root / ".gitmodules").is_file():
        return
    query = ("config", "-z", f"--file={root / '.gitmodules'}", "--get-regexp", r"\.path$")
    for _key, path in map(parse_setting, (source.git.ask(*query) or "").split("\0")):
        place = (root / (path or "")).resolve()
        if root.resolve() in place.parents:
            yield from filter(Path.is_dir, [place / ".git"])
            yield from _embedded(source, place)


def _stores(git_dir: Path) -> Iterator[Path]:
    """Yield a repository's objects and those of its alternates, each with its LFS files."""
    stores = [git_dir / "objects"]
    for store in stores:
        yield from (store, store.parent / "lfs/objects")
        listed = store / "info/alternates"
        lines = os.fsdecode(listed.read_bytes()).splitlines() if listed.is_file() else []
        named = {Path(os.path.normpath(store / line)) for line in lines if line[:1] not in "#"}
        stores += named.difference(stores)


def _hooks(source: Source) -> list[Path]:
    """Return the hooks of which a checkout has no copy."""
    folder = Path(os.path.expanduser(source.get("core.hookspath") or ""))
    shared = [folder] if folder.is_absolute() and folder.is_dir() else []
    hooks = (hook for each in (*shared, source.common_dir / "hooks") for hook in each.glob("*"))
    return [*shared, *(Path(os.path.realpath(hook)) for hook in hooks if hook.is_symlink())]
