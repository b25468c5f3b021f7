"""The job that an engine passes to the agent that it starts."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from loopd.providers.engine import Adapter, Budget, Role
from loopd.statemachine.records import Record

# The job contains the API key, so it is never in a file or on a command line.
VARIABLE = "LOOPD_API_ORDER"
DialectName = Literal["messages", "responses", "chat"]


class AgentJob(Record):
    dialect: DialectName
    key: str = Field(repr=False)
    """Empty if the server needs none."""
    adapter: Adapter
    role: Role
    cwd: Path
    exchange: Path
    state: Path
    base: str
    model: str
    effort: str | None
    conversation: str | None
    budget: Budget
    inbox: Path | None = None
