"""The environment that loopd gives to git, to agents and to gates."""

import os
import sys
from pathlib import Path

from loopd.common.redaction import without_database_login

# Set when loopd is started from a hook, these would point every command at the user's checkout.
_LOCAL_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_PREFIX GIT_NAMESPACE "
    "GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_LITERAL_PATHSPECS"
).split()


def clean_environment(withheld: tuple[str, ...] = ()) -> dict[str, str]:
    """Return loopd's environment without the database login and variables that redirect git."""
    public = without_database_login(os.environ)
    left_out = {*_LOCAL_VARIABLES, *withheld}
    return {name: value for name, value in public.items() if name not in left_out}


def step_environment(home: Path) -> dict[str, str]:
    """Return the environment for a step whose checkout lies in loopd's home."""
    env = clean_environment()
    # A checkout that has lost its .git must not lead git to a repository of the user's above it.
    ceilings = filter(None, (str(home), env.get("GIT_CEILING_DIRECTORIES")))
    env["GIT_CEILING_DIRECTORIES"] = os.pathsep.join(ceilings)
    if sys.platform == "linux":
        # uv would link to its cache, and an edit in one .venv would then show in every new one.
        env.setdefault("UV_LINK_MODE", "copy")
    return env
