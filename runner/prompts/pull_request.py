"""Formats a run's result as Markdown: a pull request's description, or a review's report."""

import re
from collections.abc import Sequence

from loopd.common import titles
from loopd.common.markdown import ITEM, SECTION, bullets, paragraphs
from loopd.common.text import count, listing, one_line, shorten
from loopd.runner.prompts import (
    accounts,
    consultation,
    escalation,
    evidence,
    merges,
    outcomes,
    proof,
)
from loopd.statemachine import docs_phase, findings
from loopd.statemachine.masked_paths import stands_for
from loopd.statemachine.progress import Round
from loopd.statemachine.run import Run
from loopd.statemachine.states import REVIEW_DRAFT, REVIEW_JUDGE
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace import diffs
from loopd.workspace.forges import references
from loopd.workspace.git import Git

# Outside code, Markdown would take `<script>` in a task or a finding for HTML.
_TAG = re.compile(r"(?P<code>(?P<ticks>`{3,})[^`]*(?P=ticks)|`[^`\n]+`)|<(?=[A-Za-z/!?])")


def describe(
    home: Home, git: Git, run: Run, changed: list[diffs.ChangedFile], weakened: Sequence[str]
) -> str:
    """Return the description of the run's pull request."""
    progress = run.progress
    created = run.created
    latest = list(filter(None, map(progress.latest, run.pipeline.names("review"))))
    ignored = sorted({path for round in latest for path in round.review.uncommitted})
    parts = {
        "Task": _task(home, run),
        "Members": _members(run),
        "Written for the merges": bullets(
            [merges.describe(run, each) for each in progress.additions if each.is_written]
        ),
        "Scopes": _scopes(run),
        "Later guidance": bullets(progress.guidance),
        "Questions that the consultant answered, and no person": consultation.for_pull_request(run),
        "Escalation": escalation.description(run),
        "Change": _change(run, changed),
        "Repairs beyond the task": accounts.base_repairs(run),
        "Gate": _gates(run),
        "Whether the tests show the change": proof.description(run),
        "Flaky checks": evidence.flaky_checks(run),
        "Review": _reviews(run),
        "Open nits": bullets(outcomes.open_nits(git, run)) or "None.",
        "Tests and checks that this change may weaken": bullets(weakened),
        "New binary files": bullets(diffs.new_binaries(changed)),
        "Files that the gate makes, which are not committed": bullets(_made_by_gates(run, changed)),
        "Ignored files that the gate could see, and the branch lacks": bullets(ignored),
        "Overruled by a person": bullets(overrulings(run)),
    }
    return _document(
        titles.title(run.frozen_inputs.task),
        parts,
        f"loopd run `{run.id}`: `{run.remote_branch}` at {progress.head}, from "
        f"`{created.base_branch}` at {created.base}.",
    )


def _task(home: Home, run: Run) -> str:
    """Return the task, or the lines that close its issues.

    An issue's text is not repeated, since a forge would act on the closing keywords in it.
    """
    integration = run.progress.integration
    if integration:
        ids = [member.id for member in integration.with_status("merged", "repaired")]
        rows = run_queries.by_id(home, ids)
        urls = dict.fromkeys(rows[id].issue_url for id in ids if id in rows)
        return paragraphs(references.closing_line(url) for url in urls if url)
    if run.adopted and run.adopted.pr_url and run.adopted.description is None:
        return ""  # it is the pull request's own description
    if run.created.issue:
        return references.closing_line(run.created.issue.url)
    task = shorten(run.frozen_inputs.task, SECTION)
    # A quoted keyword closes nothing, and the user's own task means what it says.
    on_gitlab = run.frozen_inputs.config.get("publish") == "gitlab"
    closed = (
        [] if run.created.adoption else references.closing_references(task, on_gitlab=on_gitlab)
    )
    return paragraphs([_quoted(task), *(f"Closes {issue}" for issue in dict.fromkeys(closed))])


def overrulings(run: Run) -> list[str]:
    """Return a line for each finding that a person has waived, and each path they have allowed."""
    progress = run.progress
    return [
        *(
            f"{waiver.by} waived {one_line(str(waiver.finding), 600)}"
            for waiver in progress.waivers
        ),
        *(
            f"{by or 'The user'} allowed {_allowed(run, path)}"
            for path, by in progress.allowed_by.items()
        ),
    ]


def _allowed(run: Run, path: str) -> str:
    if any(stands_for(protected, path) for protected in run.progress.protected):
        return f"a change to the protected path {path}"
    return f"{path} to be committed, whatever it contains"


def review(run: Run) -> str:
    """Return the report of `loopd review`."""
    drafted = run.progress.latest(REVIEW_DRAFT)
    judged = run.progress.latest(REVIEW_JUDGE)
    assert drafted is not None and judged is not None
    verdict = judged.review.verdict
    span = f"{run.created.base[:10]}..{run.progress.head[:10]}"
    upheld = {finding.id for finding in verdict.blocking}
    dropped = [finding for finding in drafted.review.verdict.blocking if finding.id not in upheld]
    parts = {
        "Summary": _quoted(verdict.summary),
        "Blocking": bullets(verdict.blocking, len(verdict.blocking)),
        "Nits": bullets(verdict.nits, len(verdict.nits)),
        "Tests and checks that these commits may weaken": bullets(judged.review.weakened),
        "Drafted as blocking, and not upheld": bullets(dropped),
    }
    return _document(
        f"Review of {span}: {count(len(verdict.blocking), 'blocking finding')}",
        parts,
        f"loopd run `{run.id}`: drafted by {drafted.review.reviewer}, judged by "
        f"{judged.review.reviewer}. No tests were run.",
    )


