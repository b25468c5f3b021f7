"""The rules that end every prompt, whatever its template: where things are, and how to answer."""

from loopd.common.markdown import bullets
from loopd.common.text import listing
from loopd.providers.engine import Call
from loopd.runner.base import plans
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.git import changes, leftovers
from loopd.runner.prompts import exchange
from loopd.statemachine import guards
from loopd.statemachine.run import Run
from loopd.statemachine.states import IMPLEMENT, PLAN_REVIEW

_VERDICT_EXAMPLE = (
    '{"verdict": "CHANGES_REQUESTED", "summary": "...", '
    '"blocking": [{"file": "a.py", "line": 42, "issue": "..."}], "nits": []}'
)
Rules = list[object]


def contract(
    context: Context, phase: str, selection: EngineSelection, call: Call, round: int
) -> str:
    if selection.role == "coder":
        rules = _coder(context, phase, selection, call, round)
    else:
        own = (
            _planner()
            if selection.role == "planner"
            else _reviewer(context.run, phase, call, round)
        )
        code = f"The code is in {call.cwd}. It is a plain copy without git; you may only read it."
        rules = [code, *own, selection.engine.how_to_answer(call)]
    return f"## Rules from loopd\n\n{bullets([rule for rule in rules if rule])}"


def judges_completion(run: Run, phase: str) -> bool:
    active_plan = run.progress.active_plan
    recurring = (
        active_plan is not None and active_plan.plan.recurs and active_plan.scope is not None
    )
    return recurring and phase == plans.judge_of_completion(run.pipeline)


def _coder(
    context: Context, phase: str, selection: EngineSelection, call: Call, round: int
) -> Rules:
    run, protect, place = context.run, context.config.protect, call.exchange
    from_setup = changes.printable(leftovers.paths(context))
    return [
        f"Work only in {call.cwd}, a git worktree on the branch {run.created.branch}. "
        f"`git diff {run.review_base}` shows the change so far. The task is also in "
        f"{place / exchange.TASK}.",
        "loopd commits what you leave there. Write the commit message, in the project's style, "
        f"to {place / exchange.MESSAGE}.",
        "Do not push, stash, switch branches or rewrite history: the repository is shared with "
        "the user. Background processes are ended when you finish.",
        selection.sandboxed
        and "A sandbox lets you write only there, in $TMPDIR and in the files named here. Git "
        "can show things, but cannot stage or commit.",
        protect and f"Do not change these protected paths: {listing(protect, 50)}.",
        from_setup and f"Setup made these, which are never committed: {listing(from_setup, 20)}.",
        any(earlier.is_open for earlier in run.progress.rounds)
        and f"Write your answers to the findings to {place / exchange.RESPONSE.format(round)}. "
        'Start each on a new line with its id, as in "F1: fixed, by ..." or "F2: rebutted, '
        'because ...".',
        phase == IMPLEMENT and _about_splitting(run, call),
        "If you cannot go on without a decision that only the user can make, write the "
        f"question to {place / exchange.QUESTION} and stop. The run may then wait for hours.",
    ]


def _about_splitting(run: Run, call: Call) -> str | None:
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


def _planner() -> Rules:
    return [
        'Your answer is one JSON object: {"plan": "the whole plan, as Markdown", "response": '
        '"your answer to each finding, by its id, if there are any"}.',
        "If no sound plan is possible without a decision that only the user can make, answer "
        '{"plan": "", "question": "..."}. The run may then wait for hours.',
    ]


def _reviewer(run: Run, phase: str, call: Call, round: int) -> Rules:
    place, of_code = call.exchange, phase != PLAN_REVIEW
    return [
        of_code
        and f"The change is applied there. All of it is in {place / exchange.DIFF}, and "
        f"{place / exchange.INDEX} says at which line of that each file starts.",
        of_code
        and round > 1
        and f"What has changed since your last verdict is in {place / exchange.DELTA}.",
        f"The verdict is one JSON object: {_VERDICT_EXAMPLE}",
        "`verdict` is APPROVED with an empty `blocking`, or CHANGES_REQUESTED with at least "
        "one blocking finding. Nits have the same shape. Nothing else that you say counts.",
        any(earlier.review.verdict.blocking for earlier in run.progress.shown_to(phase))
        and 'To uphold an earlier finding, list it again with its id, as in "id": "F1". One that '
        "you leave out is closed. Give a new finding no id.",
        judges_completion(run, phase)
        and 'With an approval, add "complete": true if you have confirmed in the code that the '
        'completion condition now holds, and otherwise "complete": false, for one more scope.',
        "If you cannot read what you are to judge, do not approve: make that a blocking finding.",
    ]
