"""The rules that end every prompt, whatever its template: where things are, and how to answer."""

import filecmp
from pathlib import Path
from typing import Any

from loopd.common.markdown import bullets
from loopd.common.text import listing
from loopd.providers.engine import Call
from loopd.runner.base import examples, plans
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.git import leftovers
from loopd.runner.git.paths import printable
from loopd.runner.prompts import accounts, consultation, exchange, feedback
from loopd.statemachine import docs_phase, guards, verdict
from loopd.statemachine.kinds import NO_SUCH_FILE
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.run import Run
from loopd.statemachine.states import IMPLEMENT, PLAN_REVIEW


def section(
    context: Context, phase: str, selection: EngineSelection, call: Call, round: int
) -> str:
    """Return the last section of a prompt, with the rules for the agent's role."""
    if selection.role == "coder":
        rules = _coder_rules(context, phase, selection, call, round)
    else:
        rules = [
            f"The code is in {call.cwd}. It is a plain copy without git; you may only read it."
        ]
        if selection.role == "planner":
            rules += _planner_rules()
        elif selection.role == "consultant":
            rules += consultation.rules(context.run, call)
        else:
            rules += _reviewer_rules(context.run, phase, call, round)
        rules.append(selection.engine.how_to_answer(call))
    return f"## Rules from loopd\n\n{bullets([rule for rule in rules if rule])}"


def verdict_schema(run: Run, phase: str) -> dict[str, Any]:
    """Return the schema with the keys that this review's rules name."""
    return verdict.schema(
        complete=_judges_completion(run, phase), docs_needed=docs_phase.depends_on(run, phase)
    )


def _judges_completion(run: Run, phase: str) -> bool:
    """Return whether this review decides if a recurring scope has to run again."""
    active_plan = run.progress.active_plan
    recurring = (
        active_plan is not None and active_plan.plan.recurs and active_plan.scope is not None
    )
    return recurring and phase == plans.judge_of_completion(run.pipeline)


def _coder_rules(
    context: Context, phase: str, selection: EngineSelection, call: Call, round: int
) -> list[str]:
    run = context.run
    folder = call.exchange
    rules = [
        f"Work only in {call.cwd}, a git repository on the branch {run.created.branch}. "
        f"`git diff {run.review_base}` shows the change so far. The task is also in "
        f"{folder / exchange.TASK}.",
        "loopd commits what you leave there. Write the commit message, in the project's style, "
        f"to {folder / exchange.MESSAGE}.",
        "Stay on that branch, and keep its earlier commits. You cannot push. Changes to git's "
        "config and hooks are undone, and background processes are ended, when you finish.",
    ]
    if phase == IMPLEMENT:
        rules.append(_what_follows(run.pipeline))
    if run.pipeline.clean_check_name:
        rules.append(
            "At the end, setup and the checks run in a fresh checkout. So declare a new dependency "
            "in the project's manifest; loopd then runs setup again."
        )
    if context.sandbox.is_on:
        hosts = listing(context.config.sandbox.network, 30) or "none"
        rules.append(
            "You are in a sandbox, as setup and the checks are. You can write only there, in your "
            f"home folder, in /tmp and in the files named here. The hosts that answer: {hosts}."
        )
    elif selection.sandboxed:
        rules.append("A sandbox lets you write only there, in $TMPDIR and in the files named here.")
    if context.config.protect:
        rules.append(f"Do not change these protected paths: {listing(context.config.protect, 50)}.")
    made = printable(leftovers.paths(context))
    if made:
        rules.append(
            f"Setup or the checks made these, so leave them out of git: {listing(made, 20)}."
        )
    if any(earlier.is_open for earlier in run.progress.rounds):
        rules.append(
            f"Write your answers to the findings to {folder / exchange.RESPONSE.format(round)}. "
            f'Start each on a new line with its id, as in "F1: {examples.FIXED}" or '
            f'"F2: {examples.REBUTTED}".'
        )
    open_rounds = (earlier for earlier in run.progress.rounds if earlier.is_open)
    if any(each.no_such_file for earlier in open_rounds for each in earlier.verdict.blocking):
        rules.append(
            f"loopd has marked a finding with {NO_SUCH_FILE}. It may ask for a new file, mean "
            "another one, or be invented. If nothing in the code bears it out, rebut it."
        )
    rules += accounts.repairs_rule(run, folder)
    replies_rule = feedback.rule(run.progress, folder / exchange.REPLIES)
    if replies_rule and run.kind == "address":
        rules.append(replies_rule)
    split_rule = _split_rule(run, call) if phase == IMPLEMENT else None
    if split_rule:
        rules.append(split_rule)
    rules.append(
        "If you cannot continue without a decision that only the user can make, write the "
        f"question to {folder / exchange.QUESTION} and stop. The run may then wait for hours."
    )
    return rules


