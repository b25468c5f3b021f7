"""Finds the forge that has a repository's issues, also when nothing is published there."""

import os

from loopd.common.errors import InputError
from loopd.config.schema import Config
from loopd.runner.git import upstream
from loopd.workspace.forges import Forge
from loopd.workspace.forges.remote_urls import address_of_remote
from loopd.workspace.git import Git

_KNOWN_HOSTS = {"github.com": "github", "gitlab.com": "gitlab"}


def connect(git: Git, config: Config) -> Forge:
    """Return the forge that `publish` names, or else the one that the remote clearly is."""
    forge = upstream.forge_of(git, config)
    if forge:
        return forge
    address = address_of_remote(git, config.remote)
    kind = _KNOWN_HOSTS.get(address.host) if address else None
    if address and not kind and os.environ.get("GITEA_TOKEN"):
        kind = "gitea"
    forge = upstream.forge_of(git, config.model_copy(update={"publish": kind}))
    if forge:
        return forge
    raise InputError(
        f"the remote {config.remote!r} does not say which forge it is on. Set `publish` to "
        '"github", "gitlab" or "gitea" in loopd.toml, and `remote` to that forge\'s remote.'
    )
