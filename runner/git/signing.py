"""Finds the commits that loopd signs as it imports them, since no key is in a sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopd.runner.base.context import Context
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.new_commits import NewCommits


def unsigned(context: Context, commits: NewCommits, head: str, *, by_coder: bool) -> set[str]:
    """Return the new commits up to `head` that lack a signature, if the user signs theirs.

    A commit that their repository or a remote has already stays as it is, and so does one that
    they have made in the workspace.
    """
    workspace, git = context.workspace, commits.git
    if not (context.sandbox.is_on and commits.parents and _user_signs(context)):
        return set()
    listing = ("rev-list", "--ignore-missing", head, "--not", *commits.known, "--remotes")
    known = ("--branches", "--tags", *context.run.remote_tips.values())
    only_loopds = () if by_coder else (f"--grep=^Loopd-Run: {context.run.id}$",)
    new = set(git(*listing, *known, *only_loopds).split())
    found = {id for id, text in commits.read(new) if b"\ngpgsig" not in text.partition(b"\n\n")[0]}
    return found and found.intersection(workspace.git(*listing).split())


@contextmanager
def naming_failures() -> Iterator[None]:
    try:
        yield
    except GitStopped:
        raise
    except GitError as error:
        raise GitError(
            f"the new commits cannot be signed: {error}\nUnlock the key, then resume. "
            "The work is kept."
        ) from None


def _user_signs(context: Context) -> bool:
    return context.git.ask("config", "--type=bool", "commit.gpgSign") == "true"
