"""What an engine needs in a run's sandbox, where nothing of the user's is there unless named."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loopd.providers.logins import SavedLogin


@dataclass(frozen=True)
class CredentialCommand:
    """A command of the user's that prints a credential. It runs outside the sandbox."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(default_factory=dict)
    """Further variables."""
    seconds: float = 240
    """How long its output is used."""


@dataclass(frozen=True, kw_only=True)
class SandboxNeeds:
    """The relative paths are in the engine's home, which is `Call.home`."""

    servers: Sequence[str] = ()
    """The servers of its model and its login, as URLs or as hosts. The default port is 443."""
    variables: Sequence[str] = ()
    """The names or patterns of those that it inherits."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to the environment, which outrank those of its command."""
    read: Sequence[Path] = ()
    files: Mapping[str, Path | str] = field(default_factory=dict)
    """What its home has during a step: a file or a folder to copy, or a text."""
    temporary: Sequence[str] = ()
    """Paths to which the engine itself copies secrets. They are removed after a step too."""
    links: Sequence[str] = ()
    """Paths that it finds under `$HOME` as well."""
    credentials: Mapping[str, CredentialCommand] = field(default_factory=dict)
    """Files that hold a command's latest output. Their names have no folder."""
    login: SavedLogin | None = None
    """A login that the engine renews, so that a new one has to reach the user."""
    nesting: bool = False
    """Whether it would start bubblewrap itself. `Call.can_nest` then says whether it can."""

    def __or__(self, other: "SandboxNeeds") -> "SandboxNeeds":
        return SandboxNeeds(
            servers=(*self.servers, *other.servers),
            variables=(*self.variables, *other.variables),
            env={**self.env, **other.env},
            read=(*self.read, *other.read),
            files={**self.files, **other.files},
            temporary=(*self.temporary, *other.temporary),
            links=(*self.links, *other.links),
            credentials={**self.credentials, **other.credentials},
            login=other.login or self.login,
            nesting=self.nesting or other.nesting,
        )


def named_files(env: Mapping[str, str], names: Iterable[str]) -> list[Path]:
    """Return the paths that these variables name."""
    return [Path(env[name]) for name in names if env.get(name, "").startswith("/")]
