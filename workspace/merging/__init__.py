"""Merges and rewrites commits in git's object store alone, so a crash leaves nothing half done."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from loopd.workspace.git import Git, GitError, file_in_memory
from loopd.workspace.merging.union import unite

TOO_OLD = "this needs git 2.38 or later, for `git merge-tree --write-tree`. Upgrade git"
# For commits that only carry a tree into a merge, in a repository that may have no identity.
_PLACEHOLDER_IDENTITY = {
    f"GIT_{who}_{what}": "loopd" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


UnionPaths = Callable[[list[str]], list[str]]
"""Returns those of the paths in which two additions at one place are both kept."""


class TreeEntry(NamedTuple):
    mode: str
    id: str


@dataclass(frozen=True)
class Merge:
    tree: str
    """The merged tree. Its files have conflict markers if there are conflicts."""
    conflicts: list[str]
    messages: str
    united: list[str] = field(default_factory=list)
    """The paths in which loopd itself has put the additions of both sides in their places."""


class _Message(NamedTuple):
    paths: list[str]
    kind: str
    text: str


def can_merge(git: Git) -> bool:
    return "--write-tree" in git.attempt("merge-tree", "-h").out + git.attempt("merge-tree").err


def merge(
    git: Git, ours: str, theirs: str, base: str | None = None, *, union: UnionPaths | None = None
) -> Merge:
    """Merge two commits. With `base`, only the changes from there to `theirs` are brought in."""
    if base:
        anonymous = git.with_env(**_PLACEHOLDER_IDENTITY)
        root = anonymous("commit-tree", "--no-gpg-sign", f"{base}^{{tree}}")
        ours, theirs = (
            anonymous("commit-tree", "--no-gpg-sign", "-p", root, f"{side}^{{tree}}")
            for side in (ours, theirs)
        )
    result = git.attempt("merge-tree", "--write-tree", "-z", ours, theirs)
    if result.code not in (0, 1) or not result.out:
        raise GitError(TOO_OLD if result.code == 129 else f"`git merge-tree` failed: {result.err}")
    fields = iter(result.out.split("\0"))
    tree = next(fields)
    stages: dict[str, dict[int, TreeEntry]] = {}
    for listed in takewhile(bool, fields):
        info, _, path = listed.partition("\t")
        mode, blob, stage = info.split()
        stages.setdefault(path, {})[int(stage)] = TreeEntry(mode, blob)
    messages = [message for message in _messages(fields) if message.kind.startswith("CONFLICT")]
    united = {}
    for path in union(list(stages)) if union and stages else []:
        kinds = {message.kind for message in messages if path in message.paths}
        entry = _unite_file(git, stages[path]) if kinds == {"CONFLICT (contents)"} else None
        if entry:
            united[path] = entry
    if union:
        united |= _tidied_files(git, (ours, theirs), tree, union, set(stages))
    conflicts = [path for path in stages if path not in united]
    texts = [message.text for message in messages if united.keys().isdisjoint(message.paths)]
    if result.code == 1 and not conflicts and (texts or not united):
        conflicts = ["(see git's message)"]
    if united:
        tree = with_entries(git, tree, united)
    return Merge(tree, conflicts, "\n".join(texts), list(united))


def _messages(fields: Iterator[str]) -> Iterator[_Message]:
    """Parse the last section of the output of `git merge-tree -z`."""
    for count in takewhile(str.isdigit, fields):  # advice in plain text may follow
        *paths, kind, text = islice(fields, int(count) + 2)
        yield _Message(paths, kind, text.strip())


def _tidied_files(
    git: Git, sides: tuple[str, str], tree: str, union: UnionPaths, conflicts: set[str]
) -> dict[str, TreeEntry]:
    """Return the files that git has merged cleanly, but with a misplaced entry or heading."""
    ours, theirs = (set(git.changed_paths(side, tree)) for side in sides)
    paths = union(sorted((ours & theirs) - conflicts))
    base = git.ask("merge-base", *sides) if paths else None
    if not base:
        return {}
    merged, *versions = (entries(git, commit, paths) for commit in (tree, base, *sides))
    tidied = {}
    for path in paths:
        stages = {number: found[path] for number, found in enumerate(versions, 1) if path in found}
        entry = _unite_file(git, stages) if len(stages) == len(versions) else None
        if entry and path in merged and entry != merged[path]:
            tidied[path] = entry
    return tidied


def _unite_file(git: Git, stages: Mapping[int, TreeEntry]) -> TreeEntry | None:
    """Store the file with the additions of both sides, if those are its only conflict."""
    base, ours, theirs = (stages.get(number) for number in (1, 2, 3))
    if not ours or not theirs or any(not one.mode.startswith("100") for one in stages.values()):
        return None
    if not base and ours.mode != theirs.mode:
        return None
    text = unite(git, _read(git, base) if base else b"", _read(git, ours), _read(git, theirs))
    if text is None:
        return None
    mode = theirs.mode if base and base.mode == ours.mode else ours.mode
    return TreeEntry(mode, git("hash-object", "-w", "--stdin", stdin=os.fsdecode(text)))


def _read(git: Git, entry: TreeEntry) -> bytes:
    with file_in_memory() as file:
        git("cat-file", "blob", entry.id, into=file)
        file.seek(0)
        return file.read()


@contextmanager
def scratch_objects(git: Git) -> Iterator[Git]:
    """Yield git with a temporary store for new objects, so that the repository gets none."""
    objects = git("rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory(prefix="loopd-") as scratch:
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_text(f"{objects}\n", errors="surrogateescape")
        yield git.with_env(GIT_OBJECT_DIRECTORY=scratch)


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


def entries(git: Git, commit: str, paths: Sequence[str] = ()) -> dict[str, TreeEntry]:
    """Return each file of the commit, or only these, by its path."""
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    found = literal.paths("ls-tree", "-r", "--full-tree", commit, "--", *paths)
    listed = (entry.partition("\t") for entry in found)
    return {path: TreeEntry(fields.split()[0], fields.split()[2]) for fields, _, path in listed}


def with_entries(git: Git, tree: str, changes: Mapping[str, TreeEntry | None]) -> str:
    """Return the tree with these files replaced. None removes a file."""
    removed = ("0", "0" * len(tree))
    lines = "".join(f"{' '.join(entry or removed)}\t{path}\0" for path, entry in changes.items())
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        scratch = git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        scratch = scratch.with_settings("core.splitIndex=false", "index.sparse=false")
        scratch("read-tree", tree)
        scratch("update-index", "-z", "--index-info", stdin=lines)
        return scratch("write-tree")
