"""Creates a small repository from given files, for the demo and for `doctor`."""

from collections.abc import Mapping
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.git import Git

# The user's own signing, hooks and identity must not apply to a sample.
_SETTINGS = {
    "user.name": "loopd",
    "user.email": "loopd@localhost",
    "commit.gpgSign": "false",
    "core.hooksPath": "/dev/null",
}


def create(repo: Path, content: Mapping[str, str]) -> Path:
    for name, text in content.items():
        files.write(repo / name, text)
    git = Git(repo)
    git("init", "--quiet", "--initial-branch=main")
    for key, value in _SETTINGS.items():
        git("config", key, value)
    git("add", "--all", "--force")
    git("commit", "--quiet", "--message", "Start the sample")
    return repo
