"""The saved logins whose refresh token works only once, and what counts as a renewal of one."""

import base64
import json
import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from loopd.providers import jsonlines
from loopd.providers.jsonlines import Fields, number, table, text

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{1,16384}")
_DAY = 86400
_LONGEST_LIFE_SECONDS = 400 * _DAY
# `security -i` cuts a longer line short.
_LONGEST_KEYCHAIN_LINE = 4000


@dataclass(frozen=True)
class SavedLogin(ABC):
    """A JSON object in a file of the user's. The copy in an engine's home has the same name."""

    path: str
    keychain: str | None = None
    """The service under which macOS's keychain has it instead."""

    section: ClassVar[str]
    """The key of the object with the tokens."""
    tokens: ClassVar[tuple[str, ...]]
    """The keys of the refresh token, and then of the other tokens that a renewal replaces."""
    engines_lock: ClassVar[str | None] = None
    """The folder that the engine makes beside the file while it writes that."""

    @abstractmethod
    def expiry(self, saved: Fields) -> float:
        """Return when the login has to be renewed, in Unix time."""

    @abstractmethod
    def with_dates(self, saved: Fields, renewed: Fields) -> Fields:
        """Return the user's login with the dates of a renewal."""

    def account(self, saved: Fields) -> object:
        """Return what shows whose login it is, or None if its tokens do not say."""
        return None

    def for_copy(self, saved: Fields) -> Fields:
        return saved

    def tokens_of(self, saved: Fields) -> list[str]:
        return [text(table(saved.get(self.section)).get(key)) for key in self.tokens]

    def renewed(self, saved: Fields, copy: Fields) -> Fields | None:
        """Return the user's login with the copy's tokens, if those are a renewal of it.

        An agent can write the copy, so nothing else of it is taken.
        """
        tokens = self.tokens_of(copy)
        is_newer = self.expiry(saved) < self.expiry(copy) < time.time() + _LONGEST_LIFE_SECONDS
        is_valid = all(map(_TOKEN.fullmatch, tokens)) and tokens != self.tokens_of(saved)
        if not (is_newer and is_valid and self.account(copy) == self.account(saved)):
            return None
        section = table(saved.get(self.section)) | dict(zip(self.tokens, tokens, strict=True))
        return self.with_dates(saved | {self.section: section}, copy)

    def load(self) -> Fields:
        """Return the user's login, or nothing if they have none."""
        with suppress(OSError):
            if not self.keychain:
                return jsonlines.parse(Path(self.path).read_bytes())
            found = _security("find-generic-password", *self._item(), "-w").strip()
            # It prints a value that is not plain ASCII in hexadecimal.
            is_hex = re.fullmatch(r"([0-9a-f]{2})+", found)
            return jsonlines.parse(bytes.fromhex(found) if is_hex else found)
        return {}

    def save_in_keychain(self, saved: Fields) -> None:
        value = json.dumps(saved, separators=(",", ":")).encode().hex()
        words = ["add-generic-password", "-U", *self._item(), "-X", value]
        line = " ".join([words[0], *(f'"{word}"' for word in words[1:])])
        if len(line) > _LONGEST_KEYCHAIN_LINE:
            _security(*words)
        else:  # others can read a command line
            _security("-i", stdin=f"{line}\n")

    def _item(self) -> list[str]:
        return ["-a", os.environ.get("USER") or Path.home().name, "-s", self.keychain or ""]


class ClaudeLogin(SavedLogin):
    section, tokens = "claudeAiOauth", ("refreshToken", "accessToken")
    engines_lock = ".storage-write.lock"

    def expiry(self, saved: Fields) -> float:
        return (number(table(saved.get(self.section)).get("expiresAt")) or 0) / 1000

    def with_dates(self, saved: Fields, renewed: Fields) -> Fields:
        new = table(renewed.get(self.section))
        keys = ("expiresAt", "refreshTokenExpiresAt")
        dates = {key: new[key] for key in keys if number(new.get(key))}
        return saved | {self.section: saved[self.section] | dates}

    def for_copy(self, saved: Fields) -> Fields:
        return {self.section: saved.get(self.section)}  # the rest are logins to MCP servers


class CodexLogin(SavedLogin):
    section, tokens = "tokens", ("refresh_token", "access_token", "id_token")

    def expiry(self, saved: Fields) -> float:
        renewed_at = jsonlines.moment(saved.get("last_refresh"))
        by_age = renewed_at.timestamp() + 8 * _DAY if renewed_at else 0
        return number(_claims(self.tokens_of(saved)[1]).get("exp")) or by_age

    def with_dates(self, saved: Fields, renewed: Fields) -> Fields:
        return saved | {"last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}

    def account(self, saved: Fields) -> object:
        found = [table(saved.get(self.section)).get("account_id")]
        for claims in map(_claims, self.tokens_of(saved)[1:]):
            own = table(claims.get("https://api.openai.com/auth"))
            found += [claims.get("sub"), own.get("chatgpt_account_id")]
        return found


def _claims(token: str) -> Fields:
    """Return what a JSON web token says. Its signature is not checked."""
    with suppress(IndexError, ValueError):
        return jsonlines.parse(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return {}


def _security(*arguments: str, stdin: str = "") -> str:
    try:
        return subprocess.run(
            ["security", *arguments], input=stdin, capture_output=True, text=True, timeout=30,
            check=True,
        ).stdout  # fmt: skip
    except subprocess.SubprocessError:  # its text would have the tokens
        raise OSError("the keychain is locked, or has no such login") from None
