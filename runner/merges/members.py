"""Looks at an integration's members as they are now: their order, and whether each may land."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from loopd.common.errors import LoopdError
from loopd.common.text import count, listing, one_line
from loopd.queries import branch_status, run_view
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.git import base
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.integration import Integration, Member
from loopd.statemachine.run import Run
from loopd.statemachine.states import CANCELLED, DONE
from loopd.storage import run_queries
from loopd.storage.rows import RunRow
from loopd.workspace import remotes
from loopd.workspace.git import GitError


class Obstacle(NamedTuple):
    """Why a member is left out, and the command that changes that."""

    reason: str
    next: str | None


class Members:
    def __init__(self, context: Context, members: Sequence[Member]) -> None:
        self._context, self._git = context, context.git
        self.rows = {member.id: run_queries.find(context.home, member.id) for member in members}
        self._runs: dict[str, Run] = {}

    def run(self, id: str) -> Run:
        if id not in self._runs:
            run = other_runs.load(self._context.home, id)
            if run is None:
                raise LoopdError(f"run {id} has no journal")
            self._runs[id] = run
        return self._runs[id]

    def parents(self, id: str) -> list[str]:
        """Return the members that this one builds on."""
        row = self.rows[id]
        return [other.id for other in self.rows.values() if builds_on(row, other)]

    def in_order(self, members: Sequence[Member]) -> tuple[Member, ...]:
        """Return the members with each after those that it builds on, and else as they are."""
        by_id = {member.id: member for member in members}
        seen: set[str] = set()
        ordered: list[Member] = []

        def visit(id: str) -> None:
            if id not in seen:
                seen.add(id)
                for parent in self.parents(id):
                    visit(parent)
                ordered.append(by_id[id])

        for id in by_id:
            visit(id)
        return tuple(ordered)

    def update_command(self, *ids: str) -> str:
        return shlex.join(["loopd", "resume", *ids, "--update"])

    def is_in(self, target: RunBase, id: str) -> bool:
        """Return whether the base has the member's work already."""
        row = self.rows[id]
        is_here = row.state == DONE and self._git.commit_of(row.head)
        return bool(is_here) and self._has_landed(row, target)

    def obstacle(
        self, integration: Integration, id: str, target: RunBase, tip: str
    ) -> Obstacle | None:
        """Return why the member cannot be merged into the branch at `tip`, if it cannot."""
        try:
            found = self._not_done(id) or self._from_a_fork(id) or self._changed_since(id)
        except GitError:
            raise
        except LoopdError as error:
            return Obstacle(one_line(str(error), 600), f"loopd verify {id}")
        return found or self._lacks_parent(integration, id) or self._foreign_base(id, target, tip)

    def own_base(self, id: str, target: RunBase, tip: str) -> str | None:
        """Return the member's base, if only its changes since then are to be merged.

        That is so when the branch has its parents' work in other commits: after a squash merge,
        or where the member has merged several parents by itself.
        """
        row = self.rows[id]
        lacking = self._lacking(row.base, tip)
        is_all_parents = lacking and lacking == self._lacking(row.base, tip, *self._trunk(target))
        return row.base if is_all_parents else None

    def _not_done(self, id: str) -> Obstacle | None:
        row = self.rows[id]
        if row.state == DONE:
            return None
        view = run_view.view(row)
        why = f" ({view.reason})" if view.reason else ""
        command = None if row.state == CANCELLED else view.next or f"loopd status {id}"
        return Obstacle(f"it is not done, but {view.status}{why}", command)

    def _from_a_fork(self, id: str) -> Obstacle | None:
        """An integration would run a stranger's code with the user's files and its settings."""
        if not self.run(id).has_strangers_code:
            return None
        return Obstacle("it comes from a fork, so merge its pull request on the forge", None)

    def _changed_since(self, id: str) -> Obstacle | None:
        row, run = self.rows[id], self.run(id)
        if not self._git.commit_of(row.head):
            where = f", and may be only on {row.host}" if row.elsewhere else ""
            return Obstacle(f"its commit {row.head[:10]} is not in the repository{where}", None)
        resume = f"loopd resume {id}"
        if branch_status.is_edited(self._context.home, row, self._context.repository):
            return Obstacle("it was changed by hand since, so its approval is out of date", resume)
        tip = self._remote_tips.get(run.remote_branch) if run.remote_tips else None
        if tip and not self._git.is_ancestor(tip, row.head):
            return Obstacle("someone has pushed to it, so its approval is out of date", resume)
        return None

    def _lacks_parent(self, integration: Integration, id: str) -> Obstacle | None:
        parents = map(integration.member, self.parents(id))
        missing = [parent for parent in parents if parent.status == "left_out"]
        if not missing:
            return None
        names = listing([parent.name for parent in missing])
        verb = "is" if len(missing) == 1 else "are"
        command = self.update_command(*(parent.id for parent in missing), id)
        return Obstacle(f"it builds on {names}, which {verb} left out", command)

    def _foreign_base(self, id: str, target: RunBase, tip: str) -> Obstacle | None:
        """Return an obstacle if the member would bring commits along that nobody has approved."""
        row = self.rows[id]
        if not self._lacking(row.base, tip):
            return None
        foreign = self._lacking(row.base, tip, *self._trunk(target))
        if not foreign or self._has_all_parents(target, row):
            return None
        return Obstacle(
            f"it builds on {count(foreign, 'commit')} that {target.base_branch} lacks",
            shlex.join(["loopd", "resume", id, "--onto", target.base_branch]),
        )

    def _has_all_parents(self, target: RunBase, row: RunRow) -> bool:
        """Return whether the run has parents, and each is a member or is in the base."""
        others = [run_queries.find(self._context.home, id) for id in row.parents]
        return bool(others or self.parents(row.id)) and all(
            self._has_landed(parent, target)
            for parent in others
            if builds_on(row, parent) and parent.id not in self.rows
        )

    def _has_landed(self, row: RunRow, target: RunBase) -> bool:
        return branch_status.has_landed(self._context.home, self._git, row, row.head, target.base)

    def _lacking(self, commit: str, *others: str) -> int:
        """Count the commits of `commit` that none of the others has."""
        return int(self._git("rev-list", "--count", "--ignore-missing", commit, "--not", *others))

    def _trunk(self, target: RunBase) -> list[str]:
        return base.refs_of(self._context, target.base_branch)

    @cached_property
    def _remote_tips(self) -> dict[str, str]:
        """The members' branches on the remote, or nothing if it cannot be asked."""
        with suppress(LoopdError):
            branches = (self.run(id).remote_branch for id in self.rows)
            return remotes.tips(self._git, self._context.config.remote, *branches)
        return {}


def builds_on(row: RunRow, other: RunRow) -> bool:
    """Return whether a run has started from another's branch."""
    is_parent = other.id in row.parents or other.branch == row.base_branch
    return is_parent and other.id != row.id and other.repo == row.repo and other.has_branch
