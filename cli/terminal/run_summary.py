"""A run's object, for a person: what happened, why, and what to type."""

import shlex
from collections import Counter

from loopd.cli.terminal import formatting, screen
from loopd.common.text import count, dollars, listing, missing_checks, one_line
from loopd.common.urls import is_url
from loopd.queries.run_view import RunView
from loopd.statemachine import states
from loopd.storage import clock

MOST_FINDINGS = 10


def one(run: RunView) -> str:
    status = run.status
    place = f" in {run.phase}" if run.phase and status != states.DONE else ""
    reason = f" ({run.reason})" if run.reason else ""
    heading = f"{run.id} {screen.safe(run.name)}: {_status(run)}{place}{reason}"
    looks_at = "diff" if status == states.DONE and run.branch else "logs"
    details = [
        ("why", run.detail),
        ("until", run.wake_at and clock.local(run.wake_at)),
        ("unchecked", missing_checks(run.unchecked)),
        ("repo", run.repo),
        ("host", run.host),
        ("batch", run.batch),
        ("branch", run.branch and f"{run.branch} at {run.head[:10]}"),
        ("fetch", _to_mend_by_hand(run)),
        ("edited", "by hand; a resume takes that in" * (run.edited and status != states.DONE)),
        ("stands", standing(run)),
        ("pr", run.pr_url),
        ("progress", ": ".join(filter(None, (scope(run), run.scope_title)))),
        ("round", str(run.round or "")),
        ("findings", _findings(run)),
        ("spent", spent(run.tokens, run.cost_usd)),
        ("owner", run.owner),
        ("pr text", run.pr_description),
        ("plan", run.plan),
        ("review", run.review),
        ("look", f"loopd {looks_at} {run.id}"),
        ("next", run.next or (_afterwards(run) if status == states.DONE else None)),
    ]
    return f"{heading}\n{screen.fields(details)}"


def many(runs: list[RunView]) -> str:
    import shutil  # these are slow to load, and `status --json` does without
    import textwrap

    hosted = any(run.host for run in runs)
    rows = [
        [
            run.id,
            screen.safe(one_line(run.name, 28)),
            _status(run),
            (run.phase or "") if run.status != states.DONE else "",
            str(run.round),
            f"{formatting.since(run.updated_at)} ago",
            *[screen.safe(run.host or "")] * hosted,
        ]
        for run in runs
    ]
    titles = ["ID", "NAME", "STATUS", "PHASE", "ROUND", "UPDATED", *["HOST"] * hosted]
    header, *lines = screen.table(titles, rows)
    shown = [header]
    for run, line in zip(runs, lines, strict=True):
        why = run.detail and one_line(": ".join(filter(None, (run.reason, run.detail))), 140)
        unchecked = run.unchecked and f"unchecked: {', '.join(run.unchecked)}"
        place = run.status not in states.ENDED and scope(run)
        action = run.status != states.CANCELLED and run.next and f"next: {run.next}"
        lines_of_why = textwrap.wrap(why or "", max(shutil.get_terminal_size().columns - 10, 30))
        notes = (screen.safe(note) for note in (place, *lines_of_why, unchecked, action) if note)
        shown += [line, *(screen.styled(f"{'':10}{note}", dim=True) for note in notes)]
    return "\n".join(shown)


def scope(run: RunView) -> str | None:
    if run.scope is None:
        return None
    place = f"scope {run.scope}" + (f" of {run.scopes}" if run.scopes else "")
    if run.scope_title is not None:
        return place
    return f"{place} is done" + ("" if run.status == states.DONE else "; now the whole plan")


def standing(run: RunView) -> str | None:
    if not (found := run.standing):
        return None
    if found.merged:
        return f"merged into {found.trunk}"
    if not found.behind:
        return f"up to date with {found.trunk}"
    conflicts = f", and in conflict with it in {listing(found.conflicts or [])}"
    return f"{count(found.behind, 'commit')} behind {found.trunk}" + conflicts * bool(
        found.conflicts
    )


def advice(run: RunView) -> str | None:
    """What a done run's standing calls for."""
    if run.standing is None:
        return None
    if run.standing.merged:
        return None if run.cleaned else "loopd clean --merged"
    onto = ["loopd", "resume", run.id, "--onto", run.standing.trunk]
    return shlex.join(onto) if run.standing.conflicts else None


def spent(tokens: int | None, cost: float | None) -> str:
    parts = [tokens is not None and f"{tokens:,} tokens", cost is not None and dollars(cost)]
    return ", ".join(part for part in parts if part)


def _findings(run: RunView) -> str:
    tally = Counter(finding.status for finding in run.findings)
    lines = [", ".join(f"{number} {status}" for status, number in tally.items())]
    if run.reason != "stuck":  # which has listed them, with the answers
        for finding in run.open_findings[:MOST_FINDINGS]:
            place = ":".join(str(part) for part in (finding.file, finding.line) if part)
            lines.append(f"{finding.id} {place}".strip() + f": {one_line(finding.issue)}")
    return "\n".join(lines)


def _to_mend_by_hand(run: RunView) -> str | None:
    """Until it is done, the remote has its commits but not its branch."""
    rests = run.status in (states.BLOCKED, states.PAUSED) and run.head != run.base
    if not (rests and run.branch and run.host and not run.bound):
        return None
    saved = f"refs/loopd/{run.id}/saved/*"
    fetch = shlex.join(["git", "fetch", run.repo, f"{saved}:{saved}"])
    return f"{fetch} && {shlex.join(['git', 'switch', '-c', run.branch, run.head[:12]])}"


def _afterwards(run: RunView) -> str | None:
    if run.standing and (run.standing.merged or run.standing.conflicts):
        return advice(run)
    if run.branch and is_url(run.repo):
        return shlex.join(["git", "fetch", run.repo, f"{run.branch}:{run.branch}"])
    if run.branch:
        switch = shlex.join(["git", "-C", run.repo, "switch", run.branch])
        return switch + f"  # on {run.host}" * bool(run.bound)
    return run.plan and shlex.join(["loopd", "run", "--repo", run.repo, "-f", run.plan])


def _status(run: RunView) -> str:
    return screen.styled(run.status, screen.COLOURS.get(run.status), bold=True)
