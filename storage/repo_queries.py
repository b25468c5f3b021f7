"""Lists the repositories that loopd has worked in."""

from pathlib import Path

from loopd.common.urls import is_url
from loopd.storage.home import Home
from loopd.storage.raw_sql import select

_LAST_USED_FIRST = """SELECT repo FROM runs WHERE host = ? OR repo NOT LIKE ?
    GROUP BY repo ORDER BY max(created_at) DESC"""


def known(home: Home) -> list[str]:
    """Return the URLs and this host's folders in which a new run can start, last used first."""
    repos = (row["repo"] for row in select(home, _LAST_USED_FIRST, [home.host, "/%"]))
    return [repo for repo in repos if is_url(repo) or _is_the_users(home, repo)]


def _is_the_users(home: Home, repo: str) -> bool:
    # A coder may have written the config of a workspace, or of an evaluation's repository.
    is_loopds = home.is_scratch(repo) or Path(repo).is_relative_to(home.root / "worktrees")
    return not is_loopds and Path(repo).is_dir()
