"""What the driver makes of an error that it cannot wait out or try again."""

from loopd.common.errors import InputError
from loopd.runner.git.screening import UnsafeCommit
from loopd.runner.outages.diagnosis import OutageError
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.kinds import StopReason
from loopd.workspace.git import GitError
from loopd.workspace.sandbox import SandboxUnavailable

# The errors that an outage can cause.
EXPECTED = (GitError, InputError, OutageError, OSError, ImportError, RuntimeError, MemoryError)
# The first that fits counts. Any other InputError means that the engine has gone.
_REASONS: dict[type[Exception], StopReason] = {
    UnsafeCommit: "unsafe_commit",
    GitError: "git_failed",
    SandboxUnavailable: "sandbox_failed",
    InputError: "engine_failed",
}


def stop_for(error: GitError | InputError) -> Stop:
    reason = next(reason for kind, reason in _REASONS.items() if isinstance(error, kind))
    return Stop(reason=reason, detail=str(error))
