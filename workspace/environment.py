"""The environment that loopd gives to git, to agents and to gates."""

import os

from loopd.common.redaction import without_database_login

# Set when loopd is started from a hook, these would point every command at the user's checkout.
_LOCAL_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_PREFIX GIT_NAMESPACE "
    "GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_LITERAL_PATHSPECS"
).split()


def clean_environment() -> dict[str, str]:
    """Return loopd's environment without the database login and variables that redirect git."""
    public = without_database_login(os.environ)
    return {name: value for name, value in public.items() if name not in _LOCAL_VARIABLES}
