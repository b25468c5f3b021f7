"""Keeps a checkout's git settings as setup has left them, so that a coder cannot change them."""

import filecmp
import os
import re
from collections.abc import Iterable
from pathlib import Path

from loopd.workspace import files, links
from loopd.workspace.checkout import git_config
from loopd.workspace.checkout.git_dir import GitDir
from loopd.workspace.checkout.source import parse_setting

# A task may need these: they come from `git submodule add` and `git lfs install`.
_CODER_MAY_ADD = re.compile(r"submodule\..*\.(url|active)")
_LFS_FILTER = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
]


class SavedSettings:
    """A folder with the config, the hooks that are not the user's, and loopd's own attributes."""

    def __init__(self, git_dir: GitDir, folder: Path) -> None:
        self._git_dir, self._folder = git_dir, folder
        self._config, self._attributes = folder / "config", folder / "attributes"

    @property
    def saved_ns(self) -> int:
        """The time at which setup last ended."""
        return self._config.stat().st_mtime_ns if self._config.exists() else 0

    def save(self) -> None:
        git_dir = self._git_dir
        saved_hooks = files.empty_folder(self._folder / "hooks")
        hooks = git_dir.path / "hooks"
        may_be_read = not git_dir.source.sandbox or links.folder(git_dir.path.parent, hooks)
        for hook in hooks.glob("*") if may_be_read else ():
            if not _is_same(hook, git_dir.source.common_dir / "hooks" / hook.name):
                files.copy(hook, saved_hooks / hook.name)
        files.sync(saved_hooks, *(hook for hook in saved_hooks.iterdir() if not hook.is_symlink()))
        files.replace(self._config, (git_dir.path / "config").read_bytes(), like=self._config)

    def restore(self) -> None:
        git_dir = self._git_dir
        if not self._config.exists():
            self.save()
        git_dir.inherit_settings()
        git_dir.inherit_attributes(files.read_left_by_agent(self._attributes, 1 << 24) or b"")
        git_dir.inherit_hooks()
        for hook in self._folder.glob("hooks/*"):
            files.copy(hook, git_dir.path / "hooks" / hook.name)
        config, saved = git_dir.path / "config", self._config.read_bytes()
        if files.read_left_by_agent(config, len(saved) + 1) != saved:
            files.update(config, saved + self._additions_to_keep(config))

    def store_as_they_are(self, paths: Iterable[str]) -> None:
        """Turn off git's conversions for these files, such as that of line endings."""
        lines = (
            f"{_pattern(path)} -text -ident -filter !working-tree-encoding\n" for path in paths
        )
        files.update(self._attributes, os.fsencode("".join(lines)))
        self.restore()

    def _additions_to_keep(self, config: Path) -> bytes:
        git = self._git_dir.source.git
        now, saved = (
            set(
                map(
                    parse_setting,
                    git.attempt("config", "-z", "--list", f"--file={path}").out.split("\0"),
                )
            )
            for path in (config, self._config)
        )
        added = sorted(now - saved, key=str)
        return git_config.render(
            setting
            for setting in added
            if setting in _LFS_FILTER or _CODER_MAY_ADD.fullmatch(setting[0])
        )


def _is_same(copy: Path, original: Path) -> bool:
    if copy.is_symlink() and original.exists():
        return os.path.realpath(copy) == os.path.realpath(original)
    if copy.is_dir() or not (copy.exists() and original.exists()):
        return os.path.lexists(original)
    return filecmp.cmp(copy, original)


def _pattern(path: str) -> str:
    """Return the pattern for exactly this path, quoted as in `.gitattributes`."""
    escaped = re.sub(r"([\\*?\[])", r"\\\1", path)
    quoted = escaped.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"/{quoted}"'
