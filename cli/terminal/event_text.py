"""Describes an event in a few words, for the live views and for `history`."""

from pathlib import PurePath

from loopd.cli.terminal import forge_text, merge_text
from loopd.cli.terminal.run_summary import DOCS_SKIPPED
from loopd.common.text import count, duration, listing
from loopd.statemachine import events, feedback, results
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events import Event
from loopd.statemachine.events.checks import (
    BaselineChecked,
    CheckFailedOnce,
    GateChangedFiles,
    SetupOutdated,
    SideStepDropped,
)
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.forge import ChangesRequested, ForgeEvent
from loopd.statemachine.events.merges import (
    AgentDenied,
    BranchFetched,
    BranchMerged,
    CommitProbed,
    CulpritFound,
)
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.events.questions import QuestionReferred, QuestionSettled
from loopd.statemachine.kinds import BRANCH_PRODUCTS
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.verdict import Verdict
from loopd.storage import clock


def describe_event(event: Event) -> str:
    if isinstance(event, CommitProbed):
        return _describe_gate(event.result, event.seconds)
    if isinstance(event, AgentDenied | BranchFetched | BranchMerged | CulpritFound):
        return merge_text.describe(event)
    if isinstance(event, ForgeEvent):
        return forge_text.describe(event)
    if isinstance(event, events.PhaseSkipped):
        return f"docs {DOCS_SKIPPED}" if event.by_reviewers else ""
    if isinstance(event, QuestionSettled):
        return f"the consultant answers: {event.advice}"
    if isinstance(event, QuestionReferred):
        return f"the consultant did not settle it: {event.why}"
    if isinstance(event, RunEscalated):
        return f"the escalation takes over, in place of a block: {event.stop.cause}"
    if isinstance(event, MessageReceived):
        return f"message: {event.message}"
    return _describe_other(event)


def _describe_other(event: Event) -> str:
    match event:
        case events.RunCreated():
            return _describe_creation(event)
        case events.HostChanged():
            return f"now on {event.host}"
        case events.StepStarted():
            return _describe_step_start(event)
        case events.StepEnded():
            return (
                (_describe_out_of_turn if event.is_out_of_turn else _describe_step_end)(event)
                + _left_out_suffix(event.work)
                + _reverted_suffix(event.set_aside)
                + _refused_suffix(event)
            )
        case SetupOutdated():
            return f"setup runs again, since {event.detail}"
        case events.RunStarted(new_base=RunBase() as new_base):
            start = f"from {new_base.base_branch} at {new_base.base[:10]}"
            return "; ".join(filter(None, (start, event.warning)))
        case events.RunBlocked() | events.RunDeferred():
            return _describe_stop(event)
        case events.ChangesAdopted():
            adopted = f"adopted changes from outside the run, now at {event.work.head[:10]}"
            return adopted + _left_out_suffix(event.work) + merge_text.base_suffix(event.new_base)
        case events.BranchMoved():
            return _describe_rebase(event)
        case events.PlanAccepted() | events.ScopeCompleted():
            return _describe_milestone(event)
        case events.RunResumed():
            return _describe_resume(event)
    return ""


def _describe_stop(event: events.RunBlocked | events.RunDeferred) -> str:
    if isinstance(event, events.RunDeferred) and event.stop.reason == "outage":
        return f"waiting for the end of an outage: {event.stop.detail}"
    return event.stop.detail


def _describe_milestone(event: events.PlanAccepted | events.ScopeCompleted) -> str:
    if isinstance(event, events.PlanAccepted):
        how = "as edited by hand" if event.edited else "accepted"
        return f"{_describe_plan(event.plan)}, {how}"
    met = "; the completion condition is met" if event.fulfilled else ""
    return f"scope {event.label} is done: {event.title}{met}"


def _describe_creation(event: events.RunCreated) -> str:
    product = event.pipeline.product
    subject = event.branch if product in BRANCH_PRODUCTS else f"a {product}"
    start = "queued" if event.queue_entry else f"from {event.base[:10]}"
    text = f"{subject} {start}"
    if event.origin:
        text = f"fork of {event.origin.run} at {event.origin.seq}, {text}"
    if event.host:
        text += f", on {event.host}"
    return text


def _describe_rebase(event: events.BranchMoved) -> str:
    base = event.new_base
    parts = [f"rebased on {base.base_branch} at {base.base[:10]}, as {event.branch}"]
    if event.conflict:
        parts.append(f"conflicts in {listing(event.conflict.paths)}")
    if event.warning:
        parts.append(event.warning)
    return "; ".join(parts)


def _describe_step_start(event: events.StepStarted) -> str:
    parts = [
        f"step {event.step}",
        event.is_side and f"{event.phase} runs beside it",
        event.engine and event.actor,
        event.escalated and "as the escalation",
        event.instead_of and f"since {event.instead_of}",
        event.continues and "continuing its conversation",
        event.baseline and "on the base commit, for comparison",
        event.shared_base and str(event.shared_base),
        event.proof and event.proof.outcome == "untried" and "on the base plus the test files",
        event.probes and f"on {event.probes[:10]}",
    ]
    return ", ".join(part for part in parts if part)


def _describe_out_of_turn(event: events.StepEnded) -> str:
    if isinstance(event, SideStepDropped):
        return f"{event.phase} is left for its turn: {event.detail}"
    return f"{event.phase}: {_describe_step_end(event)}"


