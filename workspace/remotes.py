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
    refs = {f"refs/heads/{branch}": branch for branch in branches}
    listed = run_redacted(
        replace(git, timeout=NETWORK_TIMEOUT_SECONDS), "ls-remote", "--", remote, *refs
    )
    pairs = (line.split("\t") for line in listed.splitlines())
    return {refs[ref]: commit for commit, ref in pairs if ref in refs}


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
    git = replace(git, timeout=NETWORK_TIMEOUT_SECONDS)
    wanted = f"refs/heads/{branch}" if branch else "HEAD"
    listed = run_redacted(git, "ls-remote", "--symref", "--", remote, wanted).splitlines()
    matches = [line.partition("\t")[0] for line in listed if line.endswith(f"\t{wanted}")]
    if not matches:
        return None
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
    run_redacted(git, "fetch", *options, "--refmap=", "--", remote, f"+{wanted}:{ref}")
    commit = git.commit_of(ref)
    if not commit:
        raise GitError(f"{remote} sent no commit for {wanted}")
    return branch or matches[0].removeprefix("ref: refs/heads/"), commit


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
