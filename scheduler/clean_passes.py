"""Goes through the finished runs for `auto_clean`, and says what it has removed or kept.

A pass asks git once for each repository, and looks at a run only if something about it has changed.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from os.path import isfile
from pathlib import Path

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.text import file_size
from loopd.common.urls import is_url
from loopd.config import loader, repos
from loopd.queries import history
from loopd.runner.base.observer import Observer
from loopd.runner.operations.cleaning import auto_clean, unused_caches
from loopd.runner.operations.cleaning.clean import CleanDecision
from loopd.storage import clock, ended_runs, run_queries
from loopd.storage.chain import DamagedJournal
from loopd.storage.database import Database
from loopd.storage.ended_runs import EndedRun
from loopd.storage.rows import RunRow
from loopd.workspace.git import GitError, GitStopped

_KEY = "auto_clean"
_HOUR = 3600
_CENTURY = 100 * 365 * 24 * _HOUR


class CleanPasses:
    """What it remembers between passes only saves work and repeated lines in the log."""

    def __init__(self, database: Database, observer: Observer, give_up: Callable[[], bool]) -> None:
        self._database, self._home = database, database.home
        self._observer, self._give_up = observer, give_up
        self._examined: dict[str, object] = {}
        """For each run, what held when it was last looked at."""
        self._kept: set[str] = set()
        self._said: dict[str, str] = {}
        self._stood_in_for = cache(self._repo_stood_in_for)
        self._hour = 0

    def run(self) -> None:
        hour = int(clock.now().timestamp() // _HOUR)
        is_new_hour, self._hour = hour != self._hour, hour
        if is_new_hour:  # the reason to keep a run may have passed unseen
            self._examined = {id: key for id, key in self._examined.items() if id not in self._kept}
        cutoff, is_scratch = cache(self._cutoff), cache(self._home.is_scratch)
        by_repo: dict[str, dict[EndedRun, str]] = defaultdict(dict)
        with_files = self._ids_with_files()
        for run in ended_runs.listed(self._home):
            in_scratch = is_scratch(run.repo)
            is_here = run.host == self._home.host and not (run.cleaned and in_scratch)
            if is_here or run.id in with_files:
                repo = self._stood_in_for(run) if in_scratch else run.repo
                before = cutoff(repo, run.config_path)
                if before:
                    by_repo[run.repo][run] = before
        unfinished = cache(lambda: run_queries.unfinished(self._home))
        for repo, runs in by_repo.items():
            if is_new_hour and not all(run.cleaned for run in runs):
                self._fetch(repo)
            self._clean_repository(repo, runs, with_files, unfinished)
        if by_repo and is_new_hour and not self._give_up():
            earliest = min(before for runs in by_repo.values() for before in runs.values())
            freed = unused_caches.remove(self._home, used_since=earliest)
            if freed:
                self._observer.note(f"auto_clean removed {file_size(freed)} of unused caches")

    def say_once(self, subject: str, text: str) -> None:
        if self._said.get(subject) != text:
            self._said[subject] = text
            self._observer.note(f"auto_clean {text}")

    def _ids_with_files(self) -> set[str]:
        """Return the runs that have a workspace on this host, or what a crash has left of one."""
        with suppress(FileNotFoundError):
            return {path.stem for path in self._home.workspace("any").parent.iterdir()}
        return set()

    def _repo_stood_in_for(self, run: EndedRun) -> str:
        """Return the user's repository, for a run of an evaluation."""
        with suppress(DamagedJournal):
            places = history.last_valid_state(self._database, run.id).created.stands_in_for
            return places[0] if places else run.repo
        return run.repo

    def _cutoff(self, repo: str, config_path: str | None) -> str | None:
        """Return the time before which a run counts as old, or None if `auto_clean` is off.

        The config is read as it is now, so that turning the key on or off covers finished runs.
        """
        try:
            setting = _setting(self._home.checkout(repo), config_path)
            age = loader.validate({_KEY: setting}, repo).auto_clean
        except (LoopdError, OSError) as error:
            self.say_once(f"{repo} {config_path}", f"cannot read the config of {repo}: {error}")
            return None
        return clock.stamp(clock.now() - timedelta(seconds=min(age, _CENTURY))) if age else None

    def _fetch(self, repo: str) -> None:
        """Learn what has been merged, if the repository is a clone of loopd's own."""
        if is_url(repo) and self._home.checkout(repo).is_dir():
            with suppress(GitError, GitStopped):
                repos.refresh(self._home, repo, give_up=self._give_up)

    def _clean_repository(
        self,
        repo: str,
        runs: dict[EndedRun, str],
        with_files: set[str],
        unfinished: Callable[[], list[RunRow]],
    ) -> None:
        tips = self._tips(repo)
        own = {f"refs/heads/{run.branch}" for run in runs}
        targets = hash(frozenset(tip for tip in tips.items() if tip[0] not in own))
        for run, before in runs.items():
            if self._give_up():
                return
            tip = tips.get(f"refs/heads/{run.branch}")
            facts = (run.seq, tip, targets, run.updated_at < before)
            has_files = not run.cleaned or run.id in with_files
            if (has_files or tip) and self._examined.get(run.id) != facts:
                row = run_queries.find(self._home, run.id)
                if has_files or self._has_own_branch(row, tip):
                    self._clean_run(row, before, unfinished())
                self._examined[run.id] = facts

    def _has_own_branch(self, row: RunRow, tip: str | None) -> bool:
        """Return whether a cleaned run's branch is as the run left it, and not one made anew."""
        git = repos.at(self._home, row.repo).git
        return tip == row.head and tip != git.commit_of(f"refs/loopd/{row.id}/merged")

    def _tips(self, repo: str) -> dict[str, str]:
        repository = repos.at(self._home, repo)
        if not repository.root.is_dir():
            return {}
        fields = "--format=%(refname) %(objectname)"
        with suppress(GitError):  # each run that is due then says why it is kept
            listed = repository.git("for-each-ref", fields, "refs/heads", "refs/remotes")
            return dict(line.split(" ") for line in listed.split("\n") if line)
        return {}

    def _clean_run(self, row: RunRow, before: str, unfinished: list[RunRow]) -> None:
        try:
            decision = auto_clean.clean_if_due(self._database, row, unfinished, before)
        except DatabaseUnavailable:
            raise
        except (LoopdError, OSError) as error:
            decision = CleanDecision(row, kept=str(error))
        self._kept.discard(row.id)
        if decision and decision.kept:
            self._kept.add(row.id)
            self.say_once(row.id, f"keeps {row.id} {row.name}: {decision.kept}")
        elif decision:
            self._observer.note(f"auto_clean removed {_removed(decision)}")


def _setting(root: Path, config_path: str | None) -> object:
    """Return the key's value. A run's `--config` file decides only if it has its own."""
    if config_path and isfile(config_path):
        value = loader.from_files(root, Path(config_path)).get(_KEY)
        if value != loader.of_user(root).get(_KEY):
            return value
    return loader.from_files(root, None).get(_KEY, False)


def _removed(decision: CleanDecision) -> str:
    row = decision.row
    parts = [file_size(decision.size)] if decision.paths else []
    parts += [f"the branch {row.branch}"] if decision.merged_tip else []
    why = "is merged" if decision.is_merged else f"ended on {clock.local(row.updated_at)[:10]}"
    return f"{' and '.join(parts)} of {row.id} {row.name}, which {why}"
