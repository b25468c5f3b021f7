"""Merges into an ordinary run's branch: further parents, a moved base, and pushed commits."""

import re

from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.runner.git import base, conflicts
from loopd.runner.merges.builder import Builder
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.merges import Addition, Incoming
from loopd.statemachine.states import DONE
from loopd.workspace.git import Git

# The lines of a diff that differ when the same change is made elsewhere in a file.
_POSITION = re.compile(r"^(index |@@ ).*\n?", re.MULTILINE)


def merge(context: Context) -> BranchMerged:
    """Merge all that is pending, up to the first conflict."""
    builder, progress = Builder(context), context.run.progress
    if progress.wants_update:
        parents = base.parent_tips(context)
        trunk, builder.warning = base.fetch_trunk(context)
        moved = moved_bases(context, parents, trunk)
        builder.to_merge += [each for each in moved if each not in builder.to_merge]
    finished = builder.finish_open_merge()
    if finished:
        _move_base(builder, finished)
    while builder.to_merge and not builder.merging:
        _merge_one(builder, builder.to_merge.pop(0))
    new = [each.merged for each in builder.additions[len(progress.additions) :] if each.merged]
    only_the_base = not finished and all(each.kind == "base" for each in new)
    return builder.event().replace(
        same_change=only_the_base and _is_same_change(builder),
        parents_are_merged=any(each.kind == "base" and not each.run for each in new),
    )


def moved_bases(context: Context, parents: list[base.Parent], trunk: RunBase) -> list[Incoming]:
    """Return what `--update` has to merge.

    A run with parents follows those, until the trunk has them all.
    """
    run, git = context.run, context.git
    unmerged = [
        parent
        for parent in parents
        if not branch_status.has_landed(context.home, git, parent.row, parent.commit, trunk.base)
    ]
    sources = [
        Incoming(
            kind="base",
            branch=parent.row.branch,
            commit=parent.commit,
            run=parent.row.id,
            replaces_base=len(parents) == 1,
        )
        for parent in unmerged
        if parent.row.state == DONE
    ]
    if not unmerged:
        name, commit = trunk.base_branch, trunk.base
        sources = [Incoming(kind="base", branch=name, commit=commit, replaces_base=bool(parents))]
    return [each for each in sources if not git.is_ancestor(each.commit, run.created.base)]


def _merge_one(builder: Builder, incoming: Incoming) -> None:
    git, old_base, since = builder.git, builder.base.base, None
    if incoming.kind == "base" and not git.is_ancestor(old_base, incoming.commit):
        if incoming.replaces_base:
            since = old_base
        else:
            joined = base.joined(builder.context, old_base, incoming.commit)
            incoming = incoming.replace(commit=joined or incoming.commit)
    if builder.has(incoming.commit):
        if incoming.kind == "base":
            builder.base = _base_at(builder, incoming)
        return
    if git.is_ancestor(builder.head, incoming.commit):
        _move_base(builder, builder.fast_forward(incoming))
        return
    result = builder.try_merge(incoming.commit, since)
    addition = builder.add(builder.addition(incoming, result), result)
    if addition:
        _move_base(builder, addition)


def _move_base(builder: Builder, addition: Addition) -> None:
    """Move the base, so that what was merged does not count as the run's own change."""
    incoming = addition.merged
    assert incoming is not None
    if incoming.kind == "parent":
        builder.base = builder.base.replace(base=addition.commit, base_tree=addition.tree)
    elif incoming.kind == "base":
        builder.base = _base_at(builder, incoming)
    else:
        merged_in = base.merged_by_hand(builder.context, addition.parent, addition.commit)
        builder.base = merged_in or builder.base


def _base_at(builder: Builder, incoming: Incoming) -> RunBase:
    queue_entry = builder.context.run.queue_entry
    is_further_parent = queue_entry is not None and incoming.run in queue_entry.also_after
    branch = builder.base.base_branch if is_further_parent else incoming.branch
    return base.at(builder.git, branch, incoming.commit)


def _is_same_change(builder: Builder) -> bool:
    """Return whether the run's diff, with the lines around each change, is what it was.

    Only files that the base has changed too can differ. Those in `union_paths` do not count.
    """
    git, run = builder.git, builder.context.run
    old, new = (run.created.base, run.progress.head), (builder.base.base, builder.head)
    own = {*git.changed_paths(*old), *git.changed_paths(*new)}
    both = sorted(own.intersection(git.changed_paths(old[0], new[0])))
    compared = sorted(set(both) - set(conflicts.union(builder.context)(both)))
    return not compared or _diff(git, old, compared) == _diff(git, new, compared)


def _diff(git: Git, ends: tuple[str, str], paths: list[str]) -> str:
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    options = ("-r", "--patch", "--binary", "--unified=3", "--no-renames")
    return _POSITION.sub("", literal("diff-tree", *options, *ends, "--", *paths))
