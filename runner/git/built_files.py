"""Keeps what a gate builds out of the commits, in a project whose git does not ignore it.

A coder that has run the build leaves its products among its work. So each new binary file is made
to look old, and one that the gate then writes is taken out. If the gate's next run does not make
the same file from nothing, it was only edited, and so it is put back.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from loopd.runner.base.context import Context
from loopd.runner.git import leftovers, screening
from loopd.runner.git.paths import named_in_journal
from loopd.workspace import files, links

_BACKDATED_FILE = "backdated.json"
# Older than any source, and still a time that a zip file can hold.
_LONG_AGO = 400_000_000


def backdate_new_binaries(context: Context) -> None:
    progress = context.run.progress
    if progress.settled is None:
        return
    # One that was taken out before is there because the gate needs it, or the coder insists.
    paths = [
        path
        for path in _added_binaries(context, progress.settled, progress.head)
        if not named_in_journal([path], progress.check_notes.made)
    ]
    for place in regular_files(context, paths).values():
        with suppress(OSError):
            os.utime(place, (_LONG_AGO, _LONG_AGO))
    if paths:
        (context.step_folder / _BACKDATED_FILE).write_text(json.dumps(paths))


def written_by_gate(context: Context) -> list[str]:
    """Return the backdated files that the gate in flight has written."""
    listed = context.step_folder / _BACKDATED_FILE
    paths = json.loads(listed.read_bytes()) if listed.exists() else []
    places = regular_files(context, paths)
    return [path for path, at in places.items() if at.stat().st_mtime != _LONG_AGO]


def regular_files(context: Context, paths: list[str]) -> dict[str, Path]:
    places = {path: links.regular_file(context.workspace.path, path) for path in paths}
    return {path: at for path, at in places.items() if at}


def take_out(context: Context, paths: list[str]) -> None:
    """Rewrite the commits without these files, and remove them from the workspace."""
    workspace, settled = context.workspace, context.run.progress.settled
    found = screening.inspect(context, workspace.git("rev-parse", "HEAD"), since=settled)
    screening.rewrite(context, found, [each for each in found.versions if each.path in paths])
    leftovers.save(context, paths)
    workspace.set_aside(paths, context.aside)


def not_made_again(context: Context) -> list[str]:
    """Return the files that were taken out after this gate's last run, and have not come back."""
    progress, top = context.run.progress, context.workspace.path
    taken_out = progress.check_notes.taken_out.get(context.run.state)
    if taken_out is None:
        return []
    return [
        path
        for path in _added_binaries(context, progress.head, taken_out.commit)
        if named_in_journal([path], progress.check_notes.made)
        and not (links.regular_file(top, path) and files.sha256(top / path) in taken_out.digests)
    ]


def put_back(context: Context, paths: list[str]) -> None:
    """Stage these files as they were before they were taken out."""
    before = context.run.progress.check_notes.taken_out[context.run.state].commit
    git = context.workspace.git.with_env(GIT_LITERAL_PATHSPECS="1")
    git("restore", f"--source={before}", "--staged", "--worktree", "--", *paths)


def _added_binaries(context: Context, old: str, new: str) -> list[str]:
    if old == new:
        return []
    options = ("-r", "--numstat", "--no-renames", "--diff-filter=A")
    added = context.workspace.repository_git.paths("diff-tree", *options, old, new)
    return [entry.removeprefix("-\t-\t") for entry in added if entry.startswith("-\t-\t")]
