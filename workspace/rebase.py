"""Merges and rewrites commits in git's object store alone, so a crash leaves nothing half done."""

from dataclasses import dataclass

from loopd.workspace.git import Git, GitError

TOO_OLD = "this needs git 2.38 or later, for `git merge-tree --write-tree`. Upgrade git"
# For commits that only carry a tree into a merge, in a repository that may have no identity.
_NOBODY = {
    f"GIT_{who}_{what}": "loopd" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


@dataclass(frozen=True)
class Merge:
    tree: str
    """With conflict marks in it, if there are conflicts."""
    conflicts: list[str]
    messages: str


def can_merge(git: Git) -> bool:
    return "--write-tree" in git.attempt("merge-tree", "-h").out + git.attempt("merge-tree").err


def merge(git: Git, ours: str, theirs: str, base: str | None = None) -> Merge:
    """With `base`, only what has changed from there to `theirs` is brought in."""
    if base:
        bare = git.with_env(**_NOBODY)
        root = bare("commit-tree", "--no-gpg-sign", f"{base}^{{tree}}")
        ours, theirs = (
            bare("commit-tree", "--no-gpg-sign", "-p", root, f"{side}^{{tree}}")
            for side in (ours, theirs)
        )
    done = git.attempt("merge-tree", "--write-tree", "--name-only", "-z", ours, theirs)
    if done.code not in (0, 1) or not done.out:
        raise GitError(TOO_OLD if done.code == 129 else f"`git merge-tree` failed: {done.err}")
    listed, _, messages = done.out.partition("\0\0")
    tree, *paths = filter(None, listed.split("\0"))
    said = [part.strip() for part in messages.split("\0") if part.startswith("CONFLICT")]
    said = [line for line in said if ": " in line]
    return Merge(tree, paths or ["(see git's words)"] * done.code, "\n".join(said))


def replay(git: Git, base: str, head: str, onto: str) -> tuple[str, Merge | None]:
    """The new head, and the merge of all that is left from the first commit that does not fit."""
    whole = merge(git, onto, head, _foreign(git, base, head, onto))
    if not whole.conflicts and whole.tree == git.tree_of(onto):  # as after a squash merge
        return onto, None
    tip, own = onto, (head, f"^{base}", f"^{onto}")
    # A merge may hold a resolution or a fix that no other commit has, but the whole change does.
    last_merge = git("rev-list", "--merges", "-1", *own)
    for commit in git("rev-list", "--reverse", "--topo-order", "--no-merges", *own).split():
        merged = merge(git, tip, commit, f"{commit}^")
        if merged.conflicts:
            rest = whole if last_merge else merge(git, tip, head, f"{commit}^")
            return _with_rest(git, tip, rest, commit)
        if merged.tree != git.tree_of(tip):
            tip = _copy(git, commit, merged.tree, tip)
    return _with_rest(git, tip, whole, last_merge) if last_merge else (tip, None)


def commit(git: Git, tree: str, parent: str, message: str) -> str:
    """It is signed if the user's commits are. As in a rebase, no hook runs."""
    signs = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    return git("commit-tree", *["-S"] * signs, "-p", parent, tree, stdin=message)


def _foreign(git: Git, base: str, head: str, onto: str) -> str:
    """What the branch holds that is not its own: its base, and what it has taken in of `onto`."""
    shared = git.ask("merge-base", head, onto)
    if not shared or git.is_ancestor(shared, base):
        return base
    both = merge(git, base, shared)
    return shared if both.conflicts else both.tree


def _with_rest(git: Git, tip: str, rest: Merge, first: str) -> tuple[str, Merge | None]:
    """A later commit may have undone what is in conflict."""
    if rest.conflicts:
        return tip, rest
    return (tip if rest.tree == git.tree_of(tip) else _copy(git, first, rest.tree, tip)), None


def _copy(git: Git, original: str, tree: str, parent: str) -> str:
    shown = git("log", "-1", "--date=raw", "--format=%an%x00%ae%x00%ad%x00%B", original)
    name, email, date, message = shown.split("\0", 3)
    author = git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
    return commit(author, tree, parent, message)
