"""`implement`, `address`, `docs` and custom agent phases: a coder works, and loopd commits."""

from loopd.common.errors import InputError
from loopd.common.markdown import ITEM, SECTION, paragraphs
from loopd.common.text import listing, one_line, shorten
from loopd.providers.engine import Outcome
from loopd.runner.base import commit_messages, examples, plans
from loopd.runner.base.context import Context, Launch
from loopd.runner.git import changes, large_files, recovery
from loopd.runner.git.paths import printable
from loopd.runner.phases import agent_step, coder_account
from loopd.runner.prompts import accounts, exchange
from loopd.statemachine import feedback, guards
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import (
    PhaseCompleted,
    QuestionAsked,
    StepEnded,
    StepFailed,
    StepInterrupted,
)
from loopd.statemachine.results import Coded, Proposal, Work
from loopd.statemachine.states import ADDRESS, IMPLEMENT
from loopd.workspace import checkout, files, textfile
from loopd.workspace.steps import Exit
from loopd.workspace.workspace import Status

RESPONSES = exchange.RESPONSE.format("*")
MAX_FILE_BYTES = 1 << 20
MAX_TEXT = SECTION // 2


def build(context: Context) -> Launch:
    progress = context.run.progress
    context.workspace.git_dir.inherit_refs(but=context.branch.name)
    checkout.disable_submodule_pushes(context.workspace.git)
    if not (context.run.conversation or progress.draft or progress.withheld):
        place = exchange.folder(context, "coder")
        names = (exchange.MESSAGE, exchange.REPLIES, accounts.ACCOUNT, accounts.REPAIRS)
        for answer in (*(place / name for name in names), *place.glob(RESPONSES)):
            files.remove(answer)
    return agent_step.launch(context, agent_step.prompt_for(context, context.phase))


def conclude(context: Context, exit: Exit) -> StepEnded:
    outcome = agent_step.read_outcome(context, exit)
    status, blank = recovery.restore_blank_files(context, exit, _take_back(context))
    unfinished = agent_step.failure(context, exit, outcome) or _question(context, outcome)
    if exit.breach:  # even if it has finished, what it has left may be too large to commit
        unfinished = StepInterrupted(conversation=agent_step.conversation_of(context, outcome))
    if unfinished:
        kept = changes.save_work(context, status, by_coder=True, at_a_limit=bool(exit.breach))
        if exit.ended == "lost" and (status.dirty or status.head != context.run.progress.head):
            kept = kept.replace(lost=True, blank=printable(blank[:50]))
        return agent_step.with_usage(unfinished, outcome).replace(work=kept)

    refusal = None
    if not large_files.reason_to_withhold(context, status):
        refusal, status = _commit(context)
    work = changes.save_work(context, status, by_coder=True)
    if work.withheld:
        refusal = paragraphs([work.withheld.problem, refusal])
    result = Coded(
        summary=outcome.text,
        response=_response(context),
        replies=_replies(context),
        refusal=refusal and agent_step.clip(context, refusal),
        split=_split(context),
    )
    result = coder_account.added(
        context,
        result,
        work,
        heard=outcome.heard,
        account=_read_masked(context, accounts.ACCOUNT),
        repairs=_read_masked(context, accounts.REPAIRS),
    )
    event = _no_change(context, work, outcome, result) or PhaseCompleted(result=result)
    return agent_step.with_usage(event, outcome).replace(work=work)


def _commit(context: Context) -> tuple[str | None, Status]:
    """Commit the coder's changes. Return why that was refused, if it was, and the new status."""
    message = commit_messages.for_coder(context, _read_masked(context, exchange.MESSAGE))
    attempt = changes.commit(context, message)
    if attempt.refusal or not attempt.status.dirty:
        return attempt.refusal, attempt.status
    context.workspace.restore(context.aside)  # a hook may change files even on the second try
    return None, context.workspace.status()


