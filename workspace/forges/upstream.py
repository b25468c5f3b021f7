"""Reads which repository the user has chosen for a fork's pull requests, as `gh` and `glab` do."""

import shlex

from loopd.workspace.forges.remote_urls import address_of_remote
from loopd.workspace.git import Git

_VARIABLES = {"gh": "GH_REPO", "glab": "GITLAB_REPO"}
# Where each program stores its default repository, in a remote's section of git's config.
_KEYS = {"gh": ["gh-resolved"], "glab": ["glab-resolved-base", "glab-resolved"]}
# The programs prefer these remotes to `origin`, in this order.
_PREFERRED = {"gh": ["upstream", "github"], "glab": ["upstream", "gitlab"]}


def chosen(git: Git, program: str, host: str) -> str | None:
    """Return the path of the repository on this host that the user has named, if there is one."""
    named = git.environment().get(_VARIABLES[program])
    if named:
        return _path(named, host)
    ranks = {name: rank for rank, name in enumerate([*_PREFERRED[program], "origin"])}
    names = sorted(git("remote").splitlines(), key=lambda name: ranks.get(name.lower(), len(ranks)))
    addresses = {name: address_of_remote(git, name) for name in names}
    paths = {name: found.path for name, found in addresses.items() if found and found.host == host}
    for name, path in paths.items():
        for key in _KEYS[program]:
            default = git.ask("config", f"remote.{name}.{key}")
            if default and default.partition(":")[0] != "head":
                return path if default == "base" else _path(default.removeprefix("base:"), host)
    return next((path for name, path in paths.items() if name.lower() in _PREFERRED[program]), None)


def command(program: str, remote: str, path: str) -> str:
    """Return the command that makes a remote's repository the program's default."""
    if program == "gh":
        return shlex.join(["gh", "repo", "set-default", path])
    return shlex.join(["git", "config", f"remote.{remote}.glab-resolved-base", "base"])


def _path(name: str, host: str) -> str:
    """Return the path in a repository's name, which may begin with the host or be a URL."""
    return name.rpartition("://")[2].removeprefix(f"{host}/").removesuffix(".git")
