"""Queries, fetches from and pushes to a remote. Fetching moves none of the user's refs."""

import re
from dataclasses import replace

from loopd.workspace.git import Git, GitError, GitStopped, without_logins
from loopd.workspace.repository import Repository

# Nobody is there to answer ssh, and a dead network must not block a worker for long.
NETWORK_TIMEOUT_SECONDS = 120
USUAL_BRANCHES = ("main", "master", "trunk")
# The remote's rules, its login or git's own settings have refused. Waiting would change nothing.
_REFUSAL = re.compile(
    r"\[rejected\]|\[remote rejected\].*(declined|protected|prohibited|deny|atomic)"
    r"|Authentication failed|could not read (Username|Password)|returned error: 40[134]"
    r"|Permission denied \(|Permission to .* denied|not allowed|Host key verification failed"
    r"|repository .*not found",
    re.IGNORECASE,
)


class RemoteUnavailable(GitError):
    """The remote or its forge has given no answer, or has failed. The error may be transient."""


def exists(git: Git, remote: str) -> bool:
    return git.ask("config", f"remote.{remote}.url") is not None


def default_branch(repository: Repository, remote: str) -> str | None:
    """Return the default branch as far as it is known offline. None means the checkout's HEAD."""
    git = repository.git
    known = git.ask("symbolic-ref", "-q", f"refs/remotes/{remote}/HEAD")
    if known and git.commit_of(known):
        return known.removeprefix(f"refs/remotes/{remote}/")
    names = filter(None, (git.ask("config", "init.defaultBranch"), *USUAL_BRANCHES))
    return next((name for name in names if git.commit_of(f"refs/heads/{name}")), None)


def tips(git: Git, remote: str, *branches: str) -> dict[str, str]:
    """Return the commit of each of these branches that the remote has."""
    found = refs(git, remote, *(f"refs/heads/{branch}" for branch in branches))
    return {ref.removeprefix("refs/heads/"): commit for ref, commit in found.items()}


def refs(git: Git, remote: str, *names: str) -> dict[str, str]:
    """Return the commit of each of these refs that the remote has."""
    git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
    listed = run_redacted(git, "ls-remote", "--", remote, *names)
    pairs = (line.split("\t") for line in listed.splitlines())
    return {ref: commit for commit, ref in pairs if ref in names}


def head_branch(git: Git, remote: str) -> str | None:
    """Return the remote's default branch, if it has one."""
    git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
    listed = run_redacted(git, "ls-remote", "--symref", "--", remote, "HEAD")
    found = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listed, re.MULTILINE)
    return found[1] if found else None


def push(git: Git, remote: str, commit: str, branch: str, *options: str) -> None:
    """Push exactly that commit to that branch, whatever the config adds, and never by force."""
    fixed_options = ("--no-verify", "--no-follow-tags", "--recurse-submodules=no")
    run_redacted(
        git,
        "push",
        "--quiet",
        *fixed_options,
        *options,
        "--",
        remote,
        f"{commit}:refs/heads/{branch}",
    )


def fetch(git: Git, remote: str, branch: str | None, ref: str) -> tuple[str, str] | None:
    """Fetch a branch into `ref`, and return its name and commit.

    `branch` defaults to the remote's default branch. Return None if the remote does not have it.
    """
    if branch:
        commit = fetch_ref(git, remote, f"refs/heads/{branch}", ref)
        return (branch, commit) if commit else None
    default = head_branch(git, remote)
    return (default, _fetch(git, remote, "HEAD", ref, ref)) if default else None


def fetch_ref(git: Git, remote: str, wanted: str, into: str | None = None) -> str | None:
    """Fetch one of the remote's refs, and return its commit, or None if there is no such ref."""
    commit = refs(git, remote, wanted).get(wanted)
    return _fetch(git, remote, wanted, into, into or commit) if commit else None


def _fetch(git: Git, remote: str, wanted: str, into: str | None, result: str) -> str:
    git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
    run_redacted(git, "fetch", *options, "--refmap=", "--", remote, f"+{wanted}:{into or ''}")
    commit = git.commit_of(result)
    if not commit:
        raise GitError(f"{without_logins(remote)} sent no commit for {wanted}")
    return commit


def run_redacted(git: Git, *args: str) -> str:
    """Run git against a remote, and remove logins from its error.

    Git quotes a URL's user name when a login fails, and that is often a token.
    """
    try:
        return git(*args)
    except GitStopped:
        raise
    except GitError as error:
        kind = GitError if _REFUSAL.search(str(error)) else RemoteUnavailable
        raise kind(without_logins(str(error))) from None