def _describe_step_end(event: events.StepEnded) -> str:
    match event:
        case events.PhaseCompleted():
            return _describe_result(event.result, event)
        case CheckFailedOnce():
            return f"red, and is run once more: {event.result.failure}"
        case GateChangedFiles():
            return f"{_describe_gate_changes(event)}, and is run once more"
        case BaselineChecked():
            outcome = {True: "green", False: "already red", None: "could not be run"}[event.passed]
            return f"on the base commit: {outcome}"
        case events.VerdictMalformed():
            return f"malformed verdict: {event.problem}"
        case events.StepFailed() if event.fallback:
            return f"{event.fallback} takes over, since {event.stop.detail}"
        case events.UsageLimitHit() if event.fallback:
            return f"{event.detail}; {event.fallback} takes over"
        case events.StepFailed():
            return event.stop.detail
        case events.UsageLimitHit():
            return f"{event.detail}; waiting until {clock.local(event.wake_at)}"
        case events.WorktreeLost():
            return "the workspace is gone"
        case events.StepInterrupted():
            successor = f"; {event.fallback} takes over" if event.fallback else ""
            return f"interrupted: {event.detail}{successor}"
    return ""


def _describe_result(result: results.PhaseResult, event: events.StepEnded) -> str:
    match result:
        case results.Prepared() if result.failure:
            return f"setup fails on the change: {result.failure.failure}"
        case results.Prepared():
            return "ready" + _rewritten_suffix(result.rewritten)
        case results.Planned():
            return _describe_proposal(result.proposal)
        case results.Coded() if result.split:
            return f"proposes a split: {_describe_proposal(result.split)}"
        case results.Coded() if result.refusal:
            return f"the commit was refused: {result.refusal}"
        case results.Coded():
            return f"the branch is at {event.work.head[:10]}" if event.work else ""
        case results.Gated():
            return _describe_gate(result, event.seconds) + _rewritten_suffix(result.rewritten)
        case results.Proof():
            return _describe_proof(result)
        case results.Reviewed():
            return _describe_verdict(result.verdict)
        case results.Delivered():
            binaries = f"; new binary files: {listing(result.binaries)}" if result.binaries else ""
            return _describe_delivery(result) + binaries


def _describe_delivery(result: results.Delivered) -> str:
    if result.pushed:
        pushed = f"pushed {result.pushed[:10]}"
        return f"{pushed}; {result.pr_url}" if result.pr_url else pushed
    if result.tree:
        backup = f"; the earlier text is in {result.backup}" if result.backup else ""
        return f"wrote {PurePath(result.description).name}{backup}"
    return "the branch has changed since the checks"


def _describe_gate_changes(event: GateChangedFiles) -> str:
    if event.committed:
        return f"it rewrote {listing(event.committed)}"
    if event.put_back:
        return f"it has not made the same {listing(event.put_back)} again, so that stays committed"
    return "it writes new binary files of the commit"


def _describe_gate(result: results.Gated, seconds: float) -> str:
    if not result.passed:
        return f"red: {result.failure}"
    if result.reused:
        return "green before, with the same tree, commands and copied files"
    flaky = ", but flaky: it was red on the same tree" if result.flaky else ""
    return f"green in {duration(seconds)}{flaky}" if result.receipts else "nothing to run"


def _describe_proof(proof: results.Proof) -> str:
    text = {
        "red": f"red, so the base alone is tried: {proof.failure}",
        "proven": f"proven: the base is green, and with the test files {proof.failure}",
        "green": "green with only the test files, so they do not show the change",
        "only_tests": "the change has only test files, which pass on the code as it was",
        "no_tests": "nothing is proven: no test file is added or edited",
        "base_red": "nothing is proven: the base is red anyway",
    }.get(proof.outcome, f"nothing is proven: {proof.failure}")
    return f"as before, {text}" if proof.reused else text


def _describe_verdict(verdict: Verdict) -> str:
    if not verdict.approved:
        return f"changes requested: {count(len(verdict.blocking), 'blocking finding')}"
    nits = f", with {count(len(verdict.nits), 'nit')}" if verdict.nits else ""
    return f"approved{nits}" + ("; no docs needed" if verdict.docs_needed is False else "")


def _describe_proposal(proposal: results.Proposal) -> str:
    if proposal.plan:
        return _describe_plan(proposal.plan)
    return count(len(proposal.errors.blocking) if proposal.errors else 0, "format error")


def _describe_plan(plan: Plan) -> str:
    return "a recurring scope" if plan.recurs else count(len(plan.scopes) or 1, "scope")


def _left_out_suffix(work: results.Work | None) -> str:
    return f"; left out of the commits: {listing(work.left_out)}" if work and work.left_out else ""


def _refused_suffix(event: events.StepEnded) -> str:
    is_said = isinstance(event, events.StepFailed) or not event.refused_hosts
    return "" if is_said else f"; the sandbox refused {listing(event.refused_hosts)}"


def _reverted_suffix(set_aside: tuple[str, ...]) -> str:
    return f" (the reverted changes are in {listing(set_aside)})" if set_aside else ""


def _rewritten_suffix(rewritten: tuple[str, ...]) -> str:
    return f"; it rewrote {listing(rewritten)}" if rewritten else ""


def _describe_resume(event: events.RunResumed) -> str:
    comments = event.feedback.comments if isinstance(event, ChangesRequested) else ()
    places = [feedback.place(comment) or "the whole change" for comment in comments]
    options = {
        "comments": places and listing(places),
        "from": event.from_phase,
        "allow": ", ".join(event.allow),
        "waive": ", ".join(event.waive),
        "onto": event.onto,
        "update": event.update and "yes",
        **event.changed,
        "message": event.message,
    }
    return "; ".join(
        f"{name.replace('_', '-')}: {value}" for name, value in options.items() if value
    )
