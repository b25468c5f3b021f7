"""Finds the files in a change that decide what the checks run."""

import posixpath
from collections.abc import Sequence
from functools import cache

from loopd.config.check_files import settings
from loopd.config.check_files.calls import GateCalls
from loopd.workspace.diffs import ChangedFile
from loopd.workspace.git import Git


def changed_by(
    git: Git, tree: str, changed: Sequence[ChangedFile], commands: Sequence[str], workdir: str
) -> dict[str, str]:
    """Return why each such file counts, by its path.

    `tree` has the change, and `commands` are the gates'.
    """

    @cache
    def read(name: str) -> str:
        if not name.strip("0") or "\n" in name:
            return ""
        header, _, content = git("cat-file", "--batch", stdin=f"{name}\n").partition("\n")
        is_blob = header.split(" ")[-2:-1] == ["blob"]
        return content.removeprefix("\ufeff").replace("\r\n", "\n") if is_blob else ""

    calls = GateCalls(lambda path: read(f"{tree}:{path}"))
    for command in commands if changed else ():
        calls.follow(command, posixpath.normpath(workdir))
    found = {}
    for file in changed:
        paths = (file.path, file.old_path)
        if settings.is_shared_file(file.path):
            old, new = map(read, file.blobs or ("", ""))
            keys = settings.changed_keys(file.path, old, new, calls.package_scripts[file.path])
            if keys:
                found[file.path] = f"this file configures the checks, and {keys}"
        elif any(settings.is_check_config(path) or path in calls.configs for path in paths):
            found[file.path] = "this file configures the checks, and is changed"
        elif calls.scripts.intersection(paths):
            found[file.path] = "the checks run this script, and it is changed"
    return found
