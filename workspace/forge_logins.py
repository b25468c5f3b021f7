"""Where the programs of the forges look for a login."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

VARIABLES = tuple(
    """
    GH_TOKEN GITHUB_TOKEN GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN
    GITLAB_TOKEN GITLAB_ACCESS_TOKEN OAUTH_TOKEN CI_JOB_TOKEN GITEA_TOKEN
    """.split()
)


def unless_listed(names: Iterable[str], patterns: list[str]) -> tuple[str, ...]:
    """Return the variables that none of the names or patterns passes on."""
    return tuple(name for name in names if not any(fnmatchcase(name, each) for each in patterns))


def folders() -> list[Path]:
    """Return the folders in which `gh` and `glab` may have saved a token."""
    bases = filter(None, (os.environ.get("XDG_CONFIG_HOME"), str(Path.home() / ".config")))
    named = filter(None, map(os.environ.get, ("GH_CONFIG_DIR", "GLAB_CONFIG_DIR")))
    usual = (Path(base, name) for base in bases for name in ("gh", "glab-cli"))
    return [*usual, *map(Path, named)]
