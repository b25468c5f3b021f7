"""Finds the user's toolchains outside the system's folders, and the variables that they need."""

import os
from collections.abc import Sequence
from pathlib import Path

VARIABLES = tuple(
    """
    PATH LANG LANGUAGE LC_* TZ TERM COLORTERM NO_COLOR USER LOGNAME SHELL CI
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    GIT_CEILING_DIRECTORIES GIT_CONFIG_NOSYSTEM UV_LINK_MODE
    """.split()
)


def paths(private: Sequence[Path]) -> list[Path]:
    """Return the folders on PATH, except those that contain or lie in one of the private ones."""
    folders = filter(Path.is_absolute, map(Path, os.get_exec_path()))
    return [folder for folder in folders if not any(own.is_relative_to(folder) for own in private)]
