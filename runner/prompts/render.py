"""Renders a phase's prompt: what is asked now, its template, further notes, and loopd's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loopd.common.markdown import ITEM, bullets, fenced, paragraphs
from loopd.common.text import network_advice, shorten
from loopd.config import templates
from loopd.providers.engine import Call
from loopd.runner.base import gate_commands
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.prompts import (
    accounts,
    adoption,
    consultation,
    docs_step,
    earlier_rounds,
    escalation,
    evidence,
    exchange,
    feedback,
    guidance,
    merges,
    plan,
    proof,
    requests,
    rules,
    task_files,
    weakening,
)
from loopd.runner.prompts.project_rules import ProjectRules
from loopd.statemachine.progress import Round
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, DOCS, PLAN_REVIEW, PREPARE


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

    @property
    def _acts(self) -> bool:
        """Whether the agent is to do what others ask for, and not to judge it."""
        return self.selection.role in ("coder", "planner")

    @property
    def _known_guidance(self) -> int:
        """How many of the user's messages are no news to this agent, and so follow the task."""
        progress = self.run.progress
        if self._acts or self.call.conversation:
            return progress.guidance_seen
        latest = progress.latest(self.phase)
        return len(progress.guidance) if not latest or latest.guidance is None else latest.guidance

    @cached_property
    def project_rules(self) -> ProjectRules:
        return ProjectRules(self.context, self.phase, self.call.exchange)

    def render(self) -> str:
        body = self._continuation() if self.call.conversation else self._whole()
        rules_section = rules.section(
            self.context, self.phase, self.selection, self.call, self.round
        )
        parts = [self._verdict_problem(), *body, self._waivers(), rules_section]
        # The heading also keeps a task that starts with "/" from being taken for a CLI's command.
        return paragraphs([f"# loopd: {self.phase}", *parts]) + "\n"

    def _whole(self) -> list[str | None]:
        """Return the sections for an agent that starts a new conversation."""
        context, values = self.context, self._values()
        template = context.inputs.templates[self.phase]
        used = templates.used_in(template)
        if "TASK" not in used and (
            "TASK_FILE" not in used or values["TASK"] != context.inputs.task
        ):
            template = paragraphs([template, "## Task", "{{TASK}}"])
        up_to_task, rest = (templates.fill(part, values) for part in templates.split(template))
        opening = self._requests(used, values) if self._acts else self._news_for_a_reviewer()
        is_before_the_task = merges.is_before_the_task(self.run)
        if not is_before_the_task:
            opening.append(
                consultation.question(self.run) or plan.introduction(context, self.phase)
            )
        if any(opening) and not up_to_task.lstrip().startswith("#"):
            opening.append("## Your part")
        if is_before_the_task:
            return [*opening, up_to_task, rest, self._workdir_note(), *self._environment_notes()]
        return [
            *opening,
            up_to_task,
            guidance.section(context, self._known_guidance),
            consultation.answers(self.run, with_new=not self._acts),
            None if self._acts and self.run.progress.open_feedback else self._feedback(),
            adoption.section(context),
            task_files.section(context, self.call),
            *(self._earlier_evidence(used, values) if self.reviewing else []),
            rest,
            self._workdir_note(),
            *plan.notes(context, self.phase),
            *(self._reviewer_notes() if self.reviewing else []),
            *(self._coder_notes() if self.selection.role == "coder" else []),
            *([] if self.selection.role == "coder" else self.project_rules.sections()),
        ]

    def _continuation(self) -> list[str | None]:
        """Return the sections for an agent that has the rest in its conversation."""
        progress, is_coder = self.run.progress, self.selection.role == "coder"
        news = [self._new_guidance()]
        if is_coder:
            news += [consultation.new_answers(self.run), *self._repairs()]
            if progress.is_red(PREPARE):  # setup may have run again since the agent stopped
                news.append(requests.failed_check(self._values()["GATE_STATUS"]))
        go_on = "You were interrupted. Check the current state, and continue."
        if any(news):
            go_on = "## Your work so far\n\nCheck its state, and continue from where you stopped."
        return [*news, go_on, *(self._environment_notes() if is_coder else [])]

    def _requests(self, used: set[str], values: dict[str, str]) -> list[str | None]:
        """Return what a coder or a planner is called for. A template may place some itself."""
        context, rounds = self.context, self._rounds()
        is_red = any(not gate.passed for gate in self.run.progress.gates.values())
        asked = [
            None if merges.is_before_the_task(self.run) else self._new_guidance(),
            consultation.new_answers(self.run),
            merges.conflict_note(context),
            *self._repairs(),
        ]
        if self.phase == ADDRESS and not (any(asked) or is_red or rounds):
            return [requests.NOTHING_OPEN]
        if is_red and "GATE_STATUS" not in used:
            asked.append(requests.failed_check(values["GATE_STATUS"]))
        if rounds and "FINDINGS" not in used:
            about_a_plan = self.selection.role == "planner" or rounds[-1].phase == PLAN_REVIEW
            asked.append(requests.findings(values["FINDINGS"], about_a_plan=about_a_plan))
        return asked

    def _news_for_a_reviewer(self) -> list[str | None]:
        """Return what a reviewer is called for again."""
        is_again = self.run.progress.latest(self.phase) is not None
        return [self._new_guidance(), self._resolutions() if is_again else None]

    def _new_guidance(self) -> str | None:
        return guidance.request(self.context, self._known_guidance, reviewing=self.reviewing)

    def _resolutions(self) -> str | None:
        if self.phase not in self.run.pipeline.names("review"):
            return None
        return merges.resolutions_note(self.run, self.call.exchange)

    def _repairs(self) -> list[str | None]:
        progress = self.run.progress
        return [
            self._feedback() if progress.open_feedback else None,
            requests.refused_commit(progress.refusal),
            requests.protected_files(self.context),
        ]

    def _earlier_evidence(self, used: set[str], values: dict[str, str]) -> list[str | None]:
        """Return what a reviewer has to look at again, and the checks if its template has none."""
        progress = self.run.progress
        sections = [None if progress.latest(self.phase) else self._resolutions()]
        if "FINDINGS" not in used:
            all_rounds = self.call.exchange / exchange.FINDINGS
            sections += earlier_rounds.for_a_reviewer(progress, self.phase, all_rounds)
        if "GATE_STATUS" not in used and self.phase in self.run.pipeline.names("review"):
            sections.append(f"## The checks\n\n{values['GATE_STATUS']}")
        return sections

    def _feedback(self) -> str:
        if self.selection.role == "consultant":  # it neither answers the comments nor judges that
            return ""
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
        notes = [escalation.account(self.run) if self.selection.escalated else None]
        if progress.has_unfinished_work and not (progress.refusal or progress.conflict):
            notes.append(
                "## Work in progress\n\nAn earlier attempt at this step was cut short. Its work is "
                "still in the folder: read `git status` and `git diff HEAD`, and build on it."
            )
        notes += self._environment_notes()
        if progress.has_new_guidance or progress.open_feedback:
            notes.append(earlier_rounds.for_a_coder(progress))
        notes += accounts.coder_notes(self.run, self.call.exchange)
        if self.phase == DOCS:
            return [*docs_step.for_itself(self.context), *notes]
        return [*notes, docs_step.for_a_later_coder(self.run)]

    def _environment_notes(self) -> list[str | None]:
        progress = self.run.progress
        notes: list[str | None] = []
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
        return notes

    def _reviewer_notes(self) -> list[str | None]:
        notes: list[str | None] = []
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
        notes.append(weakening.protected_note(self.context))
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
        return [*notes, docs_step.for_a_reviewer(self.run, self.phase)]

    def _verdict_problem(self) -> str | None:
        problem = self.run.verdict_problem
        if not problem:
            return None
        return (
            f"## The last answer was not a valid verdict\n\nThe problem: {problem}. Review again, "
            "and answer as the rules at the end say."
        )

    def _waivers(self) -> str | None:
        waived = [waiver.finding for waiver in self.run.progress.waivers]
        if not waived:
            return None
        return (
            "## Findings that the user has waived\n\nThey block nothing. Neither fix them nor "
            f"raise them again.\n\n{bullets(waived)}"
        )
