"""The fold's part for conflicts outside a merge, whose resolution a reviewer is to see."""

from loopd.statemachine.merges import Resolution
from loopd.statemachine.progress import Progress


def begun(progress: Progress, branch: str) -> Progress:
    """Note the conflict that the progress has just got, if any. It replaces an unresolved one."""
    if progress.merging or not (progress.conflict and progress.draft):
        return progress
    new = Resolution(branch=branch, paths=progress.conflict.paths, marked=progress.draft)
    resolved = (each for each in progress.resolutions if each.tree)
    return progress.replace(resolutions=(*resolved, new))


def ended(progress: Progress) -> Progress:
    """Return the progress without its conflict, which the current tree resolves."""
    resolved = (each.replace(tree=each.tree or progress.tree) for each in progress.resolutions)
    return progress.replace(conflict=None, resolutions=tuple(resolved))