def _what_follows(pipeline: Pipeline) -> str:
    checks = (
        "When you finish, the project's checks run on your work."
        if pipeline.names("gate")
        else "loopd runs no checks after you, so test your work yourself."
    )
    review = (
        "A reviewer who has not seen this conversation judges the diff against the task."
        if pipeline.names("review")
        else "Its only reviewer is the user."
    )
    return f"{checks} {review}"


def _split_rule(run: Run, call: Call) -> str | None:
    if not guards.may_split(run):
        refused = run.progress.proposal is not None
        return "No split was approved. Do the scope in one piece." if refused else None
    return (
        "If your part is far too big to do well and to review in one step, write smaller scopes "
        f"for it to {call.exchange / exchange.SPLIT} and stop; a reviewer judges them. Start with "
        "`## Execution Shape`, `executionShape: multi_scope` and `## Execution Queue`, each on a "
        "line. Then give each a heading `### Scope N: Title`, from 1, and the bullets `Goal:`, "
        "`Verification:` (commands in backticks) and `Success Condition:`."
    )


def _planner_rules() -> list[str]:
    return [
        f'Your answer is one JSON object: {{"plan": "{examples.PLAN}", '
        f'"response": "{examples.RESPONSE}"}}.',
        "If no sound plan is possible without a decision that only the user can make, answer "
        '{"plan": "", "question": "..."}. The run may then wait for hours.',
    ]


def _reviewer_rules(run: Run, phase: str, call: Call, round: int) -> list[str]:
    folder = call.exchange
    rules = []
    if phase != PLAN_REVIEW:
        rules.append(
            f"The change is applied there. All of it is in {folder / exchange.DIFF}, and "
            f"{folder / exchange.INDEX} says at which line of that each file starts."
        )
        if round > 1 and not _is_all_new(folder):
            rules.append(
                f"What has changed since your last verdict is in {folder / exchange.DELTA}. "
                "Your summary is still about the whole change."
            )
    rules += [
        f"The verdict is one JSON object: {examples.VERDICT}",
        "`verdict` is APPROVED with an empty `blocking`, or CHANGES_REQUESTED with at least "
        "one blocking finding. Nits have the same shape. Nothing else that you say counts.",
    ]
    if any(earlier.review.verdict.blocking for earlier in run.progress.shown_to(phase)):
        rules.append(
            'To uphold an earlier finding, list it again with its id, as in "id": "F1". One that '
            "you leave out is closed. Give a new finding no id."
        )
    if docs_phase.depends_on(run, phase):
        rules.append(
            'With an approval, add "docs_needed": false if the whole change, not only what is new '
            "to you, leaves nothing to update in any README, manual, example or changelog. That "
            "saves the `docs` step. If in doubt, make it true."
        )
    if _judges_completion(run, phase):
        rules.append(
            'With an approval, add "complete": true if you have confirmed in the code that the '
            'completion condition is now met, and otherwise "complete": false, for one more scope.'
        )
    rules.append(
        "If you cannot read what you are to judge, do not approve: make that a blocking finding."
    )
    return rules


def _is_all_new(folder: Path) -> bool:
    """Return whether the whole diff stands in for what is new, as it does on another base."""
    delta = folder / exchange.DELTA
    return delta.exists() and filecmp.cmp(delta, folder / exchange.DIFF, shallow=False)
