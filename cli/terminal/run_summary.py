"""Formats runs for a person: what happened, why, and which command to run next."""

import shlex
from collections import Counter
from collections.abc import Sequence

from loopd.cli.terminal import formatting, screen
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.cost import Cost
from loopd.common.text import (
    about_tests,
    count,
    listing,
    missing_checks,
    network_advice,
    one_line,
)
from loopd.common.urls import is_url
from loopd.queries.memberships import Membership
from loopd.queries.run_view import MemberView, RunView
from loopd.statemachine import states
from loopd.storage import clock

MAX_FINDINGS = 10
DOCS_SKIPPED = "skipped, since every reviewer said that none are needed"


def format_run(run: RunView) -> str:
    """Return the full summary of one run."""
    is_done = run.status == states.DONE
    phase = f" in {run.phase}" if run.phase and not is_done else ""
    reason = f" ({run.reason})" if run.reason else ""
    heading = f"{run.id} {screen.safe(run.name)}: {_styled_status(run)}{phase}{reason}"
    inspect_command = "diff" if is_done and run.branch else "logs"
    details = [
        ("why", run.detail),
        ("messages", format_messages(run)),
        ("until", run.wake_at and clock.local(run.wake_at)),
        ("unchecked", missing_checks(run.unchecked)),
        ("tests", about_tests(run.tests_proven)),
        ("network", _network_advice(run)),
        ("repo", run.repo),
        ("host", run.host),
        ("batch", run.batch),
        ("branch", run.branch and f"{run.branch} at {run.head[:10]}"),
        ("fetch", _fetch_command(run)),
        ("edited", "by hand; a resume adopts the changes" if run.edited and not is_done else None),
        ("merge", format_branch_status(run)),
        *forge_fields(run),
        ("members", format_members(run.members)),
        ("progress", ": ".join(filter(None, (format_scope(run), run.scope_title)))),
        ("round", str(run.round or "")),
        ("escalated", format_escalation(run)),
        ("consulted", format_settled_questions(run)),
        ("findings", _format_findings(run)),
        ("docs", DOCS_SKIPPED if run.docs_skipped else None),
        ("spent", format_usage(run.tokens, run.cost)),
        ("owner", run.owner),
        ("attached", run.attached and f"{run.attached}; nothing else works in it meanwhile"),
        ("pr text", run.pr_description),
        ("plan", run.plan),
        ("review", run.review),
        ("inspect", f"loopd {inspect_command} {run.id}"),
        ("next", run.next or (_command_after_done(run) if is_done else None)),
        ("or", _update_command(run) if is_done else None),
    ]
    return f"{heading}\n{screen.fields(details)}"


def format_runs(runs: list[RunView]) -> str:
    """Return a table of runs, with the reason and the next command below each stopped run."""
    titles = ["ID", "NAME", "STATUS", "PHASE", "ROUND", "UPDATED"]
    show_host = any(run.host for run in runs)
    if show_host:
        titles.append("HOST")
    rows = [_table_row(run, show_host) for run in runs]
    return format_table(titles, rows, max_widths={"NAME": 28}, note_indent=10)


def _table_row(run: RunView, show_host: bool) -> TableRow:
    cells = [
        run.id,
        screen.safe(run.name),
        _styled_status(run),
        "" if run.status == states.DONE else run.phase or "",
        str(run.round),
        f"{formatting.since(run.updated_at)} ago",
    ]
    if show_host:
        cells.append(screen.safe(run.host or ""))
    notes = []
    if run.status not in states.ENDED:
        notes.append(format_scope(run))
    if run.detail:
        notes.append(one_line(": ".join(filter(None, (run.reason, run.detail))), 140))
    notes.append(format_messages(run))
    if run.attached:
        notes.append(f"attached: {run.attached}")
    if run.issue_url:
        notes.append(f"issue: {run.issue_url}")
    if run.pr_url:
        notes.append(f"pr: {run.pr_url}  {format_pull(run)}".rstrip())
    if run.pr_note:
        notes.append(one_line(run.pr_note, 140))
    if run.unchecked:
        notes.append(f"unchecked: {', '.join(run.unchecked)}")
    command = None
    if run.next and run.status != states.CANCELLED:
        command = screen.safe(f"next: {run.next}")
    elif run.pr_needs_you:
        command = f"next: {branch_command(run)}"
    return TableRow(cells, [screen.safe(note) for note in notes if note], command)


def format_members(members: Sequence[MemberView]) -> str:
    """Return a line for each member of an integration, and below it the command that it needs."""
    width = max((len(member.name) for member in members), default=0)
    lines = []
    for member in members:
        status = member.status.replace("_", " ")
        why = f": {one_line(member.reason, 400)}" if member.reason else ""
        lines.append(f"{member.name:{min(width, 28)}}  {status}{why}")
        if member.next:
            lines.append(f"  to bring it in: {member.next}")
    return "\n".join(lines)


def format_messages(run: RunView) -> str | None:
    if not run.pending_messages:
        return None
    return f"{count(run.pending_messages, 'message')} still to be acted on"


def format_scope(run: RunView) -> str | None:
    """Return how far the run is in its plan, or None if it has no plan."""
    if run.scope is None:
        return None
    scope = f"scope {run.scope} of {run.scopes}" if run.scopes else f"scope {run.scope}"
    if run.scope_title is not None:
        return scope
    if run.status == states.DONE:
        return f"{scope} is done"
    return f"{scope} is done; now the whole plan"


