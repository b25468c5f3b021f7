"""Adds merges to a run's branch in git's object store, where a crash leaves nothing half done."""

from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import conflicts
from loopd.runner.git.paths import printable
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.merges import Addition, Incoming
from loopd.statemachine.results import Work
from loopd.workspace import merging
from loopd.workspace.git import Git
from loopd.workspace.merging import Merge


class Builder:
    """The branch as it will be after a merge step."""

    def __init__(self, context: Context, git: Git | None = None) -> None:
        created, progress = context.run.created, context.run.progress
        self.context, self.git = context, git or context.git
        self.base = self._old_base = RunBase(
            base=created.base, base_tree=created.base_tree, base_branch=created.base_branch
        )
        self.head, self.tree, self.draft = progress.head, progress.tree, progress.draft
        self.additions = list(progress.additions)
        self.to_merge = list(progress.to_merge)
        self.warning: str | None = None
        self.merging: Addition | None = None
        """The merge that has a conflict. Nothing is added after it."""
        self._unresolved: Merge | None = None
        self._merged: list[str] = []

    def has(self, commit: str) -> bool:
        return self.git.is_ancestor(commit, self.head)

    def try_merge(self, commit: str, since: str | None = None) -> Merge:
        """Return the merge with a commit, or with only its changes after `since`."""
        return merging.merge(
            self.git, self.head, commit, since, union=conflicts.union(self.context)
        )

    def add(self, addition: Addition, result: Merge) -> Addition | None:
        """Commit a merge and return it, or leave its conflicts to a coder and return None."""
        if result.conflicts:
            self.merging, self._unresolved = addition, result
            return None
        return self.commit(addition)

    def addition(self, incoming: Incoming, result: Merge) -> Addition:
        """Return a merge on top of the branch, which has no commit yet."""
        return Addition(
            merged=incoming,
            member=incoming.run if incoming.kind == "member" else None,
            parent=self.head,
            commit="",
            tree=result.tree,
            automatic=result.tree,
            conflicts=printable(result.conflicts),
        )

    def commit(self, addition: Addition) -> Addition:
        incoming = addition.merged
        assert incoming is not None
        message = commit_messages.for_merge(self.context, incoming)
        commit = merging.commit(self.git, addition.tree, [self.head, incoming.commit], message)
        return self.append(addition.replace(commit=commit))

    def append(self, addition: Addition) -> Addition:
        self.additions.append(addition)
        self.head, self.tree = addition.commit, addition.tree
        if addition.merged:
            self._merged.append(addition.merged.branch)
        return addition

    def fast_forward(self, incoming: Incoming) -> Addition:
        result = Merge(self.git.tree_of(incoming.commit), [], "")
        return self.append(self.addition(incoming, result).replace(commit=incoming.commit))

    def finish_open_merge(self) -> Addition | None:
        """Return the merge whose conflicts are resolved. One that the user has undone is redone."""
        opened = self.context.run.progress.merging
        if opened is None or opened.merged is None:
            return None
        finished = opened.replace(commit=self.head, tree=self.tree)
        if self.has(opened.merged.commit):
            return self.append(finished)
        if self.head != opened.parent and self.context.run.progress.integration:
            before = self.git.tree_of(opened.parent)
            self.append(finished.replace(merged=None, member=None, automatic=before, conflicts=()))
        if opened.member is None:
            self.to_merge.insert(0, opened.merged)
        return None

    def cut(self, index: int) -> list[Addition]:
        """Take the additions from this one on off the branch, and return them."""
        self.additions, removed = self.additions[:index], self.additions[index:]
        self.head, self.tree = self.base.base, self.base.base_tree
        if self.additions:
            self.head, self.tree = self.additions[-1].commit, self.additions[-1].tree
        return removed

    def event(self) -> BranchMerged:
        progress = self.context.run.progress
        left = conflicts.Uncommitted(self.draft)
        if self.merging or self.head != progress.head:
            parents = [self.head]
            if self.merging and self.merging.merged:
                parents.append(self.merging.merged.commit)
            note = f"The two sides: {parents[0]} and {parents[-1] if self.merging else self.draft}"
            left = conflicts.uncommitted(self.context, parents, self._unresolved, self.draft, note)
        return BranchMerged(
            work=Work(
                head=self.head,
                tree=self.tree,
                draft=left.draft,
                protected=progress.protected,
            ),
            merged=tuple(self._merged),
            additions=tuple(self.additions),
            merging=self.merging,
            conflict=left.conflict,
            to_merge=tuple(self.to_merge),
            new_base=None if self.base == self._old_base else self.base,
            warning=self.warning,
        )