def _take_back(context: Context) -> Status:
    """Undo what the coder has done to git's settings and to HEAD, and return the status."""
    workspace = context.workspace
    if workspace.git_dir.is_ours:
        workspace.settings.restore()
    if context.branch.is_rebasing():
        context.branch.abort_rebase(context.aside_ref)
        context.aside.mkdir(exist_ok=True)
    return changes.take(context)


def _question(context: Context, outcome: Outcome) -> StepEnded | None:
    question = _read_masked(context, exchange.QUESTION)
    if not question:
        return None
    return QuestionAsked(
        stop=Stop(reason="needs_input", detail=question, remedy='--message "YOUR ANSWER"'),
        conversation=agent_step.conversation_of(context, outcome),
    )


def _split(context: Context) -> Proposal | None:
    text = _read(context, exchange.SPLIT)
    if text.strip() and guards.may_split(context.run):
        return plans.propose(context, text)
    return None


def _no_change(context: Context, work: Work, outcome: Outcome, result: Coded) -> StepEnded | None:
    """Return a failure if the coder had to change something and did not.

    `address` need not, since the coder may disagree instead. Nor need a scope, which an earlier
    one may have met, as long as a reviewer is there to say so.
    """
    run = context.run
    if run.progress.merging:  # the merge commit is a change, whatever its files
        return None
    expected = run.state in (IMPLEMENT, ADDRESS) and IMPLEMENT in run.pipeline.names()
    unchanged = expected and work.tree == run.created.base_tree
    if run.created.adoption and run.state == IMPLEMENT:
        unchanged = unchanged or work.head == run.created.adoption.head
    if run.progress.scope and run.progress.active_plan:
        judged = plans.judge_of_completion(run.pipeline) and not outcome.denials
        unchanged = expected and not judged and work.tree == run.progress.active_plan.base_tree
    denied = run.state == ADDRESS and work.tree == run.progress.tree and outcome.denials
    if result.refusal or result.split or not (unchanged or (denied and not result.response)):
        return None
    lines = [
        "the coder changed nothing"
        if work.tree == run.progress.tree
        else "the coder undid the whole change"
    ]
    if outcome.denials:
        denials = [one_line(agent_step.clip(context, denial)) for denial in outcome.denials]
        lines.append(f"It was denied: {listing(denials)}")
    if outcome.text:
        lines.append(f"It said: {one_line(outcome.text, 600)}")
    return StepFailed(stop=Stop(reason="no_change", detail="\n".join(lines)))


def _response(context: Context) -> str:
    """Return the answers to the findings. The more there are, the more room they get."""
    rounds = context.run.progress.rounds
    findings = len(rounds[-1].review.verdict.blocking) if rounds else 0
    text = _read_masked(context, RESPONSES, max(MAX_TEXT, ITEM * findings))
    return examples.without_copied_answers(text)


def _replies(context: Context) -> str:
    """Return the answers to the comments. Each is shortened alone, so it displaces no other."""
    comments = sum(not each.is_delivered for each in feedback.numbered(context.run.progress))
    text = _read_masked(context, exchange.REPLIES, MAX_FILE_BYTES)
    text = "".join(shorten(answer, MAX_TEXT) for answer in feedback.split_answers(text))
    return examples.without_copied_answers(shorten(text, MAX_TEXT * (comments + 1)))


def _read_masked(context: Context, pattern: str, most: int = MAX_TEXT) -> str:
    return agent_step.clip(context, _read(context, pattern), most)


def _read(context: Context, pattern: str) -> str:
    """Return what the coder wrote into its exchange folder under this name."""
    paths = sorted(exchange.folder(context, "coder").glob(pattern))
    data = b"\n".join(files.read_left_by_agent(path, MAX_FILE_BYTES) or b"" for path in paths)
    try:
        return textfile.decode(data, pattern)
    except InputError:
        return data.decode(errors="replace")
