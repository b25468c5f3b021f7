"""Issues and pull requests on a forge."""

from dataclasses import replace
from typing import Literal

from loopd.workspace.forges.forge import Forge, ForgeError
from loopd.workspace.forges.gitea import Gitea
from loopd.workspace.forges.github import GitHub
from loopd.workspace.forges.gitlab import GitLab
from loopd.workspace.forges.model import PullRequest
from loopd.workspace.forges.remote_urls import Address, address_of_remote
from loopd.workspace.git import Git
from loopd.workspace.remotes import NETWORK_TIMEOUT_SECONDS, exists

__all__ = ["Forge", "ForgeError", "PullRequest", "connect"]


def connect(kind: Literal["github", "gitlab", "gitea"], git: Git, remote: str) -> Forge:
    """Return the forge that the remote's URL names. This does not use the network."""
    git = replace(git, timeout=min(git.timeout, NETWORK_TIMEOUT_SECONDS))
    if not exists(git, remote):
        raise ForgeError(f"there is no remote {remote}. Add it with `git remote add`.")
    address = address_of_remote(git, remote)
    if kind == "gitea":
        return Gitea(git, remote, address)
    if kind == "gitlab":
        return GitLab(git, remote, address)
    named = git.environment().get("GH_REPO", "")
    if not address and named.count("/") == 2:
        # `gh api` would take the repository from HOST/OWNER/REPO, and ask another host for it.
        address = Address(*named.split("/", 1))
    return GitHub(git, remote, address)
