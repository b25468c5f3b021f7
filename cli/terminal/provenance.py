"""Prints the output of `loopd history --commit`."""

import click

from loopd.cli.terminal import screen
from loopd.common.text import duration, listing, missing_checks, one_line
from loopd.queries.provenance import trace
from loopd.queries.provenance.model import MatchKind, Provenance, TracedMemberView
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace.repository import Repository

_MATCHES: dict[MatchKind, str] = {
    "id": "it is one of the run's own commits",
    "patch": "it makes the same change as the run did",
    "trailer": "only its message names the run. Its change may not be the one that was reviewed",
}
_BY_LOOPD = "by the members. loopd alone has merged them, so no reviewer was needed for that"


def print_provenance(home: Home, repo: str, revision: str, *, as_json: bool) -> None:
    source = trace(Database(home), Repository.find(repo), revision)
    if as_json:
        screen.print_json(source)
        return
    heading = f"{source.commit[:10]} comes from run {source.run} {screen.safe(source.name)}"
    click.echo(f"{screen.styled(heading, bold=True)}\n{screen.fields(_fields(source))}")


def _found(source: Provenance) -> str:
    merge = source.integration
    if source.adopted and not merge:
        return "it was there before the run, which has adopted its branch"
    if not merge:
        return _MATCHES[source.match]
    resolved = f", where conflicts in {listing(merge.conflicts)} were resolved"
    merged = f"it merges the run into the integration {merge.id} {merge.name}"
    return merged + resolved if merge.conflicts else merged


def _member(member: TracedMemberView) -> str:
    text = f"{member.id} {member.name}: {member.status.replace('_', ' ')}"
    if member.status in ("merged", "repaired") and not member.approved:
        return f"{text}, with no approval of its own"
    return text


def _fields(source: Provenance) -> list[tuple[str, str | None]]:
    requester = f"the schedule {source.schedule}" if source.schedule else source.asked_by
    warning = None
    if not source.done and source.match != "trailer":
        warning = f"the run was never done with it, and is {source.status}"
    elif source.integration and not source.integration.done:
        warning = "the integration was never done with it"
    guidance = [f"{item.by}: {one_line(item.message, 300)}" for item in source.guidance]
    edits = [line for edit in source.human_edits for line in edit.commits or [edit.by]]
    gates = [
        f"`{receipt.command}`: exit {receipt.exit_code} in {duration(receipt.seconds)}, "
        f"on the tree {gate.tree[:10]}"
        for gate in source.gates
        for receipt in gate.receipts
    ]
    reviews = [
        f"{review.reviewer} in round {review.round} of {review.phase}: {review.verdict}. "
        f"{one_line(review.summary, 300)}"
        for review in source.reviews
    ]
    waivers = [f"{item.id}, by {item.by}: {one_line(item.issue)}" for item in source.waivers]
    allowed = [f"{item.path}, by {item.by or 'the user'}" for item in source.allowed]
    return [
        ("damaged", "\n".join(source.damage)),
        ("found", _found(source)),
        ("warning", warning),
        ("task", one_line(source.task, 300)),
        ("asked", f"by {requester} at {clock.local(source.asked_at)}"),
        ("fork of", source.forked_from),
        ("guidance", "\n".join(guidance)),
        ("members", "\n".join(map(_member, source.members))),
        ("written", _BY_LOOPD if source.merged_by_loopd else ", ".join(source.written_by)),
        ("by hand", "\n".join(edits)),
        ("gate", "\n".join(gates)),
        ("review", "\n".join(reviews)),
        ("unchecked", missing_checks(source.unchecked)),
        ("waived", "\n".join(waivers)),
        ("allowed", "\n".join(allowed)),
        ("branch", f"{source.branch} at {source.head[:10]}"),
        ("pr", source.pr_url),
        ("inspect", f"loopd history {source.run}"),
    ]
