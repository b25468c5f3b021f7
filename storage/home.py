"""Where loopd keeps its files."""

import os
from pathlib import Path

from loopd.statemachine.errors import InputError


class Home:
    """`LOOPD_HOME`: the database, each run's records and the worktrees."""

    def __init__(self, root: Path | None = None, slots: Path | None = None) -> None:
        if os.environ.get("LOOPD_DATABASE_URL"):
            raise InputError(
                "LOOPD_DATABASE_URL is set, but this version stores runs only in SQLite. "
                "Unset it, and choose the folder with LOOPD_HOME."
            )
        self.root = (root or _default_root()).expanduser().resolve()
        self.database = self.root / "loopd.db"
        self.slots = slots or self.root / "locks"

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create {self.root}: {error.strerror}. "
                "Set LOOPD_HOME to a folder that you can write to."
            ) from None

    def run(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def step(self, run_id: str, number: int) -> Path:
        return self.run(run_id) / "steps" / f"{number:03}"

    def plan(self, run_id: str) -> Path:
        """The planner's latest plan, which the user may edit until it is accepted."""
        return self.run(run_id) / "plan.md"

    def worktree(self, run_id: str) -> Path:
        return self.root / "worktrees" / run_id

    def mark(self, run_id: str) -> str:
        """What the run's processes are known by."""
        return run_id

    def lock(self, name: str) -> Path:
        return self.root / "locks" / name

    def owner_lock(self, run_id: str) -> Path:
        return self.lock(f"{run_id}.owner")

    def attendant_lock(self, run_or_batch: str) -> Path:
        """Held by a foreground command that will go on with it, so that no daemon takes it."""
        return self.lock(f"{run_or_batch}.attendant")

    def daemon_lock(self) -> Path:
        """Shared by all daemons, for as long as they live."""
        return self.lock("daemons")

    def step_lock(self, run_id: str) -> Path:
        """Held for as long as the run's supervisor lives."""
        return self.lock(f"{run_id}.step")


def _default_root() -> Path:
    if configured := os.environ.get("LOOPD_HOME"):
        return Path(configured)
    import platformdirs

    return platformdirs.user_state_path("loopd")
