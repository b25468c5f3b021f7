"""The repository and the branch that a pull request is for, also when the remote is a fork."""

from loopd.common.errors import InputError
from loopd.config.schema import Config
from loopd.workspace import forges, remotes
from loopd.workspace.forges import Forge, ForgeError, remote_urls
from loopd.workspace.git import Git


def forge_of(git: Git, config: Config) -> Forge | None:
    """Return the forge that `publish` names, if it names one."""
    if config.publish in ("github", "gitlab", "gitea"):
        return forges.connect(config.publish, git, config.remote)
    return None


def of(git: Git, forge: Forge | None, remote: str) -> str:
    """Return the remote or the URL of the repository that has the pull requests and the trunk."""
    path = forge and path_of(git, forge, remote)
    return beside(git, remote, path) if path else remote


def path_of(git: Git, forge: Forge, remote: str) -> str | None:
    """Return the path in the URL of the remote's upstream, with any subfolder of the forge."""
    if not forge.is_across_forks:
        return None
    own = remote_urls.path_of(_url(git, remote)) or ""
    subfolder, found, _ = own.rpartition(forge.source.path)
    return f"{subfolder if found else ''}{forge.target.path}"


def beside(git: Git, remote: str, path: str) -> str:
    """Return the URL of another repository on the remote's host, with the same way to log in."""
    url = _url(git, remote)
    start, own, end = url.rpartition(remote_urls.path_of(url) or url)
    if not (start and own):
        raise ForgeError(f"the URL of {remote} does not say where git finds {path}.")
    return f"{start}{path}{end}"


def check(git: Git, forge: Forge, base: str | None) -> tuple[str, ...]:
    """Raise if the upstream repository lacks a new run's base, and return any warnings."""
    if base and not forge.target_has(without_remote(git, base)):
        raise InputError(_missing(forge, base, "Start from another branch with --base-branch"))
    if forge.is_target_chosen:
        return ()
    return (
        f"{forge.source.path} is a fork, so pull requests open in {forge.target.path}. "
        f"You can {forge.how_to_stay_in_fork}.",
    )


def target_branch(git: Git, forge: Forge, trunk: str) -> str:
    """Return the trunk's name upstream. A stacked run's parent has its branch only in the fork."""
    name = without_remote(git, trunk)
    if not forge.target_has(name):
        raise ForgeError(_missing(forge, name, "Choose another branch with --onto"))
    return name


def _url(git: Git, remote: str) -> str:
    return (git.ask("config", "--get-all", f"remote.{remote}.url") or "").partition("\n")[0]


def without_remote(git: Git, branch: str) -> str:
    """Return `main` for `upstream/main`."""
    remote, _, name = branch.partition("/")
    return name if name and remotes.exists(git, remote) else branch


def _missing(forge: Forge, branch: str, fix: str) -> str:
    return (
        f"the pull request would be for {branch}, which {forge.target.path} does not have. "
        f"{fix}, or {forge.how_to_stay_in_fork}."
    )
