"""Finds the commits that loopd signs as it imports them, since no key is in a sandbox."""

from loopd.runner.base.context import Context
from loopd.workspace.new_commits import NewCommits


def unsigned(context: Context, commits: NewCommits, head: str) -> set[str]:
    """Return the new commits up to `head` that lack a signature, if the user signs theirs.

    A commit that their repository or a remote has already stays as it is.
    """
    workspace, git = context.workspace, commits.git
    if not (context.sandbox.is_on and commits.parents and _user_signs(context)):
        return set()
    listing = ("rev-list", "--ignore-missing", head, "--not", *commits.known, "--remotes")
    new = set(git(*listing, "--branches", "--tags", *context.run.remote_tips.values()).split())
    found = {id for id, text in commits.read(new) if b"\ngpgsig" not in text.partition(b"\n\n")[0]}
    return found and found.intersection(workspace.git(*listing).split())


def _user_signs(context: Context) -> bool:
    return context.git.ask("config", "--type=bool", "commit.gpgSign") == "true"
