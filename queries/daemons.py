"""Says whether a daemon would take a run, before the user queues it."""

from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.rows import RunRow


def absence(home: Home, row: RunRow | None = None) -> str | None:
    """Return a warning if no daemon would take this run, or else a new run of this host."""
    liveness = Liveness(home)
    if liveness.has_daemon_for(row) if row else liveness.has_local_daemon:
        return None
    where = ""
    if row and row.elsewhere and not row.portable:
        where = f" on {row.host}"
    elif home.shared and liveness.daemons:
        where = " on this host"
    return f"No daemon is alive{where} to take it."
