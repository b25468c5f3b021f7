"""Reads and rewrites the commits that are about to leave a checkout.

`git` is that of the user's repository with the checkout's objects, so no setting or attribute that
a coder has made can hide anything.
"""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from loopd.workspace.git import Git
from loopd.workspace.merging import copy_commit, entries, with_entries

_NO_BLOB = ("000000", "160000")
_LINK = "120000"


@dataclass(frozen=True)
class Version:
    """A file as one commit has added or changed it."""

    commit: str
    path: str
    blob: str
    is_link: bool
    size: int = 0


class NewCommits:
    def __init__(self, git: Git, tip: str, known: Sequence[str]) -> None:
        """List the commits that `tip` has, and none of `known` does."""
        self.git, self.tip, self.known = git, tip, known
        self.range = [tip, *(f"^{commit}" for commit in known)]
        listed = (
            ""
            if tip in known
            else git("rev-list", "--reverse", "--topo-order", "--parents", *self.range)
        )
        self.parents = {ids[0]: ids[1:] for ids in map(str.split, listed.splitlines())}
        """The parents of each commit, oldest first."""

    def versions(self) -> list[Version]:
        """Return the files that the commits bring. A merge brings what none of its parents has."""
        if not self.parents:
            return []
        options = ("--stdin", "-z", "-r", "-c", "--raw", "--root", "--no-renames")
        words = iter(self.git("diff-tree", *options, stdin=_lines(self.parents)).split("\0"))
        commit, found = "", []
        for word in words:
            if not word.startswith(":"):
                commit = word
                continue
            # One colon for each parent. Their modes and the new one follow, and then the ids.
            fields, path = word.lstrip(":").split(), next(words)
            mode = fields[word.count(":")]
            if mode not in _NO_BLOB:
                found.append(Version(commit, path, blob=fields[-2], is_link=mode == _LINK))
        blobs = _lines([version.blob for version in found])
        sizes = self.git("cat-file", "--batch-check=%(objectsize)", stdin=blobs) if found else ""
        return [replace(v, size=int(size)) for v, size in zip(found, sizes.split(), strict=True)]

    def read(self, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each object with its content. Only one is in memory at a time."""
        if not ids:
            return
        with tempfile.TemporaryFile() as file:
            self.git("cat-file", "--batch=%(objectsize)", stdin=_lines(ids), into=file)
            file.seek(0)
            for id in ids:
                yield id, file.read(int(file.readline()) + 1)[:-1]

    def rewrite(
        self,
        git: Git,
        unwanted: Collection[Version],
        messages: Mapping[str, str],
        unsigned: Collection[str] = (),
    ) -> dict[str, str]:
        """Make the commits again without these versions, and return each one's replacement.

        Such a file stays as it was in the commit before. A commit that is left empty is dropped.
        Those in `unsigned` are made again in any case.
        """
        replacements: dict[str, str] = {}
        for commit, old_parents in self.parents.items():
            parents = [replacements.get(parent, parent) for parent in old_parents]
            old_tree = git.tree_of(commit)
            tree = _tree_without(git, commit, parents[:1], unwanted)
            is_due = commit in messages or commit in unsigned
            if (tree, parents) == (old_tree, old_parents) and not is_due:
                continue
            was_empty = [git.tree_of(parent) for parent in old_parents] == [old_tree]
            if [git.tree_of(parent) for parent in parents] == [tree] and not was_empty:
                replacements[commit] = parents[0]
            else:
                replacements[commit] = copy_commit(git, commit, tree, parents, messages.get(commit))
        return replacements


def among(git: Git, commit: str, versions: Iterable[Version]) -> list[Version]:
    """Return those of the versions that the commit has."""
    present = {(path, entry.id) for path, entry in entries(git, commit).items()}
    return [version for version in versions if (version.path, version.blob) in present]


def _tree_without(git: Git, commit: str, parent: list[str], unwanted: Collection[Version]) -> str:
    paths = {version.path for version in among(git, commit, unwanted)}
    if not paths:
        return git.tree_of(commit)
    earlier = entries(git, parent[0]) if parent else {}
    return with_entries(git, commit, {path: earlier.get(path) for path in paths})


def _lines(ids: Collection[str]) -> str:
    return "".join(f"{id}\n" for id in ids)
