"""Finds a run's sandbox, for a command that looks at its workspace and does not own the run."""

import json
from collections.abc import Mapping

from loopd.storage import raw_sql
from loopd.storage.home import Home
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Repository
from loopd.workspace.sandbox import Sandbox, SandboxUnavailable
from loopd.workspace.sandbox.git_calls import GitSandbox

_ENTRIES_WITH_A_CONFIG = (
    "SELECT data FROM journal WHERE run_id = ? AND event IN "
    "('run_created', 'run_resumed', 'changes_requested') "
    "ORDER BY seq DESC"
)


def table_of(home: Home, run_id: str) -> Mapping[str, object] | None:
    """Return `[sandbox]` of the run's config, or None if its journal does not tell."""
    try:
        for row in list(raw_sql.select(home, _ENTRIES_WITH_A_CONFIG, [run_id])):
            inputs = json.loads(row["data"]).get("brief")
            if inputs:
                return dict(inputs["config"].get("sandbox", {}))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return None


def for_looking(home: Home, run_id: str, repository: Repository) -> GitSandbox | None:
    """Return where git may look at the workspace. Only for a run with no sandbox is that None."""
    table = table_of(home, run_id)
    if table is not None and table.get("kind", "none") == "none":
        return None

    def common() -> Sandbox:
        from loopd.config import sandboxing, schema  # slow to load

        if table is None:
            raise SandboxUnavailable("its journal does not say which sandbox it has")
        config = schema.SandboxConfig.model_validate(table)
        source = Source(repository.git, repository.root)
        return sandboxing.RunSandbox(config, home, run_id, str(source.root), source).common

    return GitSandbox(common)
