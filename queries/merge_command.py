"""Writes the command that merges a done integration. It imports little, for `status`."""

import shlex
from pathlib import Path

from loopd.common.urls import is_url
from loopd.statemachine import states
from loopd.storage.rows import RunRow
from loopd.workspace import refs


def of(row: RunRow) -> str | None:
    """Return the command, whichever branch is checked out.

    It only fast-forwards, so that the base branch becomes the very commit that was checked.
    """
    if row.product != "integration" or row.status != states.DONE or row.pr_state == "merged":
        return None
    target = row.base_branch.removeprefix("origin/")
    if is_url(row.repo):  # for any clone of it
        fetch = ["fetch", row.repo, row.branch]
        return _chain(["git"], fetch, ["switch", target], ["merge", "--ff-only", "FETCH_HEAD"])
    git, merge = ["git", "-C", row.repo], ["merge", "--ff-only", row.branch]
    if row.elsewhere:
        return f"{_chain(git, ['switch', target], merge)}  # on {row.host}"
    repo = Path(row.repo)
    if (repo / "HEAD").is_file() and not (repo / ".git").exists():  # a bare repository
        return _chain(git, ["fetch", ".", f"{row.branch}:{target}"])
    return _chain(git, _switch_to(repo, row.base_branch), merge)


def _switch_to(repo: Path, base: str) -> list[str]:
    """Return the arguments that check out the local branch of a base, such as `upstream/main`."""
    short = base.partition("/")[2] or base
    local, tracking, short_local = (
        f"refs/heads/{base}",
        f"refs/remotes/{base}",
        f"refs/heads/{short}",
    )
    found = refs.resolve(repo, [local, tracking, short_local, base])
    if local in found or base not in found:  # git makes a missing one from the remote's
        return ["switch", base]
    if tracking not in found:  # a tag or a commit
        return ["switch", "--detach", base]
    return ["switch", short] if short_local in found else ["switch", "--track", base]


def _chain(git: list[str], *commands: list[str]) -> str:
    return " && ".join(shlex.join([*git, *command]) for command in commands)
