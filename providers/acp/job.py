"""The job that an engine passes to the client that it starts."""

from pathlib import Path

from loopd.providers.engine import Budget, Rates, Role
from loopd.statemachine.records import Record

VARIABLE = "LOOPD_ACP_JOB"
NO_MONITOR = "loopd.providers.acp.monitor:Monitor"


class ClientJob(Record):
    role: Role
    cwd: Path
    """The session's folder."""
    folders: tuple[Path, ...] = ()
    """Further folders that the agent needs."""
    model: str | None = None
    """The model to select in the session. None if the agent's command has done that."""
    effort: str | None = None
    conversation: str | None = None
    budget: Budget = Budget()
    rates: Rates | None = None
    """For a budget in dollars, the prices that apply if the agent reports no cost."""
    inbox: Path | None = None
    monitor: str = NO_MONITOR
    """The name of a `Monitor` class."""
