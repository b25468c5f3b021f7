"""What the user asks `loopd eval` for, once it is checked, and the tasks that follow from it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from loopd.common.redaction import Secrets
from loopd.runner.base.observer import Observer
from loopd.scheduler.evaluation import commits, configs, results, screening, task_set
from loopd.scheduler.evaluation.configs import Lineup
from loopd.scheduler.evaluation.real_tests import RealTests
from loopd.scheduler.evaluation.records import EvalTask, Evaluation, PassedOver
from loopd.scheduler.evaluation.task_set import SavedTask
from loopd.storage.home import Home
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Repository


@dataclass(frozen=True)
class EvalRequest:
    home: Home
    lineup: Lineup
    tests: RealTests
    origin: int | Path
    """How many commits to try, or the file that names them."""
    saved: list[SavedTask]

    @classmethod
    def check(
        cls, home: Home, repo: str, paths: Sequence[Path], origin: int | Path, observer: Observer
    ) -> Self:
        repository = Repository.find(repo)
        repository.base(None, "")  # it must have a commit
        saved = task_set.read(origin) if isinstance(origin, Path) else []
        lineup = configs.lineup(home, repository, paths)
        tests = RealTests(Source(repository.git, repository.root), lineup.checks, observer)
        return cls(home, lineup, tests, origin, saved)

    @property
    def digest(self) -> str:
        """Identifies the command. HEAD is not in it, since the user may commit before going on."""
        inputs = {name: draft.inputs for name, draft in self.lineup.drafts.items()}
        asked = [
            str(self.tests.source.root),
            [each.model_dump() for each in self.saved] or self.origin,
            {name: (each.values, each.templates) for name, each in inputs.items()},
            self.lineup.checks.values,
        ]
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()

    @property
    def warnings(self) -> list[str]:
        unsandboxed = results.sandbox_note(self.lineup.unsandboxed)
        return [*self.lineup.warnings, *filter(None, [unsandboxed])]

    def candidates(self) -> tuple[list[EvalTask], list[PassedOver]]:
        """Return the commits whose tests are worth running, and the others."""
        git, config = self.tests.source.git, self.lineup.checks.config
        if isinstance(self.origin, Path):
            return task_set.resolve(git, config, self._secrets, self.origin, self.saved)
        return commits.recent(git, config, self._secrets, self.origin)

    def screened(
        self,
        id: str,
        candidates: list[EvalTask],
        passed_over: list[PassedOver],
        jobs: int,
        on_result: Callable[[EvalTask, str | None], None],
    ) -> Evaluation:
        """Run the candidates' tests, and return the evaluation of those that can be judged."""
        jobs = min(jobs, self.lineup.max_jobs or jobs)
        tasks, unfit = screening.screen(self.home, self.tests, candidates, jobs, on_result)
        evaluation = Evaluation(
            id=id,
            command=self.digest,
            repo=str(self.tests.source.root),
            configs=tuple(self.lineup.drafts),
            unsandboxed=self.lineup.unsandboxed,
            max_jobs=self.lineup.max_jobs,
            tasks=tuple(tasks),
            passed_over=(*passed_over, *unfit),
        )
        return evaluation.masked(self._secrets)

    @property
    def _secrets(self) -> Secrets:
        secrets = self.lineup.checks.secrets(self.tests.source.root)
        for draft in self.lineup.drafts.values():
            secrets.add(draft.secrets)
        return secrets
