"""The branch that a pull request is for when the remote is a fork of another repository."""

from loopd.common.errors import InputError
from loopd.workspace import remotes
from loopd.workspace.forges import Forge, ForgeError
from loopd.workspace.git import Git


def check(git: Git, forge: Forge, base: str | None) -> tuple[str, ...]:
    """Raise if the upstream repository lacks a new run's base, and return any warnings."""
    if base and not forge.target_has(_without_remote(git, base)):
        raise InputError(_missing(forge, base, "Start from another branch with --base-branch"))
    if forge.is_target_chosen:
        return ()
    return (
        f"{forge.source.path} is a fork, so pull requests open in {forge.target.path}. "
        f"You can {forge.how_to_stay_in_fork}.",
    )


def target_branch(git: Git, forge: Forge, trunk: str) -> str:
    """Return the trunk's name upstream. A stacked run's parent has its branch only in the fork."""
    name = _without_remote(git, trunk)
    if not forge.target_has(name):
        raise ForgeError(_missing(forge, name, "Choose another branch with --onto"))
    return name


def _without_remote(git: Git, branch: str) -> str:
    """Return `main` for `upstream/main`."""
    remote, _, name = branch.partition("/")
    return name if name and remotes.exists(git, remote) else branch


def _missing(forge: Forge, branch: str, fix: str) -> str:
    return (
        f"the pull request would be for {branch}, which {forge.target.path} does not have. "
        f"{fix}, or {forge.how_to_stay_in_fork}."
    )
