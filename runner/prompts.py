"""Renders a phase's prompt: its template, what this step must know besides, and the contract."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopd.providers.engine import Call
from loopd.runner import sections, templating
from loopd.runner.config import shown
from loopd.runner.inputs import Inputs
from loopd.runner.players import Player
from loopd.runner.sections import SECTION, bullets, fenced, paragraphs
from loopd.statemachine.run import Run
from loopd.statemachine.wording import listing, shorten

# The files in an exchange folder.
TASK_FILE = "task.md"
FINDINGS_FILE = "findings.md"
QUESTION_FILE = "question.md"
MESSAGE_FILE = "commit-message.txt"
DIFF_FILE = "changes.diff"
INDEX_FILE = "changed-files.txt"
DELTA_FILE = "since-last-review.diff"

_VERDICT_EXAMPLE = (
    '{"verdict": "CHANGES_REQUESTED", "summary": "...", '
    '"blocking": [{"file": "a.py", "line": 42, "issue": "..."}], "nits": []}'
)


@dataclass(frozen=True)
class Prompt:
    run: Run
    inputs: Inputs
    phase: str
    player: Player
    call: Call
    records: Path
    weakened: Sequence[str] = ()
    uncommitted: Sequence[str] = ()

    @property
    def reviewing(self) -> bool:
        return self.call.role == "reviewer"

    @property
    def round(self) -> int:
        """The round that a reviewer is giving, or that a coder is answering."""
        if not self.reviewing:
            return max(self.run.progress.round, 1)
        latest = self.run.progress.latest(self.phase)
        return latest.number + 1 if latest else 1

    def render(self) -> str:
        template, values = self.inputs.templates[self.phase], self._values()
        body = templating.fill(template, values)
        notes = self._unplaced(templating.used_in(template), values)
        if self.call.conversation:
            body, notes = "You were interrupted. See what state things are in, and carry on.", []
        notes += self._reviewer_notes() if self.reviewing else self._coder_notes()
        contract = self._reviewer_contract() if self.reviewing else self._coder_contract()
        # The heading also keeps a task that starts with "/" from being taken for a CLI's command.
        return (
            paragraphs([f"# loopd: {self.phase}", body, *notes, self._guidance(), contract]) + "\n"
        )

    def _values(self) -> dict[str, str]:
        run, config, exchange = self.run, self.inputs.config, self.call.exchange
        gates = [c for gate in run.pipeline.names("gate") for c in config.gate_commands(gate)]
        rounds = [round for round in run.progress.rounds if self.reviewing or round.is_open]
        latest, source = run.progress.latest(self.phase), self.inputs.task_path
        return {
            "TASK": self.inputs.task,
            "TASK_FILE": str(exchange / TASK_FILE),
            "TASK_NAME": run.created.name,
            "TASK_DIR": str(exchange),
            "TASK_CONTEXT": f"The task comes from the file {Path(source).name}." if source else "",
            "BRANCH": run.created.branch,
            "BASE_BRANCH": run.created.base_branch,
            "REPO": str(self.call.cwd),
            "REMOTE": config.remote,
            "RUN_DIR": str(exchange),
            "GATE_COMMANDS": fenced("\n".join(map(shown, gates))) if gates else "(There are none.)",
            "GATE_STATUS": sections.gate_status(
                run, logs=None if self.reviewing else str(self.records)
            ),
            "ROUND": str(self.round),
            "MAX_ROUNDS": str(max(run.pipeline.max_rounds, self.round)),
            "FINDINGS": sections.reviews(rounds, str(exchange / FINDINGS_FILE)),
            "SINCE_SHA": latest.review.head if latest else run.created.base,
            "VERDICT_FILE": str(
                self.call.result_file if self.reviewing else exchange / "verdict.json"
            ),
            "REVIEW_FILE": str(exchange / ("review.md" if self.reviewing else FINDINGS_FILE)),
        }

    def _unplaced(self, used: set[str], values: dict[str, str]) -> list[str | None]:
        """What a user's own template has no place for, and the agent cannot do without."""
        progress = self.run.progress
        red = any(not gate.passed for gate in progress.gates.values())
        needed = {
            "TASK": ("Task", "TASK_FILE" not in used),
            "GATE_STATUS": ("The checks", red or self.reviewing),
            "FINDINGS": ("Findings", any(self.reviewing or r.is_open for r in progress.rounds)),
        }
        return [
            f"## {heading}\n\n{values[name]}"
            for name, (heading, wanted) in needed.items()
            if wanted and name not in used
        ]

    def _coder_notes(self) -> list[str | None]:
        progress = self.run.progress
        notes: list[str | None] = []
        if progress.refusal:
            notes.append(
                "## The commit was refused\n\nThe work is in the folder, uncommitted. Mend what "
                "stands in the way, and leave git's hooks as they are.\n\n"
                + fenced(progress.refusal)
            )
        elif progress.draft and not self.call.conversation:
            notes.append(
                "## Work in progress\n\nAn earlier attempt at this step was cut short. Its work is "
                "still in the folder: read `git status` and `git diff HEAD`, and build on it."
            )
        if progress.violations:
            notes.append(
                "## Protected files were changed\n\nPut these back as they are in the commit "
                f"{self.run.created.base}, and do the task without changing them:\n\n"
                + bullets(progress.violations)
            )
        return notes

    def _reviewer_notes(self) -> list[str | None]:
        account = shorten(paragraphs(self.run.progress.summaries.values()), sections.ITEM)
        return [
            account and f"## The coder's own account, unchecked\n\n{fenced(account)}",
            "## Tests and checks that the change may weaken\n\nloopd found these in the diff. "
            f"Block the change unless the task justifies each.\n\n{bullets(self.weakened)}"
            if self.weakened
            else None,
            "## Ignored files that are not part of the change\n\nThe checks could see these, but "
            "git ignores them. Build output is harmless. If the change needs one of them as a "
            f"source, it is broken.\n\n{bullets(self.uncommitted)}"
            if self.uncommitted
            else None,
            self.run.setback
            and f"## The last answer was not a valid verdict\n\nThe problem: {self.run.setback}.",
        ]

    def _guidance(self) -> str | None:
        if not (guidance := paragraphs(self.run.progress.guidance)):
            return None
        for masked, whole in zip(self.run.brief.messages, self.inputs.messages, strict=False):
            guidance = guidance.replace(masked, whole)
        return (
            "## Guidance from the user\n\nThis adds to the task, and wins where the two differ.\n\n"
            + shorten(guidance, 4 * SECTION)
        )

    def _coder_contract(self) -> str:
        exchange, created = self.call.exchange, self.run.created
        protect = self.inputs.config.protect
        rules = [
            f"Work only in {self.call.cwd}, a git worktree on the branch {created.branch}. "
            f"`git diff {created.base}` shows the change so far. The task is also in "
            f"{exchange / TASK_FILE}.",
            "loopd commits what you leave there. Write the commit message, in the project's style, "
            f"to {exchange / MESSAGE_FILE}.",
            "Do not push, stash, switch branches or rewrite history: the repository is shared with "
            "the user. Background processes are ended when you finish.",
            self.player.jailed
            and "A sandbox lets you write only there, in $TMPDIR and in the files named here. Git "
            "can show things, but cannot stage or commit.",
            protect and f"Do not change these protected paths: {listing(protect, 50)}.",
            self.run.leftovers
            and f"Setup made these, which are never committed: {listing(self.run.leftovers, 20)}.",
            any(round.is_open for round in self.run.progress.rounds)
            and f"Write your answers to the findings, and any rebuttal, to "
            f"{exchange}/response-round-{self.round}.md.",
            "If you cannot go on without a decision that only the user can make, write the "
            f"question to {exchange / QUESTION_FILE} and stop. The run may then wait for hours.",
        ]
        return f"## Rules from loopd\n\n{bullets([rule for rule in rules if rule])}"

    def _reviewer_contract(self) -> str:
        exchange = self.call.exchange
        rules = [
            f"The code with the change applied is in {self.call.cwd}. It is a plain copy without "
            "git, and you may only read it.",
            f"The whole change is in {exchange / DIFF_FILE}, and {exchange / INDEX_FILE} says at "
            "which line of it each file starts.",
            self.round > 1
            and f"What has changed since your last verdict is in {exchange / DELTA_FILE}.",
            f"The verdict is one JSON object: {_VERDICT_EXAMPLE}",
            "`verdict` is APPROVED with an empty `blocking`, or CHANGES_REQUESTED with at least "
            "one blocking finding. Nits have the same shape. Nothing else that you say counts.",
            "If you cannot read the change, do not approve: report that as a blocking finding.",
            self.player.engine.how_to_answer(self.call),
        ]
        return f"## Rules from loopd\n\n{bullets([rule for rule in rules if rule])}"
