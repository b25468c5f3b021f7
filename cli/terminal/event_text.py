"""An event in a few words, for the live view and for `history`."""

from pathlib import PurePath

from loopd.common.text import count, duration, listing
from loopd.statemachine import events, results
from loopd.statemachine.events import Event
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.verdict import Verdict
from loopd.storage import clock


def describe_event(event: Event) -> str:
    match event:
        case events.RunCreated():
            origin = event.origin and f"fork of {event.origin.run} at {event.origin.seq}, "
            product = event.pipeline.product
            made = event.branch if product == "branch" else f"a {product}"
            start = "queued" if event.queue_entry else f"from {event.base[:10]}"
            return f"{origin or ''}{made} {start}" + f", on {event.host}" * bool(event.host)
        case events.HostChanged():
            return f"now on {event.host}"
        case events.StepStarted():
            return _started(event)
        case events.StepEnded():
            kept = f" (what was undone is in {listing(event.set_aside)})" * bool(event.set_aside)
            return _ended(event) + kept
        case events.RunStarted(new_base=events.RunBase() as new_base):
            start = f"from {new_base.base_branch} at {new_base.base[:10]}"
            return "; ".join(filter(None, (start, event.warning)))
        case events.RunBlocked() | events.RunDeferred():
            return event.stop.detail
        case events.ChangesAdopted():
            return f"took in the user's changes, now at {event.work.head[:10]}"
        case events.BranchMoved():
            return _moved(event)
        case events.PlanAccepted():
            return f"{_shape(event.plan)}, {'as edited by hand' if event.edited else 'accepted'}"
        case events.ScopeCompleted():
            met = "; the completion condition holds" * event.fulfilled
            return f"scope {event.label} is done: {event.title}{met}"
        case events.RunResumed():
            return _resumed(event)
    return ""


def _moved(event: events.BranchMoved) -> str:
    base = event.new_base
    parts = (
        f"replayed on {base.base_branch} at {base.base[:10]}, as {event.branch}",
        event.conflict and f"conflicts in {listing(event.conflict.paths)}",
        event.warning,
    )
    return "; ".join(part for part in parts if isinstance(part, str))


def _started(event: events.StepStarted) -> str:
    parts = [
        f"step {event.step}",
        event.engine and event.actor,
        event.instead_of and f"since {event.instead_of}",
        event.continues and "continuing its conversation",
        event.baseline and "on the base commit, for comparison",
    ]
    return ", ".join(part for part in parts if part)


def _ended(event: events.StepEnded) -> str:
    match event:
        case events.PhaseCompleted():
            return _result(event.result, event)
        case events.BaselineChecked():
            colour = {True: "green", False: "already red", None: "could not be tried"}[event.passed]
            return f"on the base commit: {colour}"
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
            return "the worktree is gone"
        case events.StepInterrupted():
            return f"interrupted: {event.detail}"
    return ""


def _result(result: results.PhaseResult, event: events.StepEnded) -> str:
    match result:
        case results.Prepared():
            return "ready" + _undone(result.rewritten)
        case results.Planned():
            return _proposal(result.proposal)
        case results.Coded() if result.split:
            return f"proposes a split: {_proposal(result.split)}"
        case results.Coded() if result.refusal:
            return f"the commit was refused: {result.refusal}"
        case results.Coded():
            return f"the branch is at {event.work.head[:10]}" if event.work else ""
        case results.Gated():
            return _gate(result, event.seconds) + _undone(result.rewritten)
        case results.Reviewed():
            return _verdict(result.verdict)
        case results.Delivered() if result.pushed:
            return f"pushed {result.pushed[:10]}" + f"; {result.pr_url}" * bool(result.pr_url)
        case results.Delivered() if result.tree:
            kept = f"; the earlier text is in {result.backup}" if result.backup else ""
            return f"wrote {PurePath(result.description).name}{kept}"
        case results.Delivered():
            return "the branch has changed since the checks"


def _gate(result: results.Gated, seconds: float) -> str:
    if not result.passed:
        return f"red: {result.failure}"
    return f"green in {duration(seconds)}" if result.receipts else "nothing to run"


def _verdict(verdict: Verdict) -> str:
    if not verdict.approved:
        return f"changes requested: {count(len(verdict.blocking), 'blocking finding')}"
    return "approved" + (f", with {count(len(verdict.nits), 'nit')}" if verdict.nits else "")


def _proposal(proposal: results.Proposal) -> str:
    if proposal.plan:
        return _shape(proposal.plan)
    return count(len(proposal.errors.blocking) if proposal.errors else 0, "format error")


def _shape(plan: Plan) -> str:
    return "a recurring scope" if plan.recurs else count(len(plan.scopes) or 1, "scope")


def _undone(rewritten: tuple[str, ...]) -> str:
    return f"; it rewrote {listing(rewritten)}" if rewritten else ""


def _resumed(event: events.RunResumed) -> str:
    given = {
        "from": event.from_phase,
        "allow": ", ".join(event.allow),
        "waive": ", ".join(event.waive),
        "onto": event.onto,
        **event.changed,
        "message": event.message,
    }
    return "; ".join(f"{name.replace('_', '-')}: {value}" for name, value in given.items() if value)
