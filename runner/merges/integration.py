"""Builds an integration's branch: takes off what does not fit, and merges what is pending."""

from contextlib import suppress
from typing import Any

from loopd.common.errors import LoopdError
from loopd.common.text import listing, missing_checks
from loopd.queries import branch_status
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.git import base
from loopd.runner.git.paths import named_in_journal
from loopd.runner.merges import involved, reuse
from loopd.runner.merges.builder import Builder
from loopd.runner.merges.members import Members
from loopd.statemachine import merge_guards
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.integration import Member
from loopd.statemachine.merges import Addition, Incoming
from loopd.statemachine.states import STOPPED
from loopd.workspace.merging import Merge
from loopd.workspace.merging.landing import Landing

_REVERTED = "it was reverted on the branch"


def merge(context: Context) -> BranchMerged:
    """Do all that needs no agent and no check, up to the first conflict."""
    return IntegrationStep(Builder(context)).perform()


def has_news(context: Context) -> bool:
    """Return whether a done integration has a moved base or a changed member to take in."""
    step = IntegrationStep(Builder(context))
    run, target = context.run, base.fetch_trunk(context)[0]
    if step.has_busy_members():
        return True
    if any(step.has_changed(member, target) for member in step.integration.members):
        return True
    git, old_base = context.git, run.created.base
    return not (
        target.base == old_base
        or branch_status.is_merged(git, old_base, run.progress.head, target.base)
    )


