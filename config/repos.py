"""Locates a repository on this host: the user's own folder, or loopd's clone of a git URL."""

import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.urls import is_url
from loopd.statemachine.run import Run
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.workspace import clones
from loopd.workspace.git import Git, GitError, GitStopped
from loopd.workspace.repository import Repository

# The tasks of a batch mostly share one URL, which need not be fetched for each.
_FRESH_SECONDS = 20
_fresh_until: dict[Path, float] = {}
_LOGIN = re.compile(r"(https?://[^/]+|\w+://[^/]*:[^/]*)@", re.IGNORECASE)


def at(home: Home, repo: str, git_dir: str | None = None) -> Repository:
    return Repository(home.checkout(repo), git_dir, url=repo if is_url(repo) else None)


def of(home: Home, run: Run) -> Repository:
    repository = at(home, run.created.repo, run.created.git_dir)
    # A hook may be a file of the checkout, where the user may have the stranger's branch.
    return repository.without_hooks() if run.has_strangers_code else repository


def url_in(place: str) -> str | None:
    """Return the git URL that the user gave, or None for a path. An existing folder wins."""
    if not is_url(place) or os.path.exists(place):  # noqa: PTH110
        return None
    if _LOGIN.match(place):
        raise InputError(
            "the repository's URL has a login in it, which would be stored for all to read. Take "
            "it out, and let git find the login: by an ssh key, or by a credential helper."
        )
    if not place.isprintable():
        raise InputError("the repository's URL has a character in it that cannot be printed.")
    url = place.rstrip("/")
    if not is_url(url) or url.endswith(":"):
        raise InputError(f"{place} names no repository. Give its whole URL.")
    return url


def find(home: Home, place: str, *, allow_stale: bool = False) -> Repository:
    url = url_in(place)
    if url is None:
        return Repository.find(place)
    repository = at(home, url)
    if time.monotonic() > _fresh_until.get(repository.root, 0) or not repository.root.is_dir():
        try:
            refresh(home, url)
        except GitError as error:
            if not (allow_stale and repository.root.is_dir()):
                raise InputError(str(error)) from None
        _fresh_until[repository.root] = time.monotonic() + _FRESH_SECONDS
    return repository


def refresh_clones(home: Home, repos: Iterable[str]) -> None:
    """Fetch into the clones that this host already has, to see what has been merged since."""
    for repo in set(repos):
        if is_url(repo) and home.checkout(repo).is_dir():
            find(home, repo, allow_stale=True)


def refresh(
    home: Home, url: str, *run_ids: str, give_up: Callable[[], bool] = lambda: False
) -> None:
    """Clone or fetch a URL, under a lock. `give_up` says whether to stop waiting."""
    root = home.checkout(url)
    home.create()
    root.parent.mkdir(exist_ok=True)
    while True:
        lock = locks.acquire(home.lock(root.name))
        if lock:
            break
        if give_up():
            raise GitStopped(f"the wait for a fetch of {url} was stopped")
    try:
        with lock:
            clones.refresh(Git(root, give_up=give_up), url, run_ids)
    except GitStopped:
        raise
    except GitError as error:
        detail = str(error).replace(f" in {root}.new", "").replace(f" in {root}", "")
        raise type(error)(f"cannot fetch {url}. Check the URL and your login. {detail}") from None


def with_commits(home: Home, run: Run) -> Repository | None:
    """Return a repository on this host that has the run's commits, fetching them if needed."""
    repository, newest = of(home, run), run.progress.newest
    if not repository.url:
        return repository if run.host == home.host else None
    if not repository.git.commit_of(newest):
        with suppress(GitError):
            refresh(home, repository.url, *sources(run))
    return repository if repository.git.commit_of(newest) else None


def sources(run: Run) -> list[str]:
    """Return the ids of the runs whose saved commits this run may need."""
    origin, queue_entry, integration = run.created.origin, run.queue_entry, run.progress.integration
    ids = [run.id, origin.run] if origin else [run.id]
    ids += queue_entry.parents if queue_entry else ()
    ids += [member.id for member in integration.members] if integration else []
    return list(dict.fromkeys(ids))
