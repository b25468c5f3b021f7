"""Gives agents the base's version of the files that instruct or configure them.

Only what an agent sees is replaced. The commits, and so the diff and the gate, keep their own.
"""

import json
import tempfile
from collections.abc import Iterable, Set
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.git import Git
from loopd.workspace.workspace import Workspace, ignore_pattern

_NAMES = frozenset(
    """
    .agent .agents .claude .codex .cursor .gemini .opencode .qwen .windsurf
    .aider.conf.yml .cursorrules .geminiignore .mcp.json opencode.json opencode.jsonc
    agent.md agents.md agents.override.md claude.md claude.local.md copilot-instructions.md
    gemini.md qwen.md
    """.split()
)


def is_one(path: str) -> bool:
    """Return whether an engine reads this path, or a folder on its way, by itself."""
    return not _NAMES.isdisjoint(path.lower().split("/"))


def changed(git: Git, base: str, commit: str) -> list[str]:
    return list(filter(is_one, git.changed_paths(base, commit)))


def commit_with_those_of(git: Git, base: str, commit: str) -> str:
    """Return a commit with the base's settings, and with all other files as in `commit`."""
    paths = set(changed(git, base, commit))
    if not paths:
        return commit
    others = set(git.paths("ls-tree", "-r", "--name-only", commit)) - paths
    wanted = _unobstructed(paths, others)
    entries = [each for each in git.paths("ls-tree", "-r", base) if _path_of(each) in wanted]
    return _commit_with(git, commit, paths, entries)


def commit_without(git: Git, paths: Iterable[str], commit: str) -> str:
    return _commit_with(git, commit, paths, [])


def _commit_with(git: Git, commit: str, paths: Iterable[str], entries: Iterable[str]) -> str:
    """Return a child of the commit that has the entries in place of these paths."""
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        scratch = git.with_env(GIT_INDEX_FILE=f"{folder}/index", GIT_WORK_TREE=str(git.cwd))
        scratch("read-tree", commit)
        _replace_entries(scratch, paths, entries)
        tree = scratch("write-tree")
    return git("commit-tree", "--no-gpg-sign", "-p", commit, tree, stdin="The base's settings")


class SettingsSwap:
    """Replaces the settings in a workspace while a coder works, in a way that git ignores."""

    def __init__(self, workspace: Workspace, record: Path, aside: Path) -> None:
        """`record` says what is replaced, also after a crash. Files are moved into `aside`."""
        self._workspace, self._record, self._aside = workspace, record, aside
        self._exclude = workspace.git_dir.path / "info/exclude"

    def apply(self, base: str) -> None:
        self.undo()
        workspace, git = self._workspace, self._workspace.git
        # Setup and the gate may have written such files, or changed some and had git overlook it.
        ignored = git.paths("ls-files", "--others", "--ignored", "--exclude-standard")
        workspace.set_aside(filter(is_one, ignored), self._aside)
        tags = {entry[2:]: entry[0] for entry in git.paths("ls-files", "-v")}
        differing = git.paths("diff-index", "--cached", "--name-only", "--no-renames", base)
        overlooked = (path for path, tag in tags.items() if tag != "H")
        paths = set(filter(is_one, {*differing, *overlooked}))
        if not paths:
            return
        entries = [each for each in git.paths("ls-files", "--stage") if _path_of(each) in paths]
        files.update(self._record, json.dumps([sorted(paths), entries]).encode())
        files.sync(self._record)
        files.write(self._exclude, "".join(f"{ignore_pattern(path)}\n" for path in paths))
        tracked = _listed(path for path in paths if tags.get(path, "M") not in "Mm")
        git("update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked)
        self._set_aside(paths)
        with workspace.scratch_index() as scratch:
            scratch("read-tree", base)
            wanted = _unobstructed(
                paths.intersection(scratch.paths("ls-files")), tags.keys() - paths
            )
            scratch("checkout-index", "--force", "-z", "--stdin", stdin=_listed(wanted))

    def undo(self) -> bool:
        """Put the branch's own files back, and return whether they were replaced.

        The index gets them back too, in case the coder has staged or committed the base's.
        """
        if not self._record.exists():
            return False
        git = self._workspace.git
        paths, entries = json.loads(self._record.read_bytes())
        self._set_aside(paths)
        _replace_entries(git, paths, entries)
        merged = _listed(_path_of(each) for each in entries if each.split()[2] == "0")
        git("checkout-index", "--force", "--index", "-z", "--stdin", stdin=merged)
        files.remove(self._exclude)
        files.sync_filesystem(self._workspace.path)
        self._record.unlink()
        files.sync(self._record.parent)
        return True

    def _set_aside(self, paths: Iterable[str]) -> None:
        """Where one side has a folder, the other may have a link that leads to other files."""
        root = self._workspace.path
        for path in sorted(paths):
            if not any((root / folder).is_symlink() for folder in Path(path).parents[:-1]):
                self._workspace.set_aside([path], self._aside)


def _replace_entries(git: Git, paths: Iterable[str], entries: Iterable[str]) -> None:
    """Take these paths out of git's index, and then put the entries in."""
    git("update-index", "--force-remove", "-z", "--stdin", stdin=_listed(paths))
    git("update-index", "-z", "--index-info", stdin=_listed(entries))


def _unobstructed(paths: Iterable[str], others: Set[str]) -> set[str]:
    """Return the paths for which none of the other files stands in the place of a folder."""
    return {path for path in paths if others.isdisjoint(map(str, Path(path).parents))}


def _path_of(entry: str) -> str:
    return entry.partition("\t")[2]


def _listed(paths: Iterable[str]) -> str:
    return "".join(f"{path}\0" for path in paths)
