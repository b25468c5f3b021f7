"""Sorts a shell's variables into those that a service gets, and those that it would lack.

Anyone may read a unit, so a value goes into one only if its name is known to hold no secret.
"""

import os
import re
from collections.abc import Mapping

from loopd.common.redaction import Secrets

# The daemon does not run in the shell's folder, so these are made absolute.
_PATHS = """
    XDG_CONFIG_HOME CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME GH_CONFIG_DIR GLAB_CONFIG_DIR
    AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG
    GIT_CONFIG_GLOBAL GNUPGHOME SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
    CURL_CA_BUNDLE GIT_SSL_CAINFO GIT_SSL_CAPATH AWS_CA_BUNDLE CODEX_CA_CERTIFICATE
""".split()
_SETTINGS = re.compile(
    r"""PATH | LANG | TZ | LOOPD_WORKER_TIMEOUT | XDG_(DATA|STATE|CACHE)_HOME
    | GH_HOST | GITLAB_HOST
    | CLAUDE_CODE_USE_[A-Z_]+ | CLAUDE_CODE_SKIP_[A-Z_]+_AUTH | ANTHROPIC_([A-Z_]+_)?MODEL
    | AWS_PROFILE | AWS_(DEFAULT_)?REGION | ANTHROPIC_FOUNDRY_RESOURCE
    | ANTHROPIC_VERTEX_PROJECT_ID | CLOUD_ML_REGION | VERTEX_REGION_\w+
    | GOOGLE_GENAI_USE_(VERTEXAI|GCA) | GOOGLE_CLOUD_(PROJECT(_ID)?|LOCATION) | GCLOUD_PROJECT
    | (?i:NO_PROXY)""",
    re.VERBOSE,
)
_PROXY = re.compile(r"(HTTPS?|ALL)_PROXY", re.IGNORECASE)
# Credentials, servers, and whatever else an engine, a forge's client or git's transport reads.
_MAY_BE_NEEDED = re.compile(
    r"""\w+_(KEY|TOKEN|SECRET|PASSWORD|BASE_URL|CA_BUNDLE|CA_CERTS?) | PGPASSWORD
    | (ANTHROPIC|CLAUDE_CODE|OPENAI|CODEX|GEMINI|GOOGLE|AWS|AZURE|GH|GITLAB|GLAB|GIT_SSL)_\w+
    | SSH_AUTH_SOCK | GIT_SSH(_COMMAND)? | GIT_ASKPASS""",
    re.VERBOSE | re.IGNORECASE,
)


def passed_on(shell: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that go into the unit."""
    passed = {name: value for name, value in shell.items() if _is_safe(name, value)}
    for name in passed.keys() & _PATHS:
        if passed[name]:
            passed[name] = os.path.abspath(passed[name])  # noqa: PTH100
    return dict(sorted(passed.items()))


def left_out(shell: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that runs may need, and that the unit does not get."""
    return sorted(
        name
        for name, value in shell.items()
        if value
        and not _is_safe(name, value)
        and (_is_listed(name) or _MAY_BE_NEEDED.fullmatch(name))
    )


def _is_listed(name: str) -> bool:
    return bool(name in _PATHS or _SETTINGS.fullmatch(name) or _PROXY.fullmatch(name))


def _is_safe(name: str, value: str) -> bool:
    if not _is_listed(name):
        return False
    if _PROXY.fullmatch(name):
        return "@" not in value  # before it is a login, also where the URL has no scheme
    if name == "GOOGLE_APPLICATION_CREDENTIALS":
        return not value.lstrip().startswith("{")  # the key itself, in place of its path
    return Secrets().mask(value) == value
