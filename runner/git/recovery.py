"""Repairs a workspace after a power cut, a coder's mistake, or a release that linked it."""

from dataclasses import replace

from loopd.common.log import get_logger
from loopd.runner.base.context import Context
from loopd.workspace import checkout, imports, links
from loopd.workspace.checkout import conversion
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.steps import Exit
from loopd.workspace.workspace import NO_COMMIT, Status

_log = get_logger(__name__)

_PAGE_BYTES = 4096


def take_over(context: Context) -> None:
    """Make the workspace usable for a new owner. Call it only when no step is running."""
    workspace, branch = context.workspace, context.branch.name
    if context.run.checked_out:
        imports.remove_keep_files(workspace.source, context.run.id)
    if not workspace.exists:
        return
    workspace.git_dir.secure()
    if _is_linked(context):
        _convert(context)
    elif workspace.git_dir.is_ours and not workspace.git_dir.has_empty_files():
        # The user may have moved their repository, changed its config or pruned it.
        workspace.git_dir.inherit_settings()
        workspace.git_dir.inherit_refs(but=branch)
        head = context.run.progress.head
        checkout.replace_broken_submodules(
            workspace.source, workspace.path, head, context.run_folder
        )
        sound_status(context)
    else:
        workspace.rebuild(context.run.progress.head, branch)
    workspace.remove_link()


def sound_status(context: Context) -> Status:
    """Return the workspace's status. If its repository is damaged, make that again first.

    The files stay, so commits that are lost with it become uncommitted changes.
    """
    workspace, known = context.workspace, context.run.progress.head
    try:
        if workspace.git_dir.is_ours:
            status = workspace.status()
            if status.head not in (known, NO_COMMIT):
                workspace.git("rev-list", "--objects", "--quiet", status.head, f"^{known}")
            return status
    except GitStopped:
        raise
    except GitError as error:
        _log.debug("the repository of run %s is made again: %s", context.run.id, error)
    workspace.rebuild(known, context.branch.name)
    return workspace.status()


def restore_blank_files(context: Context, exit: Exit, status: Status) -> tuple[Status, list[str]]:
    """Restore the files that a power cut has emptied, where git has a version of them.

    A step's files are on disk before it counts as ended, so this is about a lost step, or about
    what a hook wrote later. Return the new status, and the blank files that git never had.
    """
    workspace, progress = context.workspace, context.run.progress
    paths = (
        [*status.changed, *workspace.untracked(status)] if exit.ended == "lost" else status.changed
    )
    if exit.ended != "lost":
        paths = sorted(set(paths) - set(workspace.changed_before(paths, exit.ended_ns)))
    blank = [path for path in paths if _is_blank(context, path)]
    if not blank:
        return status, []
    git = workspace.git.with_env(GIT_LITERAL_PATHSPECS="1")
    # The draft is newer than the index, unless the coder has committed since.
    sources = (
        [[f"--source={progress.draft}"]] if progress.draft and status.head == progress.head else []
    )
    for source in (*sources, []):
        for path in blank:
            git.attempt("restore", *source, "--worktree", "--overlay", "--", path)
        blank = [path for path in blank if _is_blank(context, path)]
    return workspace.status(), blank


def _is_blank(context: Context, name: str) -> bool:
    """Return whether a file is empty or all zeros, as when its data never reached the disk."""
    path = links.regular_file(context.workspace.path, name)
    if not path:
        return False
    with path.open("rb") as file:
        while page := file.read(_PAGE_BYTES):
            if any(page):
                return False
    return True


def _is_linked(context: Context) -> bool:
    """Return whether it is a linked worktree. In a sandbox, only `.git` can be forged."""
    workspace = context.workspace
    entry = conversion.entry_of(workspace.source.common_dir, workspace.path)
    return conversion.is_linked(workspace.path) and (entry.exists() or not context.sandbox.is_on)


def _convert(context: Context) -> None:
    workspace = context.workspace
    git = replace(workspace.git, sandbox=None)  # no step in a linked worktree has had one
    entry = conversion.entry_of(workspace.source.common_dir, workspace.path)
    commit = conversion.checked_out_commit(git, entry) or context.run.progress.head
    workspace.save_ref("converted", commit)  # a commit by hand may be on no branch
    conversion.embed_submodules(git)
    workspace.rebuild(commit, context.branch.name)
