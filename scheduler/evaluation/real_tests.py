"""Runs a commit's real tests, on its parent, on the commit itself and on a run's result."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loopd.common.errors import Interrupted, LoopdError
from loopd.config import check_files
from loopd.config.schema import matching, shown
from loopd.config.snapshot import Inputs
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import gate
from loopd.runner.doctor.check import Check
from loopd.scheduler.evaluation.configs import gate_commands
from loopd.scheduler.evaluation.records import EvalTask
from loopd.statemachine.records import storable
from loopd.workspace import diffs, files, merging
from loopd.workspace.checkout import local_files, scratch
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Base, Repository


@dataclass(frozen=True)
class RealTests:
    """The repository's setup and gates, with the test files of a task's commit."""

    source: Source
    checks: Inputs
    observer: Observer

    @cached_property
    def originals(self) -> tuple[str, ...]:
        """The folders that have the answers, with all the repository's worktrees."""
        lines = self.source.git("worktree", "list", "--porcelain").splitlines()
        others = (line.removeprefix("worktree ") for line in lines if line.startswith("worktree "))
        folders = [str(self.source.root), str(self.source.common_dir), *others]
        return tuple(dict.fromkeys(map(storable, folders)))

    def why_unfit(self, task: EvalTask) -> tuple[str, Check | None] | None:
        """Return why the tests cannot judge the task, with the check that failed if one did."""
        with self._repository(task) as repository:
            failure = self._run(repository, task.commit)
            if failure:
                what = "setup fails" if _is_setup(failure) else "the gate is red"
                return f"{what} on the commit itself", failure
            failure = self._run(repository, self._with_tests(repository, task, task.parent))
        if failure is None:
            return "its tests pass on the parent too", None
        return ("setup fails on its parent", failure) if _is_setup(failure) else None

    def failure_of(self, task: EvalTask, result: Source, head: str, cache: Path) -> Check | None:
        """Return the check that fails once the real tests are laid over a run's last commit."""
        with self._repository(task) as repository:
            scratch.add_objects(result, repository.common_dir, head)
            commit = self._with_tests(repository, task, head)
            # As in a run, a red check gets a second try.
            failure = self._run(repository, commit, cache) and self._run(repository, commit, cache)
            # The network, a service or a missing tool may be at fault, and a score is for good.
            control = failure and self._run(repository, task.commit, cache)
        if control:
            raise LoopdError(f"the real commit fails now too: {control.detail}")
        return failure

    @contextmanager
    def _repository(self, task: EvalTask) -> Iterator[Source]:
        """Yield a repository like a run's own, but for also having the task's commit."""
        if self.observer.request:
            raise Interrupted("stopped. The same command goes on from here.")
        folder = Path(tempfile.mkdtemp(prefix="loopd-eval-")).resolve()
        try:
            root = folder / self.source.root.name
            repository = scratch.make(self.source, root, task.parent, borrow=True)
            scratch.add_objects(self.source, repository.common_dir, task.commit)
            copied = local_files.to_copy(self.source.root, self.checks.config.copy_)
            scratch.copy_local_files(self.source, repository, copied)
            yield repository
        finally:
            files.remove(folder)

    def _with_tests(self, repository: Source, task: EvalTask, head: str) -> str:
        """Return a commit like `head`, whose tests are exactly those of the task's commit."""
        git = repository.git
        tests = matching(self.checks.config.test_paths, git.changed_paths(head, task.commit))
        replaced = [*tests, *self._check_settings(repository, task, head)]
        real = merging.entries(git, task.commit)
        tree = merging.with_entries(git, head, {path: real.get(path) for path in replaced})
        return merging.commit(git, tree, [head], "Lay the real tests over the change")

    def _check_settings(self, repository: Source, task: EvalTask, head: str) -> set[str]:
        """Return the files in which `head` changes what the checks run, and so may skip the tests.

        One that the real commit changes too is left out, since its real content is an answer.
        """
        git, config = repository.git, self.checks.config
        changed = diffs.read(diffs.save(git, task.parent, head, repository.common_dir / "change"))
        commands = list(map(shown, gate_commands(config)))
        found = check_files.changed_by(git, head, changed, commands, config.workdir or "")
        paths = {
            path for file in changed if file.path in found for path in (file.path, file.old_path)
        }
        return paths.difference(git.changed_paths(task.parent, task.commit))

    def _run(self, repository: Source, commit: str, cache: Path | None = None) -> Check | None:
        base = Base(commit, repository.git.tree_of(commit), commit[:12])
        try:
            trial = gate.run_gates(
                Repository(repository.root), base, self.checks, self.observer, self.originals, cache
            )
        except gate.LimitPassed as error:
            return Check("gate", "failed", str(error))
        return next((check for check in trial.checks if check.status == "failed"), None)


def _is_setup(failure: Check) -> bool:
    return failure.name == "setup"
