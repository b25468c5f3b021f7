"""Summarizes who asked for, wrote, checked and changed a commit that a run made."""

from collections.abc import Iterator
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.queries import verify
from loopd.queries.provenance import commit_search
from loopd.queries.provenance.commit_search import CommitMatch, ReplayedRun
from loopd.queries.provenance.model import (
    AllowedPathView,
    GateView,
    GuidanceView,
    HumanEditView,
    Provenance,
    ReceiptView,
    ReviewView,
    TracedMemberView,
    TracedMergeView,
    WaiverView,
)
from loopd.statemachine import events, feedback, results
from loopd.statemachine.events import Entry
from loopd.statemachine.events.forge import ChangesRequested
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.run import Run
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.workspace.git import Git
from loopd.workspace.repository import Repository


def trace(database: Database, repository: Repository, revision: str) -> Provenance:
    """Return a commit's provenance, or raise `InputError` if no run made it."""
    git = repository.git
    commit = git.commit_of(revision)
    if not commit:
        raise InputError(f"there is no commit {revision!r} in {repository.root}. See `git log`.")
    match = commit_search.find_run(database, git, commit)
    if not match:
        raise InputError(
            f"no run in {database.name} is behind {commit[:10]}, by its id, its patch or its "
            "message. A person may have written it, or it may come from another machine."
        )
    source = _summarize(database, git, commit, match)
    merge = match.member_merge
    if not (merge and merge.merged and merge.member):
        return source
    member = commit_search.find_member(database, git, merge.member, merge.merged.commit)
    if not member:
        return source
    traced = _summarize(database, git, commit, member)
    is_judged = not merge.is_written or _is_approved(match)
    return replace(
        traced,
        approved=traced.approved and is_judged,
        integration=TracedMergeView(source.run, source.name, source.done, list(merge.conflicts)),
    )


def _summarize(database: Database, git: Git, commit: str, match: CommitMatch) -> Provenance:
    """Describe the run as it was when it was done with the commit, or else as it is now."""
    replay, done = match.replay, match.done_at is not None
    entries = replay.entries[: match.done_at]
    run = replay.runs[len(entries) - 1]
    progress = run.progress
    row = run_queries.find(database.home, run.id)
    members = list(_members(database, git, run))
    landed = [member for member in members if member.status in ("merged", "repaired")]
    by_loopd = _is_merged_by_loopd(run)
    adoption = run.created.adoption
    adopted = bool(adoption and match.kind == "id" and git.is_ancestor(commit, adoption.head))
    writers = (
        [] if by_loopd or adopted else [entry.actor for entry in entries if _wrote_code(entry)]
    )
    return Provenance(
        commit=commit,
        match=match.kind,
        run=run.id,
        name=run.created.name,
        status=row.status,
        done=done,
        approved=_is_approved(match) and all(member.approved for member in landed),
        head=progress.head,
        branch=run.created.branch,
        pr_url=run.pr_url or replay.runs[-1].pr_url,
        task=without_front_matter(run.frozen_inputs.task),
        asked_by=entries[0].actor,
        asked_at=entries[0].at,
        schedule=run_queries.find_batch(database.home, row.batch).schedule if row.batch else None,
        forked_from=run.created.origin.run if run.created.origin else None,
        written_by=list(dict.fromkeys(writers)),
        reviews=list(_last_reviews(run)),
        gates=list(_last_gates(run)),
        unchecked=list(run.pipeline.unchecked),
        human_edits=list(_human_edits(git, replay, len(entries))),
        guidance=[
            GuidanceView(entry.actor, entry.at, text)
            for entry in entries
            for text in _guidance(entry.event)
        ],
        waivers=list(_waivers(run)),
        allowed=[AllowedPathView(by, path) for path, by in progress.allowed_by.items()],
        damage=[damage.problem for damage in verify.verify_run(database, run.id).problems],
        integration=None,
        members=members,
        merged_by_loopd=by_loopd,
        adopted=adopted,
    )


def _is_approved(match: CommitMatch) -> bool:
    """Return whether the run was done with the commit, and all that it wrote itself is approved."""
    if match.done_at is None:
        return False
    run = match.replay.runs[match.done_at - 1]
    verdicts = {review.verdict for review in _last_reviews(run)}
    if run.pipeline.is_integration and not verdicts:
        return not run.progress.unreviewed
    return verdicts == {"APPROVED"}


def _is_merged_by_loopd(run: Run) -> bool:
    additions = run.progress.additions
    return run.progress.is_merge_of_approved and not any(each.is_written for each in additions)


def _members(database: Database, git: Git, run: Run) -> Iterator[TracedMemberView]:
    for member in run.progress.integration.members if run.progress.integration else ():
        match = member.head and commit_search.find_member(database, git, member.id, member.head)
        approved = _is_approved(match) if match else False
        yield TracedMemberView(member.id, member.name, member.status, member.head, approved)


def _guidance(event: events.Event) -> Iterator[str]:
    if isinstance(event, events.RunResumed | MessageReceived) and event.message:
        yield event.message
    if isinstance(event, ChangesRequested):
        yield from map(feedback.with_place, event.feedback.comments)


def _last_reviews(run: Run) -> Iterator[ReviewView]:
    for phase in run.pipeline.names("review"):
        last = run.progress.latest(phase)
        if last:
            yield ReviewView(
                phase=last.phase,
                round=last.number,
                reviewer=last.review.reviewer,
                tree=last.review.tree,
                verdict=last.review.verdict.verdict,
                summary=last.review.verdict.summary,
            )


def _last_gates(run: Run) -> Iterator[GateView]:
    # An integration runs its gates only in the clean check.
    for phase in run.pipeline.checks if run.pipeline.is_integration else run.pipeline.names("gate"):
        gate = run.progress.gate(phase)
        if gate:
            receipts = [
                ReceiptView(receipt.command, receipt.exit_code, receipt.seconds)
                for receipt in gate.receipts
            ]
            yield GateView(phase, gate.tree, gate.passed, receipts)


def _waivers(run: Run) -> Iterator[WaiverView]:
    for waiver in run.progress.waivers:
        finding = waiver.finding
        yield WaiverView(waiver.by, finding.issue, finding.file, finding.line, finding.id)


def _wrote_code(entry: Entry) -> bool:
    """Return whether the entry ends a step that wrote code, even if the step then failed."""
    event = entry.event
    if isinstance(event, events.PhaseCompleted):
        return isinstance(event.result, results.Coded)
    if isinstance(event, events.StepFailed | events.UsageLimitHit):
        return bool(event.work and event.work.draft)
    return False


def _human_edits(git: Git, replay: ReplayedRun, end: int) -> Iterator[HumanEditView]:
    for entry, before in zip(replay.entries[1:end], replay.runs, strict=False):
        if isinstance(entry.event, events.ChangesAdopted):
            head = entry.event.work.head
            revisions = [head, f"^{before.progress.head}"]
            if entry.event.new_base:
                revisions.append(f"^{entry.event.new_base.base}")
            if before.progress.merging and before.progress.merging.merged:
                revisions.append(f"^{before.progress.merging.merged.commit}")
            log = git.ask("log", "--reverse", "--format=%h %aN: %s", *revisions, "--") or ""
            yield HumanEditView(entry.actor, entry.at, head, log.splitlines())
