"""Uses a coder's resolutions and repairs again, when an integration's branch is built anew."""

from collections.abc import Sequence

from loopd.runner.merges.builder import Builder
from loopd.statemachine.merges import Addition, Incoming
from loopd.workspace import merging
from loopd.workspace.merging import Merge


def resolution(
    builder: Builder, incoming: Incoming, result: Merge, discarded: Sequence[Addition]
) -> Addition | None:
    """Return the merge with its conflicts resolved as they were before, if that still applies."""
    git = builder.git
    earlier = next((each for each in discarded if each.merged == incoming), None)
    if not (earlier and result.conflicts and _is_here(builder, earlier)):
        return None
    again = builder.try_merge(earlier.commit, earlier.parent)
    written = {*git.changed_paths(earlier.automatic, earlier.tree), *result.conflicts}
    # Where only our side was kept, there is no change that could conflict with a new one.
    ours_kept = written.difference(git.changed_paths(earlier.parent, earlier.commit))
    outdated = ours_kept.intersection(git.changed_paths(earlier.parent, builder.head))
    if outdated or written.intersection(again.conflicts):
        return None
    files = merging.entries(git, again.tree)
    tree = merging.with_entries(git, result.tree, {path: files.get(path) for path in written})
    return builder.addition(incoming, result).replace(tree=tree, approved=earlier.approved)


def replay_repairs(builder: Builder, member: str, discarded: Sequence[Addition]) -> bool:
    """Put the member's earlier repairs on the branch where they apply. Return whether any did."""
    before = builder.head
    for repair in discarded:
        if repair.member != member or repair.merged or not _is_here(builder, repair):
            continue
        again = builder.try_merge(repair.commit, repair.parent)
        if again.conflicts:
            break
        if again.tree != builder.tree:
            commit = merging.copy_commit(builder.git, repair.commit, again.tree, [builder.head])
            moved = repair.replace(parent=builder.head, automatic=builder.tree)
            builder.append(moved.replace(commit=commit, tree=again.tree))
    return builder.head != before


def _is_here(builder: Builder, addition: Addition) -> bool:
    """Return whether git has the addition, which may have been made on another host."""
    objects = (addition.commit, addition.automatic)
    return all(builder.git.ask("cat-file", "-e", id) is not None for id in objects)
