"""An engine's home in a sandbox, which has copies of the user's settings and login for one step.

The conversations in it last for the whole run. What loopd notes about a step lies beside the home,
where the agent cannot reach it. `__main__.py` looks after the home while the step runs.
"""

import json
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from loopd.providers.logins import SavedLogin
from loopd.providers.sandbox_needs import CredentialCommand, SandboxNeeds
from loopd.runner.base.engine_home.login_copy import LoginCopy
from loopd.workspace import files

_NOT_COPIED = (".git", "node_modules", ".venv")


class EngineHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._notes = folder.with_name(f"{folder.name}.step")
        self._record = self._notes / "record.json"
        self._race_mark = folder.with_name(f"{folder.name}.renewed-elsewhere")

    @property
    def login_was_renewed_elsewhere(self) -> bool:
        """Whether the user or another run has renewed the login during the last step."""
        return self._race_mark.exists()

    def fill(self, needs: SandboxNeeds) -> list[str]:
        """Put in what a step needs, and return the words that its command must start with."""
        self.clear()
        self._race_mark.unlink(missing_ok=True)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in needs.links:
            self._path(name, make=True)
        contents = dict(_each_file(needs.files))
        if not (contents or needs.temporary or needs.credentials or needs.login):
            return []
        kind = type(needs.login)
        record = {
            "temporary": [*contents, *needs.temporary, *needs.credentials],
            "credentials": {name: asdict(each) for name, each in needs.credentials.items()},
            "login": needs.login and [f"{kind.__module__}:{kind.__name__}", asdict(needs.login)],
        }
        files.empty_folder(self._notes).chmod(0o700)
        files.update(self._record, json.dumps(record).encode())
        for name, source in contents.items():
            path = self._path(name, make=True)
            if isinstance(source, Path):
                files.copy(source, path, follow=True)
            else:
                files.write(path, source)
        return [sys.executable, "-I", "-m", __name__, str(self.folder)]

    def credentials(self) -> dict[str, CredentialCommand]:
        commands = json.loads(self._record.read_bytes())["credentials"]
        return {name: CredentialCommand(**fields) for name, fields in commands.items()}

    def login(self) -> LoginCopy | None:
        described = json.loads(self._record.read_bytes())["login"]
        if not described:
            return None
        login: SavedLogin = pkgutil.resolve_name(described[0])(**described[1])
        return LoginCopy(login, self.folder, self._notes, self._race_mark, self.put)

    def put(self, name: str, data: bytes) -> None:
        """Replace a file at the top of the home, which is safe even while the agent runs."""
        draft = self._notes / f"{name}.draft"
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(self.folder / name)

    def clear(self) -> None:
        """Give the user any renewed login, and remove the copies. No agent may be running.

        If the login cannot be saved, its copy stays for the next try.
        """
        try:
            temporary = json.loads(self._record.read_bytes())["temporary"]
        except (FileNotFoundError, ValueError):  # after a power cut, the file may be empty
            return
        for name in temporary:
            with suppress(NotADirectoryError):
                files.remove(self._path(name))
        login = self.login()
        if login:
            login.synchronise()
            files.remove(login.path)
        files.remove(self._notes)

    def _path(self, name: str, *, make: bool = False) -> Path:
        """Return a path in the home, after removing any link that an agent has left on the way."""
        for parent in reversed(Path(name).parents):
            folder = self.folder / parent
            if folder.is_symlink() or not folder.is_dir():
                files.remove(folder)
            if make:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            if folder.is_dir():
                folder.chmod(0o700)
        return self.folder / name


def clear_all(folder: Path) -> None:
    """Clear each of the homes in a folder whose step has not done so itself, as after a crash."""
    for notes in folder.glob("*.step"):
        with suppress(OSError):
            EngineHome(notes.with_suffix("")).clear()


def _each_file(named: Mapping[str, Path | str]) -> Iterator[tuple[str, Path | str]]:
    """Yield the texts and the files that exist. The user's own links are followed."""
    for name, source in named.items():
        if isinstance(source, str) or os.path.isfile(source):
            yield name, source
            continue
        seen = set()
        for parent, folders, names in os.walk(source, followlinks=True):
            seen.add(os.path.realpath(parent))
            new = (each for each in folders if os.path.realpath(Path(parent, each)) not in seen)
            folders[:] = [each for each in new if each not in _NOT_COPIED]
            for path in (Path(parent, each) for each in names):
                if os.path.isfile(path) and os.access(path, os.R_OK):
                    yield str(name / path.relative_to(source)), path
