"""Turns Ctrl-C and SIGTERM into an orderly stop."""

import signal
from collections.abc import Callable, Sequence

from loopd.runner.base.observer import Observer
from loopd.storage.journal import user
from loopd.storage.stop_requests import StopRequest


def pause_on_signals(observers: Sequence[Observer]) -> None:
    """Make SIGINT and SIGTERM pause the runs of these observers at once."""

    def pause() -> None:
        for observer in observers:
            observer.request = StopRequest("pause_now", user())

    handle_once(signal.SIGINT, pause)
    handle_once(signal.SIGTERM, pause)


def handle_once(number: int, action: Callable[[], None]) -> None:
    """Call the action on the first such signal.

    The second one kills loopd at once. That is safe, because a run can be resumed after a kill.
    """

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        action()

    signal.signal(number, handle)