def _document(title: str, parts: dict[str, str], footer: str) -> str:
    body = (f"## {heading}\n\n{text}" for heading, text in parts.items() if text)
    text = paragraphs([f"# {title}", *body, f"---\n{footer}"])
    return _TAG.sub(lambda match: match["code"] or "\\<", text) + "\n"


def _members(run: Run) -> str:
    lines = []
    for member in run.progress.integration.members if run.progress.integration else ():
        status = member.status.replace("_", " ")
        parts = [f"**{one_line(member.name, 100)}** (`{member.id}`), {status}: {member.summary}"]
        if member.reason:
            parts.append(f"{member.reason[0].upper()}{member.reason[1:]}.")
        if member.next:
            parts.append(f"To bring it in: `{member.next}`")
        lines.append("\n".join(parts))
    return bullets(lines, len(lines))


def _scopes(run: Run) -> str:
    is_superseded = run.progress.rounds_before_rework is not None
    lines = [
        f"Scope {stage.scope.label}, {stage.scope.title}: up to {stage.head[:10]}, "
        f"after {count(max((round.number for round in stage.rounds), default=0), 'round')}. "
        + ("" if is_superseded else one_line(stage.summary, 600))
        for stage in run.progress.stages
        if stage.scope
    ]
    return bullets(lines, len(lines))


def _change(run: Run, changed: list[diffs.ChangedFile]) -> str:
    added = sum(file.added for file in changed)
    removed = sum(file.removed for file in changed)
    return paragraphs(
        [
            *map(_quoted, run.progress.summaries.values()),
            f"{count(len(changed), 'file')} changed, +{added:,} -{removed:,}:",
            bullets([f"`{file.path}` (+{file.added} -{file.removed})" for file in changed]),
        ]
    )


def _made_by_gates(run: Run, changed: list[diffs.ChangedFile]) -> list[str]:
    return sorted(set(run.progress.check_notes.made) - {file.path for file in changed})


def _gates(run: Run) -> str:
    parts = []
    for name in run.pipeline.names("gate"):
        gate = run.progress.gate(name)
        if gate and gate.receipts:
            parts += [f"`{name}` passed on the tree {gate.tree}:", evidence.receipts(gate)]
            if gate.rewritten:
                parts.append(f"It rewrote {listing(gate.rewritten)}. That is not in the commit.")
    clean = run.progress.gate(run.pipeline.clean_check_name or "")
    if clean and clean.receipts and run.pipeline.is_integration:
        passed = f"Setup and the gates passed in a fresh checkout of the tree {clean.tree}:"
        parts += [passed, evidence.receipts(clean)]
    elif parts and clean and clean.passed:
        parts.append("Setup and the gates also passed in a fresh checkout of that tree.")
    return paragraphs(parts) or "**Unchecked:** this run had no gate."


def _reviews(run: Run) -> str:
    parts = []
    for round in filter(None, map(run.progress.latest, run.pipeline.names("review"))):
        review = round.review
        since = since_review(run) if review.tree != run.progress.tree else ""
        outcome = "approved" if review.verdict.approved else "was **overruled** on"
        parts += [
            f"`{round.phase}`: {review.reviewer} {outcome} the tree {review.tree} in round "
            f"{round.number}.{since}",
            _review_summaries(outcomes.standing_rounds(run.progress, round.phase)),
        ]
    if docs_phase.is_skipped(run):
        parts.append("`docs` was skipped, since the review says that no document needs a change.")
    earlier = list(map(_closed_finding, findings.all_findings(run.progress)))
    if earlier:
        parts += ["Findings of earlier rounds:", bullets(earlier)]
    if run.progress.is_merge_of_approved and not parts:
        return "loopd alone has merged the members, so no agent has written anything to review."
    return paragraphs(parts) or "**Unchecked:** this run had no review."


def _review_summaries(rounds: list[Round]) -> str:
    """Return the summary of the whole change, and then the latest if that is another."""
    whole, latest = (shorten(each.review.verdict.summary, ITEM) for each in (rounds[0], rounds[-1]))
    if latest in (whole, ""):
        return _quoted(whole)
    return paragraphs(
        [
            f"In round {rounds[0].number}, of the whole change:",
            _quoted(whole),
            f"In round {rounds[-1].number}, after later changes:",
            _quoted(latest),
        ]
    )


def _closed_finding(tracked: findings.TrackedFinding) -> str:
    """Return a finding with its outcome. One that is not fixed has the coder's reason."""
    line = f"{tracked.finding} ({tracked.outcome})"
    if tracked.status == "rebutted" and tracked.own_answer:
        return f"{line}\nThe coder: {one_line(tracked.own_answer, 600)}"
    return line


def since_review(run: Run) -> str:
    if run.pipeline.is_integration:
        return " No agent has written anything since."
    if run.base_has_moved:
        return " Since then, only docs have changed, or the base was merged."
    return " Only docs have changed since."


def _quoted(text: str) -> str:
    """Return the text as a block quote, so that it cannot pose as one of loopd's sections."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())
