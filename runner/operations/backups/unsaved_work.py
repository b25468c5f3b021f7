"""Backs up what only a workspace has, and makes the workspace again from that.

Both only read the user's repository, where the home that was backed up may still be at work.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from loopd.config import repos
from loopd.queries import run_sandbox
from loopd.runner.base.context import Context
from loopd.runner.operations.backups.backup_archive import ArchiveWriter
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace import files, links
from loopd.workspace.branch import Branch
from loopd.workspace.checkout import local_files
from loopd.workspace.git import GitError
from loopd.workspace.sandbox import SandboxUnavailable
from loopd.workspace.sandbox.git_calls import GitSandbox
from loopd.workspace.workspace import NO_COMMIT, Workspace

FOLDER = "unsaved"
_LISTING = "listing.json"
# The rest of `.git` is made from the user's repository.
_OWN_GIT_FILES = ("HEAD", "refs", "packed-refs", "inherited-refs", "logs", "lfs", "objects")


def save(writer: ArchiveWriter, home: Home, run: Run, *, even_if_none: bool) -> None:
    """Add the workspace's changed files and its own commits, if it has any."""
    sandbox = run_sandbox.for_looking(home, run.id, repos.of(home, run))
    workspace = _workspace(home, run, home.workspace(run.id), home.run(run.id), sandbox)
    name = f"{FOLDER}/{run.id}"
    if not workspace.path.is_dir():
        return
    try:
        changed = _changed_paths(workspace, with_untracked=run.checked_out)
        tip = Branch(workspace, run.created.branch).tip()
        is_needed = changed or even_if_none or _has_own_commits(workspace)
    except (GitError, SandboxUnavailable):  # so nothing says which files can be made again
        writer.add(workspace.path, f"{name}/whole")
        return
    if not is_needed:
        return
    for path in changed:
        if _is_inside(workspace.path, path):
            writer.add(workspace.path / path, f"{name}/files/{path}")
    for part in _OWN_GIT_FILES if links.folder(workspace.path, ".git") else ():
        writer.add(workspace.git_dir.path / part, f"{name}/git/{part}", _is_borrowed_or_lock)
    writer.add_data(f"{name}/{_LISTING}", json.dumps({"tip": tip, "changed": changed}).encode())


def restore(home: Home, run: Run, saved: Path) -> None:
    """Make the run's workspace from a saved folder, or raise a `GitError` that says why not."""
    target = home.workspace(run.id)
    target.parent.mkdir(exist_ok=True)
    if (saved / "whole").is_dir():
        if not (saved / "whole/.git").is_dir():
            raise GitError("its workspace had no repository of its own")
        (saved / "whole").rename(target)
        return
    listing = json.loads((saved / _LISTING).read_bytes())
    context = Context(home, run)
    context.repository.require_present()
    if not run.checked_out:
        raise GitError("its setup had not finished")
    if context.branch.tip() != listing["tip"]:
        raise GitError(f"its branch {run.created.branch} has moved since the backup")
    # It is made beside the saved files, so that it appears in the home only once it is complete.
    path, run_folder = saved.with_name(f"{run.id}-draft"), saved.with_suffix(".run")
    draft = _workspace(home, run, path, run_folder, context.git_sandbox)
    draft.ignore([])
    draft.create(run.progress.head, run.created.branch, context.config.remote)
    local_files.copy_in(draft.git, context.local_files, context.repository.root, run.created.base)
    _lay_over(draft, saved, listing["changed"])
    files.sync_filesystem(draft.path)
    draft.path.rename(target)
    context.workspace.settings.restore()  # some of them name the folder


def _lay_over(workspace: Workspace, saved: Path, changed: list[str]) -> None:
    """Give a fresh checkout the saved commits, and then the saved or deleted files."""
    for path in _files_in(saved / "git"):
        files.copy(path, workspace.git_dir.path / path.relative_to(saved / "git"))
    if workspace.git.commit_of("HEAD"):
        workspace.git("read-tree", "--reset", "-u", "HEAD")
    # Sorted, a file that has taken a folder's place comes before what was in that folder.
    for name in sorted(changed):
        if _is_inside(workspace.path, name):
            files.remove(workspace.path / name)
            if _is_inside(saved / "files", name) and os.path.lexists(saved / "files" / name):
                files.copy(saved / "files" / name, workspace.path / name)


def _workspace(
    home: Home, run: Run, path: Path, run_folder: Path, sandbox: GitSandbox | None
) -> Workspace:
    return Workspace(repos.of(home, run), path, run.id, run_folder, home.mark(run.id), sandbox)


def _changed_paths(workspace: Workspace, *, with_untracked: bool) -> list[str]:
    """List what differs from HEAD. A submodule with changes is named as a whole."""
    if not workspace.exists:
        raise GitError(f"{workspace.path} has no repository")
    untracked = "-uall" if with_untracked else "-uno"
    options = ("--porcelain", "--no-renames", "--ignore-submodules=none", untracked)
    return sorted({entry[3:].rstrip("/") for entry in workspace.git.paths("status", *options)})


def _has_own_commits(workspace: Workspace) -> bool:
    """Return whether HEAD, a branch or the stash has a commit that was not imported."""
    head = workspace.status().head
    tips = workspace.git("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/stash")
    names = "\n".join([tips, "" if head == NO_COMMIT else head]).split()
    found = workspace.repository_git("cat-file", "--batch-check", stdin="\n".join(names))
    return " missing" in found


def _is_borrowed_or_lock(path: Path) -> bool:
    return path.suffix == ".lock" or path.parts[-2:] == ("objects", "info")


def _is_inside(root: Path, name: str) -> bool:
    """Return whether the path stays under the root, with no link or file among its folders."""
    folder = (root / name).parent
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    is_named = Path(name).name not in ("", "..") and not Path(name).is_absolute()
    return is_named and existing.is_dir() and folder.resolve() == root.resolve() / Path(name).parent


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
