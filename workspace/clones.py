"""Maintains loopd's own clone of a git URL.

The clone has the default branch checked out, for the config and scripts. Its only local branches
are those of runs, so none can be out of date.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.git import Git, GitError
from loopd.workspace.remotes import NETWORK_TIMEOUT_SECONDS, USUAL_BRANCHES, refs, run_redacted

REMOTE = "origin"
_FETCH = ("fetch", "--quiet", "--no-write-fetch-head", "--no-recurse-submodules")
_OWN_LOCKS = ("index.lock", "HEAD.lock", "refs/remotes/**/*.lock", "refs/tags/**/*.lock")


def refresh(git: Git, url: str, run_ids: Iterable[str]) -> None:
    """Clone or fetch the URL, including the commits that these runs have saved on the remote.

    Only one process at a time may call this.
    """
    if not (git.cwd / ".git").is_dir():
        _clone(git, url)
    for pattern in _OWN_LOCKS:  # left by a crash
        for lock in (git.cwd / ".git").glob(pattern):
            lock.unlink(missing_ok=True)
    saved = [f"+refs/loopd/{id}/saved/*:refs/loopd/{id}/saved/*" for id in run_ids]
    run_redacted(git, *_FETCH, "--prune", REMOTE, f"+refs/heads/*:refs/remotes/{REMOTE}/*", *saved)
    _check_out(git, url)


def save(git: Git, run_id: str, epoch: int, commit: str) -> None:
    """Push a run's commit to the remote.

    The ref has the owner's epoch in its name, so an owner that was presumed dead cannot overwrite
    its successor's work.
    """
    ref = f"refs/loopd/{run_id}/saved/{epoch}"
    last = git.commit_of(ref)
    if last and not git.is_ancestor(last, commit):
        ref += f"-{commit[:12]}"
    _push(replace(git, timeout=5 * NETWORK_TIMEOUT_SECONDS), f"{commit}:{ref}")
    git("update-ref", ref, commit)


class Fence:
    """A ref on the remote that stops a run's former host from pushing its branch.

    Each new host advances the ref, and so does each push of the branch. A host reads it, confirms
    that it still owns the run, and then pushes a child of what it has read, together with the
    branch. If the run has moved in between, git refuses both.
    """

    def __init__(self, git: Git, run_id: str) -> None:
        self._git, self._ref = git, f"refs/loopd/{run_id}/fence"
        self._last_seen = refs(git, REMOTE, self._ref).get(self._ref)
        if self._last_seen and not git.commit_of(self._last_seen):
            network_git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
            run_redacted(
                network_git, *_FETCH, "--no-tags", "--refmap=", REMOTE, f"+{self._ref}:{self._ref}"
            )

    def push(self, note: str, *refspecs: str) -> None:
        git, parents = self._git, ("-p", self._last_seen) if self._last_seen else ()
        marker = git("commit-tree", "--no-gpg-sign", *parents, git("mktree"), stdin=note)
        _push(git, f"{marker}:{self._ref}", *refspecs)


def _push(git: Git, *refspecs: str) -> None:
    options = ["--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
    options += ["--atomic"] if len(refspecs) > 1 else []
    run_redacted(git, "push", "--quiet", *options, REMOTE, *refspecs)


def _clone(git: Git, url: str) -> None:
    """Clone into a temporary folder and rename it, so that a crash leaves no partial clone."""
    draft = replace(git, cwd=files.empty_folder(Path(f"{git.cwd}.new")))
    try:
        run_redacted(draft, "clone", "--quiet", "--no-checkout", "--origin", REMOTE, "--", url, ".")
        _check_out(draft, url)
        for branch in draft("for-each-ref", "--format=%(refname)", "refs/heads").splitlines():
            draft("update-ref", "-d", branch)
        files.remove(git.cwd)
        draft.cwd.rename(git.cwd)
    finally:
        files.remove(draft.cwd)


def _check_out(git: Git, url: str) -> None:
    network_git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
    for name in ("--auto", *USUAL_BRANCHES):
        result = network_git.attempt("remote", "set-head", REMOTE, name)
        if result.code == 0:
            break
    else:
        raise GitError(f"{url} has no default branch. Push one there")
    git("checkout", "--quiet", "--force", "--detach", f"refs/remotes/{REMOTE}/HEAD")
