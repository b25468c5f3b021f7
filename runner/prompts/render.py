"""Renders a phase's prompt: its template, the notes for this step, and loopd's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopd.common.markdown import ITEM, SECTION, bullets, fenced, paragraphs
from loopd.common.text import network_advice, one_line, shorten
from loopd.config import templates
from loopd.providers.engine import Call
from loopd.runner.base import gate_commands
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.git import changes
from loopd.runner.prompts import (
    accounts,
    adoption,
    consultation,
    evidence,
    exchange,
    feedback,
    merges,
    plan,
    proof,
    rules,
    task_files,
)
from loopd.statemachine import findings
from loopd.statemachine.progress import Progress, Round
from loopd.statemachine.run import Run


@dataclass(frozen=True)
class Prompt:
    context: Context
    phase: str
    selection: EngineSelection
    call: Call
    weakened: Sequence[str] = ()
    binaries: Sequence[str] = ()
    uncommitted: Sequence[str] = ()

    @property
    def run(self) -> Run:
        return self.context.run

    @property
    def reviewing(self) -> bool:
        return self.selection.role == "reviewer"

    @property
    def round(self) -> int:
        """The number of the round that a reviewer is giving, or that a coder is answering."""
        if not self.reviewing:
            return max(self.run.progress.round, 1)
        latest = self.run.progress.latest(self.phase)
        return latest.number + 1 if latest else 1

    def render(self) -> str:
        context = self.context
        values = self._values()
        template = context.inputs.templates[self.phase]
        parts = [
            consultation.question(self.run) or plan.introduction(context, self.phase),
            templates.fill(template, values),
            *self._missing_sections(templates.used_in(template), values),
            adoption.section(context),
            task_files.section(context, self.call),
            self._workdir_note(),
            *plan.notes(context, self.phase),
        ]
        if self.call.conversation:
            parts = ["You were interrupted. Check the current state, and continue."]
        parts.append(consultation.answers(self.run))
        # New feedback is what the coder is called for, so it comes first.
        parts.insert(0 if self.run.progress.open_feedback else len(parts), self._feedback())
        if self.reviewing:
            parts += self._reviewer_notes()
        elif self.selection.role == "coder":
            parts += self._coder_notes()
        rules_section = rules.section(context, self.phase, self.selection, self.call, self.round)
        parts += [self._waivers(), self._guidance(), rules_section]
        # The heading also keeps a task that starts with "/" from being taken for a CLI's command.
        return paragraphs([f"# loopd: {self.phase}", *parts]) + "\n"

    def _feedback(self) -> str:
        whole = self.call.exchange / exchange.FEEDBACK
        return feedback.sections(self.run.progress, whole, reviewing=self.reviewing)

    def _rounds(self) -> list[Round]:
        if self.reviewing:
            return self.run.progress.shown_to(self.phase)
        return [round for round in self.run.progress.rounds if round.is_open]

    def _values(self) -> dict[str, str]:
        """Return the value of each placeholder."""
        run = self.run
        inputs = self.context.inputs
        folder = self.call.exchange
        gates = gate_commands.all_commands(self.context)
        latest = run.progress.latest(self.phase)
        source = inputs.task_path
        coding = self.selection.role == "coder"
        return {
            "TASK": merges.task(self.context, reviewing=self.reviewing) or inputs.task,
            "TASK_FILE": str(folder / exchange.TASK),
            "TASK_NAME": run.created.name,
            "TASK_DIR": str(folder),
            "TASK_CONTEXT": f"The task comes from the file {Path(source).name}." if source else "",
            "BRANCH": run.created.branch,
            "BASE_BRANCH": run.created.base_branch,
            "REPO": str(self.call.cwd),
            "REMOTE": inputs.config.remote,
            "RUN_DIR": str(folder),
            "GATE_COMMANDS": fenced("\n".join(gates)) if gates else "(There are none.)",
            "GATE_STATUS": evidence.gate_status(
                run, logs=str(exchange.logs_folder(self.context)) if coding else None
            ),
            "ROUND": str(self.round),
            "MAX_ROUNDS": str(max(run.last_round, self.round)),
            "FINDINGS": evidence.reviews(self._rounds(), str(folder / exchange.FINDINGS)),
            "SINCE_SHA": latest.review.head if latest else run.review_base,
            "VERDICT_FILE": str(folder / exchange.VERDICT if coding else self.call.result_file),
            "REVIEW_FILE": str(folder / (exchange.FINDINGS if coding else "review.md")),
        }

    def _missing_sections(self, used: set[str], values: dict[str, str]) -> list[str | None]:
        """Return a section for each essential placeholder that the user's template does not use."""
        progress = self.run.progress
        red = any(not gate.passed for gate in progress.gates.values())
        needed = {
            "TASK": ("Task", "TASK_FILE" not in used or values["TASK"] != self.context.inputs.task),
            "GATE_STATUS": ("The checks", red or self.phase in self.run.pipeline.names("review")),
            "FINDINGS": ("Findings", bool(self._rounds())),
        }
        return [
            f"## {heading}\n\n{values[name]}"
            for name, (heading, wanted) in needed.items()
            if wanted and name not in used
        ]

    def _workdir_note(self) -> str | None:
        workdir = self.context.config.workdir
        if not workdir:
            return None
        return (
            "## Where commands run\n\nloopd runs setup, the checks and any Verification commands "
            f"of a plan in the folder `{workdir}`, and not at the top of the repository."
        )

    def _coder_notes(self) -> list[str | None]:
        progress = self.run.progress
        notes = [merges.conflict_note(self.context)]
        if progress.refusal:
            notes.append(
                "## The commit was refused\n\nThe work is still in the folder. Fix the "
                "cause, and leave git's hooks as they are.\n\n" + fenced(progress.refusal)
            )
        elif progress.has_unfinished_work and not (self.call.conversation or progress.conflict):
            notes.append(
                "## Work in progress\n\nAn earlier attempt at this step was cut short. Its work is "
                "still in the folder: read `git status` and `git diff HEAD`, and build on it."
            )
        if self.run.refused_hosts:
            notes.append(
                f"## The network\n\n{network_advice(self.run.refused_hosts)}\n\nOnly the user can "
                "do that. Do without those hosts if you can, and otherwise ask for that line."
            )
        if progress.blank:
            notes.append(
                "## Files that may be incomplete\n\nThe machine went down during your step, so "
                "check every file that you have changed. These have no content:\n\n"
                + bullets(progress.blank)
            )
        if progress.guidance_seen < len(progress.guidance):
            closed = _closed_findings(progress)
            if closed:
                notes.append(f"## Findings of earlier rounds, all closed\n\n{bullets(closed)}")
        if progress.violations:
            created = self.run.created
            start = created.adoption.head if created.adoption else created.base
            notes.append(
                "## Protected files were changed\n\nPut these back as they are in the commit "
                f"{start}, and do the task without changing them:\n\n"
                + bullets(changes.violations(self.context))
            )
        return [*notes, *accounts.coder_notes(self.run, self.call.exchange)]

    def _reviewer_notes(self) -> list[str | None]:
        notes = [merges.resolutions_note(self.run, self.call.exchange)]
        summary = shorten(paragraphs(self.run.progress.summaries.values()), ITEM)
        if summary:
            notes.append(f"## The coder's own account, unchecked\n\n{fenced(summary)}")
        notes += accounts.reviewer_notes(self.run)
        notes.append(proof.reviewer_note(self.run))
        if self.weakened:
            notes.append(
                "## Tests and checks that the change may weaken\n\nloopd found these in the diff. "
                f"Block the change unless the task justifies each.\n\n{bullets(self.weakened)}"
            )
        if self.binaries:
            notes.append(
                "## New binary files\n\nThe diff does not show what is in these. Block the change "
                "if one is build output, or if the task does not need it.\n\n"
                + bullets(self.binaries)
            )
        if self.uncommitted:
            notes.append(
                "## Ignored files that are not part of the change\n\nThe checks could see these, "
                "but git ignores them. Build output is harmless. If the change needs one of them "
                f"as a source, it is broken.\n\n{bullets(self.uncommitted)}"
            )
        problem = self.run.verdict_problem
        if problem:
            notes.append(f"## The last answer was not a valid verdict\n\nThe problem: {problem}.")
        return notes

    def _waivers(self) -> str | None:
        waived = [waiver.finding for waiver in self.run.progress.waivers]
        if not waived:
            return None
        return (
            "## Findings that the user has waived\n\nThey block nothing. Neither fix them nor "
            f"raise them again.\n\n{bullets(waived)}"
        )

    def _guidance(self) -> str | None:
        guidance = paragraphs(self.run.progress.guidance)
        if not guidance:
            return None
        # Unmask one at a time, since two messages may differ only in their secrets.
        originals = self.context.inputs.messages
        for masked, original in zip(self.run.frozen_inputs.messages, originals, strict=False):
            guidance = guidance.replace(masked, original, 1)
        return (
            "## Guidance from the user\n\nThis adds to the task, and wins where the two differ.\n\n"
            + shorten(guidance, 4 * SECTION)
        )


def _closed_findings(progress: Progress) -> list[str]:
    """Return the fixed and rebutted findings, so that a coder asked for more does not undo them."""
    return [
        f"{one_line(str(tracked.finding), 400)} ({tracked.status})"
        for tracked in findings.all_findings(progress)
        if tracked.status in ("fixed", "rebutted")
    ]
