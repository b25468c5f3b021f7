"""Runs loopd's own git commands in a run's sandbox, since a filter or a hook is a program too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from loopd.workspace.environment import clean_environment
from loopd.workspace.sandbox import Sandbox, SandboxUnavailable, Wrapped

# An exit code alone does not tell git's answer from a failure of the sandbox.
_ENDED = "loopd: the command has ended"
_ANNOUNCE_THE_END = f'"$@"; code=$?; printf %s "{_ENDED}" >&2; exit $code'


@dataclass(frozen=True)
class GitSandbox:
    """Where git runs in a run's checkouts. The sandboxes are built only when they are needed."""

    common: Callable[[], Sandbox]
    for_hooks: Callable[[Path], Sandbox] | None = None
    """Returns the sandbox for a checkout, with the run's network and home folder.

    It is None for a command that does not own the run, which may only look.
    """
    checkouts: tuple[Path, ...] = ()
    """Git gets only the one that it is in. No agent can replace these paths with links."""
    after_command: Callable[[], None] = lambda: None
    write: tuple[Path, ...] = ()
    is_online: bool = False

    def checkout_of(self, folder: Path) -> Path:
        return next(filter(folder.is_relative_to, self.checkouts))

    def wrap(self, argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Wrapped:
        """Return the command that runs `argv` for a folder of one of the checkouts."""
        sandbox = self._around(self.checkout_of(folder))
        command = ["/bin/sh", "-c", _ANNOUNCE_THE_END, "sh", *argv]
        # Git changes the folder itself.
        cwd = Path("/") if argv[0] == "git" else folder
        return sandbox.wrap([command], cwd, {**sandbox.inherit(clean_environment()), **env})

    def _around(self, checkout: Path) -> Sandbox:
        if self.for_hooks and self.is_online:
            return self.for_hooks(checkout).allowing(write=self.write)
        sandbox = self.common()
        offline = sandbox.with_access(network=None, write=()).allowing(read=sandbox.access.write)
        if self.for_hooks:
            return offline.allowing(write=[checkout, *self.write])
        return offline.allowing(read=[checkout])


def own_errors(code: int, errors: str) -> str:
    """Return what a command has printed as errors, or raise if the sandbox has failed it."""
    if code != 0 and _ENDED not in errors:
        said = errors or f"exit code {code}"
        raise SandboxUnavailable(
            f"the sandbox cannot run git. `loopd doctor` says what it needs.\n{said}"
        )
    return errors.replace(_ENDED, "").strip()
