"""Describes the events of merging in a few words."""

from loopd.common.text import listing
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events.merges import AgentDenied, BranchFetched, BranchMerged, CulpritFound
from loopd.statemachine.integration import Repair


def describe(event: AgentDenied | BranchFetched | BranchMerged | CulpritFound) -> str:
    if isinstance(event, AgentDenied):
        return event.detail
    if isinstance(event, BranchFetched):
        return f"the remote has the branch at {event.commit[:10]}"
    if isinstance(event, CulpritFound):
        return _describe_culprit(event.repair, event.name)
    return _describe_merge(event)


def _describe_merge(event: BranchMerged) -> str:
    parts = [f"merged {listing(event.merged)}"] if event.merged else []
    if event.integration and event.left_out:
        members = [event.integration.member(id) for id in event.left_out]
        names = listing([member.name for member in members])
        parts.insert(0, f"left out {names}, since {members[0].reason}")
    if event.conflict:
        side = (
            event.merging.merged.branch if event.merging and event.merging.merged else "the draft"
        )
        parts.append(f"{side} conflicts in {listing(event.conflict.paths)}")
    text = "; ".join(parts) or f"the branch is at {event.work.head[:10]}"
    return text + base_suffix(event.new_base) + (f"; {event.warning}" if event.warning else "")


def _describe_culprit(repair: Repair, name: str) -> str:
    if repair.base_is_red:
        return "the base is red too, so the tip is repaired"
    if repair.member:
        return f"the branch is red from {name} on"
    return "no member is to blame, so the latest commits are repaired"


def base_suffix(new_base: RunBase | None) -> str:
    return f"; the base is {new_base.base_branch} at {new_base.base[:10]}" if new_base else ""
