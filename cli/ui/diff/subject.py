"""Chooses the range that the viewer shows, and the notes that stand at its lines."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from loopd.cli.ui.diff.model import DiffRange, Subject
from loopd.cli.ui.notes import ranges, revisions, start, threads
from loopd.cli.ui.notes.placing import Placer
from loopd.queries.changes import Changes
from loopd.queries.live import RunHistory
from loopd.workspace import merging

_INSTEAD = "so this is the whole change."


@contextmanager
def opened(changes: Changes, history: RunHistory, key: str) -> Iterator[Subject]:
    """Yield the subject that `key` names, or else the whole change with the reason.

    It can be read only inside the block, since its old side may be in a temporary object store.
    """
    replayed = revisions.replay(history.entries)
    listed, base = ranges.of(replayed), replayed.run.created.base
    chosen = next((each for each in listed if each.key == key), None)
    with ExitStack() as stack:
        if chosen and chosen.start and chosen.start.base != (chosen.end.base or base):
            changes = replace(
                changes, git=stack.enter_context(merging.scratch_objects(changes.git))
            )
        old = start.old_side(changes.git, chosen, base) if chosen and key else None
        if old and old.warning:
            warning = old.warning
        elif old or not key:
            warning = ""
        elif chosen:
            warning = f"What “{chosen.label}” needs is no longer in the repository, {_INSTEAD}"
        else:
            warning = f"This run has no such range, {_INSTEAD}"
        if not (chosen and old):
            chosen, old = listed[0], start.OldSide(replayed.newest.base or base)
        shown = DiffRange(old.id, chosen.end.commit, chosen.key)
        placer = Placer(
            changes.git,
            shown,
            {file.path: file.old_path for file in changes.files(shown.old, shown.new)},
            changes.secrets,
            gone="outdated" if chosen.end == replayed.newest else "not in this version",
        )
        context = {
            "ranges": ranges.worth_offering(listed, chosen),
            "range_about": " ".join(filter(None, (ranges.about(replayed, chosen), old.remark))),
            "range_warning": warning,
        }
        yield Subject(changes, shown, placer.place(threads.of(replayed)), context)
