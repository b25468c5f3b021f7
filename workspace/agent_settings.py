"""Gives agents the base's version of the files that instruct or configure them.

Only what an agent sees is replaced. The commits, and so the diff and the gate, keep their own.
"""

import json
import tempfile
from pathlib import Path

from loopd.workspace import files, links
from loopd.workspace.git import Git
from loopd.workspace.workspace import Workspace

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
    entries = [f"0 {'0' * len(commit)}\t{path}" for path in paths]
    for entry in git.paths("ls-tree", "-r", base):
        path = entry.partition("\t")[2]
        if path in paths and others.isdisjoint(map(str, Path(path).parents)):
            entries.append(entry)
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        scratch = git.with_env(GIT_INDEX_FILE=f"{folder}/index")
        scratch("read-tree", commit)
        scratch("update-index", "-z", "--index-info", stdin=_listed(entries))
        tree = scratch("write-tree")
    return git("commit-tree", "--no-gpg-sign", "-p", commit, tree, stdin="The base's settings")


class SettingsSwap:
    """Replaces the settings in a workspace while a coder works, in a way that git ignores."""

    def __init__(self, workspace: Workspace, run_folder: Path) -> None:
        self._workspace = workspace
        self._record = run_folder / "swapped-settings.json"
        self._aside = run_folder / "agent-settings"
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
        paths = sorted(filter(is_one, {*differing, *overlooked}))
        if not paths:
            return
        files.sync(files.write(self._record, json.dumps(paths)))
        files.write(self._exclude, "".join(f"/{_escaped(path)}\n" for path in paths))
        tracked = _listed([path for path in paths if tags.get(path, "M") not in "Mm"])
        git("update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked)
        workspace.set_aside(paths, self._aside)
        with workspace.scratch_index() as scratch:
            scratch("read-tree", base)
            wanted = [
                path
                for path in set(scratch.paths("ls-files")).intersection(paths)
                if all(str(each) in paths or str(each) not in tags for each in Path(path).parents)
            ]
            scratch("checkout-index", "--force", "-z", "--stdin", stdin=_listed(wanted))

    def undo(self) -> bool:
        """Put the branch's own files back, and return whether they were replaced."""
        if not self._record.exists():
            return False
        workspace, git = self._workspace, self._workspace.git
        paths = json.loads(self._record.read_bytes())
        tracked = set(git.paths("ls-files")).intersection(paths)
        # Where the base has a folder, the branch may have a link that leads to other files.
        direct = (path for path in paths if not _is_behind_a_link(workspace.path, path))
        workspace.set_aside(direct, self._aside)
        git("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=_listed(tracked))
        git("checkout-index", "--force", "--index", "-z", "--stdin", stdin=_listed(tracked))
        files.remove(self._exclude)
        files.sync_filesystem(workspace.path)
        self._record.unlink()
        files.sync(self._record.parent)
        return True


def _is_behind_a_link(root: Path, path: str) -> bool:
    is_inside = links.inside(root, path) is not None
    return not is_inside or any((root / each).is_symlink() for each in Path(path).parents[:-1])


def _listed(paths: list[str] | set[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def _escaped(path: str) -> str:
    return "".join(f"\\{c}" if c in "\\*?[ " else c for c in path).replace("\n", "?")