class IntegrationStep:
    def __init__(self, builder: Builder) -> None:
        self.builder, self._context = builder, builder.context
        integration = self._context.run.progress.integration
        assert integration is not None
        self.integration = integration
        self._members = Members(self._context, integration.members)
        self._allowed_by: dict[str, str] = {}

    def perform(self) -> BranchMerged:
        builder = self.builder
        left_out = self._give_up()
        finished = None if left_out else builder.finish_open_merge()
        if finished:
            self._note(finished)
        self._rewind()
        self._merge_pushed()
        if not (self.integration.repair or builder.draft or builder.merging):
            if not self.integration.is_current:
                self.refresh(*base.fetch_trunk(self._context))
            self._merge_base()
            self.merge_pending()
        event = builder.event()
        return event.replace(
            work=event.work.replace(protected=()) if left_out else event.work,
            integration=self.integration.replace(question=None, denial=None),
            left_out=left_out,
            allowed_by=self._allowed_by,
        )

    def refresh(self, target: RunBase, warning: str | None = None) -> None:
        """Take in the current base, and the members that have changed."""
        ordered = self._members.in_order(self.integration.members)
        self.integration = self.integration.replace(members=ordered, is_current=True)
        self.builder.warning = warning
        self._keep_what_members_build_on()
        if target.base != self.builder.base.base:
            self._move_base(target)
        for member in ordered:
            self._reconsider(self.integration.member(member.id))

    def merge_pending(self) -> None:
        for member in self.integration.with_status("pending"):
            if not self.builder.merging:
                self._merge_member(member.id)

    def has_busy_members(self) -> bool:
        """Return whether a member is queued or at work, so that it may soon have a new commit."""
        return any(row.state not in STOPPED for row in self._members.rows.values())

    def has_changed(self, member: Member, target: RunBase) -> bool:
        """Return whether the member has a commit that may land, and has not been tried."""
        if self._members.rows[member.id].head == member.head:
            return False
        return not self._members.obstacle(self.integration, member.id, target, self.builder.head)

    def _give_up(self) -> tuple[str, ...]:
        """Leave out the members that the coder could not make fit, and return them."""
        run, builder = self._context.run, self.builder
        reason = merge_guards.why_suspects_do_not_fit(run)
        if reason is None:
            return ()
        ids = self._most_to_blame(merge_guards.suspects(run))
        reason += self._likely_clash()
        removable = run.progress.removable_additions
        own = [each for each in removable if each.merged and each.member in ids]
        builder.draft = None
        self._cut(builder.additions.index(own[0]) if own else len(builder.additions))
        # A later repair may have been for a clash with one of these.
        discarded = self.integration.discarded
        cut_now = [each for each in discarded if each in removable and not each.merged]
        kept = (each for each in discarded if each.member not in ids and each not in cut_now)
        self.integration = self.integration.replace(discarded=tuple(kept), repair=None)
        for id in ids:
            self._set(id, status="left_out", reason=reason, next=self._members.update_command(id))
            if self.integration.denial:  # it has not been tried, so the next resume does that
                self._set(id, head=None, next=f"loopd resume {run.id}")
        return tuple(ids)

    def _likely_clash(self) -> str:
        """Return a sentence that names the member with which a culprit most likely clashes."""
        repair = self.integration.repair
        others = involved.clashing(self._context)[:1] if repair and repair.member else []
        return "".join(f". It may clash with {self.integration.member(id).name}" for id in others)

    def _most_to_blame(self, suspects: list[str]) -> list[str]:
        """Return the suspects whose files the open findings are about, or else all of them."""
        run, git = self._context.run, self.builder.git
        rounds = filter(None, map(run.progress.latest, run.pipeline.names("review")))
        files = [each.file for round in rounds for each in round.verdict.blocking if each.file]
        named = {
            each.member
            for each in run.progress.unreviewed
            if set(files).intersection(each.conflicts)
            or named_in_journal(git.changed_paths(each.automatic, each.tree), files)
        }
        return [id for id in suspects if id in named] or suspects

    def _rewind(self) -> None:
        """End the branch at the culprit, so that its repair is checked with nothing after it."""
        repair = self.integration.repair
        if repair and repair.rewind_to:
            commits = [each.commit for each in self.builder.additions]
            self._cut(commits.index(repair.rewind_to) + 1)
            self.integration = self.integration.replace(repair=repair.replace(rewind_to=None))

    def _cut(self, index: int) -> None:
        """End the branch before this addition. Its members are pending again."""
        builder = self.builder
        with_merge = {each.member for each in builder.additions}
        # Such a member has come with another's commits, as with those of its fork.
        brought = {
            each.id: each.head
            for each in self.integration.with_status("merged")
            if each.id not in with_merge and each.head and builder.has(each.head)
        }
        removed = builder.cut(index)
        ids = {each.member for each in removed if each.member}
        ids |= {id for id, head in brought.items() if not builder.has(head)}
        for id in ids:
            self._set(id, status="pending", reason=None)
        older = (each for each in self.integration.discarded if each.member not in ids)
        written = (each for each in removed if each.member and each.is_written)
        self.integration = self.integration.replace(discarded=(*older, *written))

    def _can_cut(self, index: int) -> bool:
        """Return whether all from this addition on can be made again."""
        return all(each.member and not each.permanent for each in self.builder.additions[index:])

    def _keep_what_members_build_on(self) -> None:
        """Keep the commits that `--onto` has put a member on."""
        bases = {row.base for row in self._members.rows.values()}
        self.builder.additions = [
            each.replace(permanent=True) if each.commit in bases else each
            for each in self.builder.additions
        ]

    def _move_base(self, target: RunBase) -> None:
        builder = self.builder
        old_base, head, builder.base = builder.base.base, builder.head, target
        if branch_status.is_merged(builder.git, old_base, head, target.base):
            # What has landed is never merged again. A pushed branch has to keep its commits.
            is_pushed = any(each.permanent for each in builder.cut(0))
            if is_pushed and not builder.has(head):
                builder.head = head
                landed = builder.addition(self._base(), Merge(target.base_tree, [], ""))
                builder.commit(landed.replace(permanent=True))
        elif self._can_cut(0):
            self._cut(0)

    def _reconsider(self, member: Member) -> None:
        builder, id = self.builder, member.id
        if member.status in ("pending", "left_out"):
            if self._members.rows[id].head != member.head or self._members.is_in(builder.base, id):
                self._set(id, status="pending", reason=None, next=None)
            return
        own = [n for n, each in enumerate(builder.additions) if each.member == id]
        if own and member.head and not builder.has(member.head):
            reason = "it was taken off the branch by hand"
            self._set(id, status="left_out", reason=reason, next=self._members.update_command(id))
        elif own and self._is_reverted(id, builder.additions[own[0] :]):
            self._set(id, status="left_out", reason=_REVERTED, next=None)
        elif self.has_changed(member, builder.base):
            if own and self._can_cut(own[0]):
                self._cut(own[0])
            self._set(id, status="pending", reason=None)

    def _is_reverted(self, id: str, additions: list[Addition]) -> bool:
        """Return whether a person's commit among these has undone a member of the branch."""
        row, builder = self._members.rows[id], self.builder
        if not any(each.permanent and each.is_written for each in additions):
            return False
        landing = Landing(builder.git, row.base, row.head, builder.head)
        return builder.has(row.head) and landing.is_reverted([row.head])

    def _merge_pushed(self) -> None:
        """Merge other people's commits. They stay for good, and a reviewer judges them."""
        builder = self.builder
        while builder.to_merge and not builder.merging:
            incoming, before = builder.to_merge.pop(0), builder.tree
            if builder.has(incoming.commit):
                continue
            result = builder.try_merge(incoming.commit)
            addition = builder.addition(incoming, result)
            if incoming.kind == "pushed":
                addition = addition.replace(automatic=before, permanent=True)
            builder.add(addition, result)

    def _merge_base(self) -> None:
        builder, incoming = self.builder, self._base()
        if not builder.has(incoming.commit):
            result = builder.try_merge(incoming.commit)
            builder.add(builder.addition(incoming, result), result)

    def _base(self) -> Incoming:
        target = self.builder.base
        return Incoming(kind="base", branch=target.base_branch, commit=target.base)

    def _merge_member(self, id: str) -> None:
        builder, members = self.builder, self._members
        row, target = members.rows[id], builder.base
        if row.head != self.integration.member(id).head:
            kept = tuple(each for each in self.integration.discarded if each.member != id)
            self.integration = self.integration.replace(discarded=kept)
        with suppress(LoopdError):  # a damaged journal is an obstacle
            self._set(id, summary=other_runs.summary(members.run(id)))
        obstacle = members.obstacle(self.integration, id, target, builder.head)
        if obstacle:
            self._set(id, status="left_out", head=None, **obstacle._asdict())
            return
        self._set(id, head=row.head)
        if builder.has(row.head) or members.is_in(target, id):
            self._without_merge(id)
            return
        self._allowed_by |= members.run(id).progress.allowed_by
        incoming = Incoming(kind="member", branch=row.branch, commit=row.head, run=id)
        result = builder.try_merge(row.head, members.own_base(id, target, builder.head))
        resolved = reuse.resolution(builder, incoming, result, self.integration.discarded)
        if resolved:
            added: Addition | None = builder.commit(resolved)
        else:
            added = builder.add(builder.addition(incoming, result), result)
        if added:
            self._note(added)

    def _without_merge(self, id: str) -> None:
        """Settle a member whose commits the branch has. The base may have reverted them."""
        target = self.builder.base
        row = self._members.rows[id]
        is_upstream = self.builder.git.is_ancestor(row.head, target.base)
        if self._members.is_in(target, id):
            self._set(id, status="merged", reason=f"{target.base_branch} has it already")
        elif is_upstream and row.head != row.base:
            reason = f"{target.base_branch} has merged it, and has reverted that"
            self._set(id, status="left_out", reason=reason, next=None)
        elif self._is_reverted(id, self.builder.additions):
            self._set(id, status="left_out", reason=_REVERTED, next=None)
        else:
            self._set(id, status="merged", reason="the branch has its commits already")

    def _note(self, addition: Addition) -> None:
        """Give a member the status for its merge, and bring back its repairs."""
        id = addition.member
        if id is None:
            return
        is_repaired = reuse.replay_repairs(self.builder, id, self.integration.discarded)
        unchecked = missing_checks(filter(None, self._members.rows[id].unchecked.split(",")))
        if is_repaired:
            self.integration = self.integration.with_repaired(id)
        elif addition.conflicts:
            reason = f"its conflicts in {listing(addition.conflicts)} were resolved"
            self._set(id, status="repaired", reason=reason)
        else:
            self._set(id, status="merged", reason=f"it had {unchecked}" if unchecked else None)

    def _set(self, id: str, **changes: Any) -> None:
        self.integration = self.integration.with_member(id, **changes)
