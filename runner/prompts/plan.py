"""What a prompt says about the plan: the scope in hand, the whole plan, or one to be judged."""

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


def lead(context: Context, phase: str) -> str | None:
    """Stands before the template, since it narrows what the template calls the task."""
    active_plan, pipeline = context.run.progress.active_plan, context.run.pipeline
    if active_plan is None or phase == PLAN:
        done = _behind(context)
        return done and paragraphs(["## The task is being planned again", _AGAIN, done])
    if phase == PLAN_REVIEW:
        return _about_a_split(context, active_plan)
    reviewing = phase in pipeline.names("review")
    if active_plan.scope:
        about = _FOR_A_REVIEWER if reviewing else _FOR_A_CODER
        scope = _scope(context, active_plan, active_plan.scope)
        return paragraphs([scope, about, _behind(context), _other_parts(context, active_plan)])
    if active_plan.closing:
        about = _LAST_REVIEW if reviewing else "All scopes are done. The task is the whole plan."
        return paragraphs(["## The whole plan", about, _behind(context)])
    return None


def notes(context: Context, phase: str) -> list[str | None]:
    progress = context.run.progress
    found: list[str | None] = []
    if progress.active_plan and progress.active_plan.plan.text != context.run.frozen_inputs.task:
        text = plan_text.unmasked(context, progress.active_plan.plan.text)
        if text != context.inputs.task:
            found.append(f"## The plan for the task\n\n{fenced(text)}")
    if progress.proposal:
        heading = "The proposal to judge" if phase == PLAN_REVIEW else "The earlier proposal"
        found.append(
            f"## {heading}\n\n{fenced(plan_text.unmasked(context, progress.proposal.text))}"
        )
    if phase in (PLAN, PLAN_REVIEW):
        found.append(f"## The format of a plan\n\n{FORMAT}")
    return found


_FOR_A_CODER = (
    "The task below is a plan, or has one, and it is carried out one scope at a time. Your part is "
    "this scope alone: where the text below says to do the task, do this. Leave later scopes to "
    "the coders who come after you, and keep the earlier ones working."
)
_FOR_A_REVIEWER = (
    "The task below is carried out one scope at a time, and the diff holds this scope's work. "
    "Where the text below speaks of the task, judge by this scope's Goal, Verification and Success "
    "Condition. What belongs to a later scope is not missing. If the diff is empty, approve only "
    "if the code meets the scope as it stands."
)
_AGAIN = (
    "The work of these scopes of an earlier plan is in the code. The new plan runs from its own "
    "first scope, and need only cover what is left."
)
_LAST_REVIEW = (
    "This is the last review. Each scope has been approved by itself, and the diff holds them all. "
    "Judge the whole change against the whole plan and the task: what fell between two scopes, "
    "what a later one undid, and what was put off and never done. Do not reopen matters of detail."
)


def _scope(context: Context, active_plan: ActivePlan, scope: Scope) -> str:
    place = (
        f"step {active_plan.done + 1} of {active_plan.total}"
        if active_plan.total
        else "the recurring scope"
    )
    completion = plan_text.unmasked(context, active_plan.plan.completion)
    ending = f"The completion condition:\n{completion}" if completion else None
    heading = f"## The current scope: Scope {scope.label}: {scope.title} ({place})"
    return paragraphs([heading, plan_text.unmasked(context, scope.text), ending])


def _about_a_split(context: Context, active_plan: ActivePlan) -> str:
    return paragraphs(
        [
            _scope(context, active_plan, active_plan.scope) if active_plan.scope else "## A split",
            "The coder finds this part of the plan too big for one step, and proposes to replace "
            "it with smaller scopes. Judge the proposal against this part alone. Reject it if it "
            "drops or adds anything, or if the work fits in one step after all.",
        ]
    )


def _behind(context: Context) -> str | None:
    """A fresh coder knows of the earlier scopes only what their coders said."""
    done = [(s.scope, s.summary) for s in context.run.progress.stages if s.scope]
    width = min(ITEM, SECTION // (len(done) or 1))
    lines = [one_line(f"Scope {s.label}: {s.title}. {said}", width) for s, said in done]
    return f"Done so far:\n{shorten(bullets(lines, len(lines)), SECTION)}" if lines else None


def _other_parts(context: Context, active_plan: ActivePlan) -> str | None:
    """The plan's text knows of no split, so without these the rest of the scope looks forgotten."""
    whole, dot, _ = (active_plan.scope.label if active_plan.scope else "").partition(".")
    later = [
        f"Scope {part.label}: {part.title}\n{plan_text.unmasked(context, part.text)}"
        for part in active_plan.plan.scopes[active_plan.done + 1 :]
        if dot and part.label.startswith(f"{whole}.")
    ]
    if not later:
        return None
    return f"Scope {whole} was split. These parts come later:\n{shorten(bullets(later), SECTION)}"
