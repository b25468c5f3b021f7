"""Lists a commit's submodules, and finds the user's copy of each."""

from dataclasses import dataclass, replace
from pathlib import Path

from loopd.workspace.checkout import borrowed
from loopd.workspace.checkout.source import Source, parse_setting
from loopd.workspace.git import Git

_GITLINK = "160000"


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    commit: str
    url: str | None


def of(git: Git, folder: Path, commit: str) -> list[Submodule]:
    """Return the submodules of a commit whose files are in `folder`."""
    if not (folder / ".gitmodules").is_file():
        return []
    listed = git.ask("config", "-z", f"--blob={commit}:.gitmodules", "--list")
    settings = dict(map(parse_setting, (listed or "").split("\0")))
    names = {
        path.rstrip("/"): key.removeprefix("submodule.").removesuffix(".path")
        for key, path in settings.items()
        if path and key.endswith(".path") and _stays_inside(path) and _stays_inside(key)
    }
    if not names:
        return []
    found = []
    for entry in git.with_env(GIT_LITERAL_PATHSPECS="1").paths(
        "ls-tree", "--full-tree", commit, "--", *names
    ):
        fields, _, path = entry.partition("\t")
        mode, _type, id = fields.split()
        if mode == _GITLINK and path in names:
            found.append(
                Submodule(names[path], path, id, settings.get(f"submodule.{names[path]}.url"))
            )
    return found


def users_copy(source: Source, submodule: Submodule) -> Source | None:
    """Return the user's repository of a submodule, even if it is not checked out at present."""
    root = source.root / submodule.path
    if (root / ".git").exists():
        git = replace(source.git, cwd=root)
    else:
        git = replace(source.git, cwd=source.common_dir / "modules" / submodule.name)
    # Without the ceiling, git would take a broken copy for a folder of the outer repository.
    git = git.with_env(GIT_CEILING_DIRECTORIES=str(git.cwd.parent))
    if not git.ask("rev-parse", "--git-dir"):
        return None
    copy = Source(git, root, source.sandbox, source.withheld)
    # A coder's .gitmodules could name any repository that lies in the user's checkout.
    return copy if not source.sandbox or borrowed.is_lent(source, copy.common_dir) else None


def _stays_inside(path: str) -> bool:
    return ".." not in path.split("/") and not path.startswith("/")
