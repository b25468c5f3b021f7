"""Keeps a login in an engine's home and the user's own the same, whichever of them is renewed."""

import fcntl
import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loopd.providers import jsonlines
from loopd.providers.jsonlines import Fields
from loopd.providers.logins import SavedLogin
from loopd.workspace import files

# The CLIs renew a login five minutes before it expires.
_DUE_SECONDS = 330
_LONGEST_WAIT_FOR_TURN_SECONDS = 60
_LONGEST_WAIT_FOR_ENGINE_SECONDS = 5
_MOST_BYTES = 1 << 17


@dataclass
class LoginCopy:
    login: SavedLogin
    home: Path
    notes: Path
    race_mark: Path
    put: Callable[[str, bytes], None]

    @property
    def path(self) -> Path:
        return self.home / Path(self.login.path).name

    @property
    def _origin(self) -> Path:
        """The file with a digest of the tokens that both had last."""
        return self.notes / "origin"

    def is_due(self) -> bool:
        """Return whether an engine would renew the user's login before its first request."""
        saved = self.login.load()
        is_renewable = bool(self.login.tokens_of(saved)[0])
        return is_renewable and self.login.expiry(saved) < time.time() + _DUE_SECONDS

    @contextmanager
    def turn_to_renew(self) -> Iterator[None]:
        """Wait until no other step is about to renew the login, or until it has been renewed."""
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_TURN_SECONDS
        with self._beside_the_users(".loopd-renewal.lock").open("ab") as lock:
            while time.monotonic() < deadline and self.is_due():
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.1)
            yield

    def create(self) -> None:
        files.remove(self.path)
        saved = self.login.load()
        if saved:
            self._copy(saved)

    def read(self) -> Fields:
        return jsonlines.parse(files.read_left_by_agent(self.path, _MOST_BYTES) or b"")

    def synchronise(self) -> None:
        """Pass a renewal on. If both have changed, the user's login stands."""
        if not self._origin.exists():
            return
        copy, saved = self.read(), self.login.load()
        if self._renewed(saved, copy):
            with self._locked():
                renewed = self._renewed(self.login.load(), copy)
                if renewed:
                    self._save(renewed)
                    self._note(renewed)
        elif self._has_changed(saved) and self.login.account(saved) == self.login.account(copy):
            self.race_mark.touch()
            self._copy(saved)

    def _renewed(self, saved: Fields, copy: Fields) -> Fields | None:
        """Return the login to save, unless the user has logged out or has got another."""
        if not saved.get(self.login.section) or self._has_changed(saved):
            return None
        return self.login.renewed(saved, copy)

    def _has_changed(self, saved: Fields) -> bool:
        # A CLI empties the tokens when it finds that another has used them to renew the login.
        has_tokens = bool(self.login.tokens_of(saved)[0])
        return has_tokens and self._digest(saved) != self._origin.read_bytes()

    def _copy(self, saved: Fields) -> None:
        self.put(self.path.name, json.dumps(self.login.for_copy(saved)).encode())
        self._note(saved)

    def _note(self, saved: Fields) -> None:
        files.replace(self._origin, self._digest(saved), like=self._origin)

    def _digest(self, saved: Fields) -> bytes:
        return hashlib.sha256(json.dumps(self.login.tokens_of(saved)).encode()).digest()

    def _save(self, saved: Fields) -> None:
        if self.login.keychain:
            self.login.save_in_keychain(saved)
        else:
            path = Path(self.login.path).resolve()
            files.replace(path, json.dumps(saved, indent=2).encode(), like=path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other runs, and the user's own CLI if it has a lock, from writing meanwhile."""
        with self._beside_the_users(".loopd-login.lock").open("ab") as lock, ExitStack() as stack:
            fcntl.flock(lock, fcntl.LOCK_EX)
            deadline = time.monotonic() + _LONGEST_WAIT_FOR_ENGINE_SECONDS
            while self.login.engines_lock and time.monotonic() < deadline:  # it may be stale
                folder = self._beside_the_users(self.login.engines_lock)
                try:
                    folder.mkdir()
                    stack.callback(files.remove, folder)
                    break
                except FileExistsError:
                    time.sleep(0.05)
            yield

    def _beside_the_users(self, name: str) -> Path:
        return Path(self.login.path).with_name(name)
