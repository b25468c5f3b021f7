"""Merges and rewrites commits in git's object store alone, so a crash leaves nothing half done."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopd.workspace.git import Git, GitError

TOO_OLD = "this needs git 2.38 or later, for `git merge-tree --write-tree`. Upgrade git"
# For commits that only carry a tree into a merge, in a repository that may have no identity.
_PLACEHOLDER_IDENTITY = {
    f"GIT_{who}_{what}": "loopd" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


@dataclass(frozen=True)
class Merge:
    tree: str
    """The merged tree. Its files have conflict markers if there are conflicts."""
    conflicts: list[str]
    messages: str


def can_merge(git: Git) -> bool:
    return "--write-tree" in git.attempt("merge-tree", "-h").out + git.attempt("merge-tree").err


def merge(git: Git, ours: str, theirs: str, base: str | None = None) -> Merge:
    """Merge two commits. With `base`, only the changes from there to `theirs` are brought in."""
    if base:
        anonymous = git.with_env(**_PLACEHOLDER_IDENTITY)
        root = anonymous("commit-tree", "--no-gpg-sign", f"{base}^{{tree}}")
        ours, theirs = (
            anonymous("commit-tree", "--no-gpg-sign", "-p", root, f"{side}^{{tree}}")
            for side in (ours, theirs)
        )
    result = git.attempt("merge-tree", "--write-tree", "--name-only", "-z", ours, theirs)
    if result.code not in (0, 1) or not result.out:
        raise GitError(TOO_OLD if result.code == 129 else f"`git merge-tree` failed: {result.err}")
    listed, _, messages = result.out.partition("\0\0")
    tree, *paths = filter(None, listed.split("\0"))
    conflict_messages = [
        part.strip() for part in messages.split("\0") if part.startswith("CONFLICT")
    ]
    conflict_messages = [line for line in conflict_messages if ": " in line]
    if result.code == 1 and not paths:
        paths = ["(see git's message)"]
    return Merge(tree, paths, "\n".join(conflict_messages))


def replay(git: Git, base: str, head: str, onto: str) -> tuple[str, Merge | None]:
    """Rebase the commits from `base` to `head` onto `onto`, and return the new head.

    If a commit conflicts, also return the merge of everything from that commit on.
    """
    whole = merge(git, onto, head, _upstream_base(git, base, head, onto))
    if not whole.conflicts and whole.tree == git.tree_of(onto):  # as after a squash merge
        return onto, None
    tip, own_commits = onto, (head, f"^{base}", f"^{onto}")
    # A merge commit may contain a resolution or a fix that only the whole change has too.
    last_merge = git("rev-list", "--merges", "-1", *own_commits)
    for commit in git("rev-list", "--reverse", "--topo-order", "--no-merges", *own_commits).split():
        merged = merge(git, tip, commit, f"{commit}^")
        if merged.conflicts:
            rest = whole if last_merge else merge(git, tip, head, f"{commit}^")
            return _apply_rest(git, tip, rest, commit)
        if merged.tree != git.tree_of(tip):
            tip = copy_commit(git, commit, merged.tree, [tip])
    return _apply_rest(git, tip, whole, last_merge) if last_merge else (tip, None)


def commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Create a commit, which is signed if the user's commits are. As in a rebase, no hook runs."""
    signs = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    options = ["-S"] if signs else []
    options += [word for parent in parents for word in ("-p", parent)]
    return git("commit-tree", *options, tree, stdin=message)


def copy_commit(
    git: Git, original: str, tree: str, parents: Sequence[str], message: str | None = None
) -> str:
    """Create a commit with the author of another, and by default with its message too."""
    shown = git("log", "-1", "--date=raw", "--format=%an%x00%ae%x00%ad%x00%B", original)
    name, email, date, old_message = shown.split("\0", 3)
    author = git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
    return commit(author, tree, parents, message or old_message)


def _upstream_base(git: Git, base: str, head: str, onto: str) -> str:
    """Return the part of the branch that is not its own work.

    That is its base, together with whatever it has merged from `onto`.
    """
    shared = git.ask("merge-base", head, onto)
    if not shared or git.is_ancestor(shared, base):
        return base
    both = merge(git, base, shared)
    return shared if both.conflicts else both.tree


def _apply_rest(git: Git, tip: str, rest: Merge, first: str) -> tuple[str, Merge | None]:
    """Commit the remaining changes as one, unless they conflict.

    They may apply cleanly, because a later commit may have undone what was in conflict.
    """
    if rest.conflicts:
        return tip, rest
    if rest.tree == git.tree_of(tip):
        return tip, None
    return copy_commit(git, first, rest.tree, [tip]), None
