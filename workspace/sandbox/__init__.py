"""Where a command runs: on the host, under Landlock, in bubblewrap or in a container.

Steps and git commands alike pass through `Sandbox.wrap`, and nothing else knows the kind.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from loopd.common.errors import InputError

Commands = Sequence[Sequence[str]]


class SandboxUnavailable(InputError):
    """The config asks for a sandbox that does not work on this machine."""


@dataclass(frozen=True)
class Network:
    """What answers from inside. Everything else is refused."""

    hosts: tuple[str, ...] = ()
    """Names, patterns such as `*.example.org`, addresses and ranges, each perhaps with a port."""
    servers: tuple[str, ...] = ()
    """An engine's own, as HOST:PORT. They may be at a private address."""
    ports: tuple[int, ...] = ()
    """The host's loopback ports that appear on the sandbox's own loopback."""


@dataclass(frozen=True)
class HomeFolder:
    """What a command finds at `$HOME`."""

    folder: Path
    """Where its changes are kept."""
    cache: Path | None = None
    """What it starts with, and cannot change."""


@dataclass(frozen=True)
class Access:
    """What a command may reach, besides the system's folders."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    tools: tuple[Path, ...] = ()
    """Programs of the host, to read. A container's image has its own."""
    hidden: tuple[Path, ...] = ()
    """These stay out of sight even if they lie in a folder that may be read."""
    variables: tuple[str, ...] = ()
    """The names or patterns of those that it inherits from loopd."""
    withheld: tuple[str, ...] = ()
    """Those that it does not inherit even where it has no environment of its own."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Further variables."""
    network: Network | None = None
    home: HomeFolder | None = None
    """With None, the home folder is empty and does not last."""
    home_links: Mapping[str, Path] = field(default_factory=dict)
    """Names in the home folder, each with the file to read that it leads to."""
    tmp: Path | None = None
    """The folder that appears as /tmp. With None, that is in memory."""
    nesting: bool = False
    """Whether it starts bubblewrap itself. That works only if `Sandbox.can_nest` says so."""
    terminal: Path | None = None
    """A pseudo-terminal that becomes a step's own. It is never the user's."""


class Wrapped(NamedTuple):
    commands: Commands
    env: Mapping[str, str]


@dataclass(frozen=True)
class Sandbox(ABC):
    access: Access = field(default_factory=Access)

    kind: ClassVar[str]
    isolates: ClassVar[bool] = True
    """Whether it has a filesystem, variables and a network of its own."""
    stays_in_cgroup: ClassVar[bool] = True
    """Whether a cgroup that the supervisor makes would hold its processes."""

    @abstractmethod
    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        """Return what to start on the host, so that the commands run inside until one fails.

        `env` is their whole environment. `step` is the folder of the step whose supervisor starts
        them. Without one there is a single command, and ending its process group ends it all.
        """

    @abstractmethod
    def problem(self) -> str | None:
        """Return why it does not work on this machine, with what to install or allow."""

    def can_share(self, cache: Path) -> bool:
        """Return whether a home folder can start from this cache here, and leave it unchanged."""
        return False

    def can_nest(self) -> bool:
        """Return whether a command can start bubblewrap inside."""
        return False

    def inherit(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return those of loopd's own variables that a command gets, and the sandbox's."""
        wanted = self.access.variables
        if self.isolates:
            kept = {n: v for n, v in env.items() if any(fnmatchcase(n, each) for each in wanted)}
        else:
            kept = {n: v for n, v in env.items() if n not in self.access.withheld}
        return {**kept, **self.access.env}

    def allowing(self, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> Self:
        access = self.access
        return self.with_access(read=(*access.read, *read), write=(*access.write, *write))

    def with_access(self, **changes: object) -> Self:
        return replace(self, access=replace(self.access, **changes))  # type: ignore[arg-type]

    def _on_terminal(self, commands: Commands) -> Commands:
        """Return commands of the host, so that they run on the terminal if there is one."""
        terminal = self.access.terminal
        if terminal is None:
            return commands
        entry = Path(__file__).with_name("terminal_entry.py")
        return [[sys.executable, "-I", "-S", str(entry), str(terminal), *each] for each in commands]


@dataclass(frozen=True)
class Host(Sandbox):
    """No sandbox: a command has all the user's rights."""

    kind = "none"
    isolates = False

    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        return Wrapped(self._on_terminal(commands), env)

    def problem(self) -> None:
        return None


HOST = Host()