def format_escalation(run: RunView) -> str | None:
    """Return who has taken the run over from its first coder, and why."""
    if run.escalation is None:
        return None
    engines = listing(run.escalation.engines)
    who = f"{engines} took over" if engines else "no engine has started yet"
    return f"{who}, after this: {run.escalation.detail}"


def format_settled_questions(run: RunView) -> str:
    lines = []
    for each in run.settled_questions or ():
        places = (f"{at.file}:{at.line}" if at.line else "the task" for at in each.citations)
        lines.append(f"The coder asked: {one_line(each.question, 300)}")
        lines.append(
            f"The consultant ({each.consultant}) answered: {one_line(each.answer, 400)} "
            f"(see {listing(list(dict.fromkeys(places)))})"
        )
    return "\n".join(lines)


def forge_fields(run: RunView) -> list[tuple[str, str | None]]:
    return [
        ("issue", run.issue_url),
        ("pr", run.pr_url),
        ("pr state", format_pull(run)),
        ("pr note", run.pr_note),
    ]


def format_pull(run: RunView) -> str:
    return ", ".join(pull_words(run))


def pull_words(run: RunView) -> list[str]:
    return formatting.pull_words(run.pr) if run.pr else []


def format_branch_status(run: RunView) -> str | None:
    """Return whether the run's branch is merged, behind or in conflict, if that is known."""
    status = run.standing
    if not status:
        return None
    if status.merged:
        return f"merged into {status.trunk}"
    if run.is_merged:
        return f"merged on the forge, but not in {status.trunk} here"
    if not status.behind:
        return f"up to date with {status.trunk}"
    text = f"{count(status.behind, 'commit')} behind {status.trunk}"
    if status.conflicts:
        text += f", and in conflict with it in {listing(status.conflicts)}"
    return text


def branch_command(run: RunView) -> str | None:
    """Return the command for a done run that is merged, in conflict, or stuck on the forge."""
    status = run.standing
    if status and status.merged:
        return None if run.cleaned else "loopd clean --merged"
    if run.is_merged:
        return None
    if status and status.conflicts:
        if run.members:
            return f"loopd resume {run.id}"
        return shlex.join(["loopd", "resume", run.id, "--onto", status.trunk])
    return f'loopd resume {run.id} --message "..."' if run.pr_needs_you else None


def command_before_merge(run: RunView, place: Membership | None) -> str | None:
    """Return the command that a done run needs before it can be merged, if there is one."""
    if place:
        return place.next
    if run.members and run.standing and run.standing.behind:  # it can no longer be fast-forwarded
        return f"loopd resume {run.id}"
    return branch_command(run)


def format_usage(tokens: int | None, cost: Cost) -> str:
    parts = ["" if tokens is None else f"{tokens:,} tokens", cost.phrase]
    if cost.is_partial:
        parts[-1] += f" ({cost.note})"
    return ", ".join(filter(None, parts))


def _format_findings(run: RunView) -> str:
    counts = Counter(finding.status for finding in run.findings)
    lines = [", ".join(f"{number} {status}" for status, number in counts.items())]
    if run.reason != "stuck":  # a stuck run's detail already lists them, with the answers
        for finding in run.open_findings[:MAX_FINDINGS]:
            location = ":".join(str(part) for part in (finding.file, finding.line) if part)
            label = f"{finding.id} {location}{finding.mark}".strip()
            lines.append(f"{label}: {one_line(finding.issue)}")
    return "\n".join(lines)


def _fetch_command(run: RunView) -> str | None:
    """Return the command that fetches a stopped portable run's work, to fix it by hand.

    Until the run is done, the remote has its commits but not its branch.
    """
    has_stopped_work = run.status in (states.BLOCKED, states.PAUSED) and run.head != run.base
    if not (has_stopped_work and run.branch and run.host and not run.bound):
        return None
    saved = f"refs/loopd/{run.id}/saved/*"
    fetch = shlex.join(["git", "fetch", run.repo, f"{saved}:{saved}"])
    return f"{fetch} && {shlex.join(['git', 'switch', '-c', run.branch, run.head[:12]])}"


def _command_after_done(run: RunView) -> str | None:
    if run.is_merged or run.pr_needs_you or (run.standing and run.standing.conflicts):
        return branch_command(run)
    if run.open_pull_url:  # checking its branch out would hold up its follow-ups
        return None
    if run.merge_command:
        is_behind = run.standing and run.standing.behind and not run.pr_url
        return f"loopd resume {run.id}" if is_behind else run.merge_command
    if run.branch and is_url(run.repo):
        return shlex.join(["git", "fetch", run.repo, f"{run.branch}:{run.branch}"])
    if run.branch:
        switch = shlex.join(["git", "-C", run.repo, "switch", run.branch])
        return f"{switch}  # on {run.host}" if run.bound else switch
    if run.plan:
        return shlex.join(["loopd", "run", "--repo", run.repo, "-f", run.plan])
    return None


def _network_advice(run: RunView) -> str | None:
    is_said = all(f'"{host}"' in (run.detail or "") for host in run.refused_hosts)
    return None if is_said else network_advice(run.refused_hosts)


def _update_command(run: RunView) -> str | None:
    if run.members or run.is_merged or not (run.standing and run.standing.conflicts):
        return None
    kept = "pull request" if run.pr_url else "branch"
    return f"loopd resume {run.id} --update  # merges, and keeps the {kept}"


def _styled_status(run: RunView) -> str:
    return screen.styled(run.status, screen.COLOURS.get(run.status), bold=True)
