"""`integrate --dry-run`: the members' order and conflicts, with no change to the repository."""

from typing import NamedTuple

from loopd.runner.base.context import Context
from loopd.runner.git import base
from loopd.runner.merges.builder import Builder
from loopd.runner.merges.integration import IntegrationStep
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.integration import Member
from loopd.workspace import merging


class Preview(NamedTuple):
    base: RunBase
    members: tuple[Member, ...]
    conflicts: dict[str, tuple[str, ...]]
    """The files that a coder would get, for each member that has any."""


def of(context: Context) -> Preview:
    """Merge the members in a scratch store. A conflict keeps its marks, for the later merges."""
    conflicts = {}
    with merging.scratch_objects(context.git) as git:
        builder = Builder(context, git.with_settings("commit.gpgSign=false"))
        step = IntegrationStep(builder)
        step.refresh(base.known_trunk(context))
        step.merge_pending()
        while builder.merging and builder.merging.member:
            addition, builder.merging = builder.merging, None
            id = builder.commit(addition).member or ""
            conflicts[id] = addition.conflicts
            step.integration = step.integration.with_member(id, status="merged")
            step.merge_pending()
    return Preview(builder.base, step.integration.members, conflicts)
