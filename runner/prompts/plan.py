"""What a prompt says about the plan: the current scope, the whole plan, or a proposal."""

from loopd.common.markdown import ITEM, SECTION, bullets, fenced, paragraphs
from loopd.common.text import one_line, shorten
from loopd.runner.base import plan_text
from loopd.runner.base.context import Context
from loopd.statemachine.plans.model import ActivePlan, Scope
from loopd.statemachine.states import PLAN, PLAN_REVIEW

FORMAT = """\
A plan is Markdown. It may start with a title and with sections of its own, such as `## Goal` and
`## Constraints`. Then it has one of three shapes.

For a known list of scopes, numbered from 1 with no gaps:

```md
## Execution Shape

executionShape: multi_scope

## Execution Queue

### Scope 1: A short title
- Goal: What to change, and where.
- Verification: `a shell command`, `another`
- Success Condition: What is true when it is done.
```

For work that fits in one scope, the section `## Execution Shape` with `executionShape: one_shot`,
and no queue.

For one step that repeats an unknown number of times, `executionShape: multi_scope_unknown`, then
`## Execution Loop` with one `### Recurring Scope` that has the same three bullets, and then
`## Completion Condition` with a rule that a reader of the code can check.

A Verification of nothing but code spans is run by loopd with `/bin/sh` at the top of the
repository, after that scope and after every later one, and must exit with 0. One that has any other
words in it is not run, and is left to the reviewer."""


def introduction(context: Context, phase: str) -> str | None:
    """Return the text that says which part of the plan this step is about.

    It comes before the template, because it narrows what the template calls the task.
    """
    active_plan = context.run.progress.active_plan
    if active_plan is None or phase == PLAN:
        done = _finished_scopes(context)
        if not done:
            return None
        return paragraphs(["## The task is being planned again", _REPLANNING, done])
    if phase == PLAN_REVIEW:
        return _split_instructions(context, active_plan)
    reviewing = phase in context.run.pipeline.names("review")
    if active_plan.scope:
        instructions = _FOR_A_REVIEWER if reviewing else _FOR_A_CODER
        scope = _current_scope(context, active_plan, active_plan.scope)
        later_parts = _later_parts(context, active_plan)
        return paragraphs([scope, instructions, _finished_scopes(context), later_parts])
    if active_plan.closing:
        instructions = _LAST_REVIEW if reviewing else _ALL_SCOPES_DONE
        return paragraphs(["## The whole plan", instructions, _finished_scopes(context)])
    return None


def notes(context: Context, phase: str) -> list[str | None]:
    """Return the sections with the plan, the proposal and the format that the phase needs."""
    progress = context.run.progress
    sections: list[str | None] = []
    if progress.active_plan and progress.active_plan.plan.text != context.run.frozen_inputs.task:
        text = plan_text.unmasked(context, progress.active_plan.plan.text)
        if text != context.inputs.task:
            sections.append(f"## The plan for the task\n\n{fenced(text)}")
    if progress.proposal:
        heading = "The proposal to judge" if phase == PLAN_REVIEW else "The earlier proposal"
        sections.append(
            f"## {heading}\n\n{fenced(plan_text.unmasked(context, progress.proposal.text))}"
        )
    if phase in (PLAN, PLAN_REVIEW):
        sections.append(f"## The format of a plan\n\n{FORMAT}")
    return sections


_FOR_A_CODER = (
    "The task below is a plan, or has one, and it is carried out one scope at a time. Your part is "
    "this scope alone: where the text below says to do the task, do this. Leave later scopes to "
    "the coders who come after you, and keep the earlier ones working."
)
_FOR_A_REVIEWER = (
    "The task below is carried out one scope at a time, and the diff shows this scope's work. "
    "Where the text below speaks of the task, judge by this scope's Goal, Verification and Success "
    "Condition. What belongs to a later scope is not missing. If the diff is empty, approve only "
    "if the code meets the scope as it stands."
)
_REPLANNING = (
    "The work of these scopes of an earlier plan is in the code. The new plan runs from its own "
    "first scope, and need only cover what is left."
)
_ALL_SCOPES_DONE = "All scopes are done. The task is the whole plan."
_LAST_REVIEW = (
    "This is the last review. Each scope has been approved by itself, and the diff shows them all. "
    "Judge the whole change against the whole plan and the task: what fell between two scopes, "
    "what a later one undid, and what was put off and never done. Do not reopen matters of detail."
)


def _current_scope(context: Context, active_plan: ActivePlan, scope: Scope) -> str:
    position = (
        f"step {active_plan.done + 1} of {active_plan.total}"
        if active_plan.total
        else "the recurring scope"
    )
    completion = plan_text.unmasked(context, active_plan.plan.completion)
    ending = f"The completion condition:\n{completion}" if completion else None
    heading = f"## The current scope: Scope {scope.label}: {scope.title} ({position})"
    return paragraphs([heading, plan_text.unmasked(context, scope.text), ending])


def _split_instructions(context: Context, active_plan: ActivePlan) -> str:
    return paragraphs(
        [
            _current_scope(context, active_plan, active_plan.scope)
            if active_plan.scope
            else "## A split",
            "The coder finds this part of the plan too big for one step, and proposes to replace "
            "it with smaller scopes. Judge the proposal against this part alone. Reject it if it "
            "drops or adds anything, or if the work fits in one step after all.",
        ]
    )


def _finished_scopes(context: Context) -> str | None:
    """Return the summary of each finished scope, which is all that a new coder knows of them."""
    done = [(stage.scope, stage.summary) for stage in context.run.progress.stages if stage.scope]
    if not done:
        return None
    width = min(ITEM, SECTION // len(done))
    lines = [
        one_line(f"Scope {scope.label}: {scope.title}. {summary}", width) for scope, summary in done
    ]
    return f"Done so far:\n{shorten(bullets(lines, len(lines)), SECTION)}"


def _later_parts(context: Context, active_plan: ActivePlan) -> str | None:
    """Return the parts of a split scope that come after the current one.

    The plan's text does not show the split, so without them the rest of the scope looks forgotten.
    """
    parent_label, dot, _ = (active_plan.scope.label if active_plan.scope else "").partition(".")
    later = [
        f"Scope {part.label}: {part.title}\n{plan_text.unmasked(context, part.text)}"
        for part in active_plan.plan.scopes[active_plan.done + 1 :]
        if dot and part.label.startswith(f"{parent_label}.")
    ]
    if not later:
        return None
    parts = shorten(bullets(later), SECTION)
    return f"Scope {parent_label} was split. These parts come later:\n{parts}"
