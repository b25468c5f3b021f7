"""Finds the commits that could give a task, from their files and messages alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from loopd.common.redaction import Secrets
from loopd.common.text import one_line
from loopd.config.schema import Config, matching
from loopd.runner.operations import naming
from loopd.scheduler.evaluation.records import EvalTask, PassedOver
from loopd.statemachine.records import storable
from loopd.workspace.git import Git

MOST_READ = 5000
NO_CODE = "it changes no code"
NO_TEST = "it changes no test"
MERGE = "it is a merge"
_TRAILER = re.compile(
    r"^([\w-]+-by|change-id|loopd-[\w-]+|git-svn-id):.*\n?|^\(cherry picked from .*\n?",
    re.IGNORECASE | re.MULTILINE,
)
_REFERENCE = re.compile(r"\w+://\S+|[#!]\d+|\b[A-Z]+-\d+\b|\b(?=[a-f]*\d)[\da-f]{7,}\b")
# Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\d\u3040-\u9fff][^\W\u3040-\u9fff]*")
# These fit any change, and so say nothing of this one.
_FILLER = frozenset(
    """
    a add added address addressed again an and another apply bug bugfix bugs change changes chore
    ci clean cleanup close closes code comment comments commit feat feedback few fix fixed fixes
    fixup for from in issue issues it minor misc more of on oops pr refactor review see small some
    squash stuff suggestions test tests the things this to tweak tweaks typo up update updated
    updates wip with work
    """.split()
)


@dataclass(frozen=True)
class PastCommit:
    id: str
    parents: list[str]
    message: str
    paths: list[str]

    @property
    def task_text(self) -> str:
        return _TRAILER.sub("", self.message).strip()

    @property
    def subject(self) -> str:
        return one_line(self.message.strip().partition("\n")[0], 100)

    def as_task(self, text: str | None = None, name: str | None = None) -> EvalTask:
        text = text or self.task_text
        name = name or naming.slug(text.partition("\n")[0], 40)
        return EvalTask(name=name, commit=self.id, parent=self.parents[0], text=text)

    def passed_over(self, reason: str) -> PassedOver:
        return PassedOver(commit=self.id, subject=self.subject, reason=reason)


def recent(
    git: Git, config: Config, secrets: Secrets, last: int
) -> tuple[list[EvalTask], list[PassedOver]]:
    """Read HEAD's history until `last` commits have changed both code and tests."""
    tasks, passed_over, taken = [], [], 0
    for commit in _history(git, secrets):
        reason = MERGE if len(commit.parents) > 1 else why_unfit(commit, config)
        taken += reason is None
        if reason is None and says_too_little(commit.task_text):
            reason = "its message says too little"
        if reason:
            passed_over.append(commit.passed_over(reason))
        else:
            tasks.append(commit.as_task())
        if taken == last:
            break
    return tasks, passed_over


def named(git: Git, secrets: Secrets, id: str) -> PastCommit:
    """Return one commit. A merge is compared with its first parent."""
    return next(_log(git, secrets, "-1", "--diff-merges=first-parent", id))


def why_unfit(commit: PastCommit, config: Config) -> str | None:
    if not commit.parents:
        return "it has no parent here"
    tests = matching(config.test_paths, commit.paths)
    if not tests:
        return NO_TEST
    others = set(commit.paths) - {*tests, *matching(config.docs_paths, commit.paths)}
    return None if others else NO_CODE


def says_too_little(message: str) -> bool:
    """Return whether the message lacks three words, or two that are particular to the change."""
    words = _WORD.findall(_REFERENCE.sub(" ", message).lower())
    return len(words) < 3 or len(set(words) - _FILLER) < 2


def _history(git: Git, secrets: Secrets) -> Iterator[PastCommit]:
    """Yield the newest commits. They are read in pages, since a few are usually enough."""
    head, page = git("rev-parse", "HEAD"), 200
    for skipped in range(0, MOST_READ, page):
        commits = list(
            _log(git, secrets, f"-{page}", f"--skip={skipped}", "--no-diff-merges", head)
        )
        yield from commits
        if len(commits) < page:
            return


def _log(git: Git, secrets: Secrets, *options: str) -> Iterator[PastCommit]:
    # A message cannot have a NUL, and a path cannot start with a slash.
    shown = ("-z", "--format=%x00/%H %P%n%B", "--name-only", "--no-renames", "--no-relative")
    listed = git("log", *shown, "--encoding=UTF-8", *options, "--")
    for entry in listed.split("\0/")[1:]:
        text, _, paths = entry.partition("\0")
        ids, _, message = text.partition("\n")
        id, *parents = ids.split()
        changed = [path for path in paths.removeprefix("\n").split("\0") if path]
        # Masked now, since a secret cannot be found again in a name or a shortened subject.
        yield PastCommit(id, parents, secrets.mask(storable(message)), changed)
