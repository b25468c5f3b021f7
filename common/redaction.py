"""Recognises secrets, to keep them out of the journal and off the screen."""

import re
from collections.abc import Mapping

MASK = "***"
DATABASE_URL = "LOOPD_DATABASE_URL"
# Shorter values are words like "true" or "dummy"; masking those would garble ordinary text.
SHORTEST_SECRET = 8
_PLACEHOLDERS = ("password", "postgres", "changeme")

# The patterns are compiled on first use, since that would slow the start of `status`.
_SECRET_NAME = r"(?i)(^|_)(API)?(KEY|TOKEN|SECRET|PASSWD|CREDENTIALS?)$|PASSWORD$"
_URL_PASSWORD = r"(://[^\s/:@]{0,256}:)([^\s/\"']{1,512})@"
_PASSWORD_OPTION = r"[?&]password=([^&]+)"
_ESCAPE = r"%([0-7][0-9a-fA-F])"
_KEY_SHAPE = (
    r"(?a)\b(?:sk-(?=[\w-]{0,200}\d)[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}"
    r"|glpat-[\w-]{20,}|AIza[\w-]{30,}|xox[abprs]-[\w-]{20,}|AKIA[0-9A-Z]{16})"
)
_UNFINISHED_SHAPE = (
    r"(?a)(?:\b(?:sk-|gh[pousr]_|github_pat_|glpat-|AIza|xox[abprs]-|AKIA)[\w-]{0,512}"
    r"|://[^\s/:@]{0,256}:[^\s/\"']{1,512})$"
)
# A shorter start of a secret tells nothing, and is often the end of a number.
_SHORTEST_START = 3


def without_database_login(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a child process.

    Whoever can write to a team's database controls all its workers, so no child gets the login.
    """
    public = dict(environment)
    url = public.pop(DATABASE_URL, "")
    if url and not (re.search(_URL_PASSWORD, url) or re.search(_PASSWORD_OPTION, url)):
        public.pop("PGPASSWORD", None)  # so it is loopd's, and not that of the project's tests
    return public


def _secrets_in(name: str, value: str) -> list[str]:
    """Return the secrets in a variable. Output is masked by line, so each line counts as one."""
    found = [match[2] for match in re.finditer(_URL_PASSWORD, value)]
    if name == DATABASE_URL:
        found += re.findall(_PASSWORD_OPTION, value)
    found += [re.sub(_ESCAPE, lambda match: chr(int(match[1], 16)), word) for word in found]
    is_path = value.startswith("/") and not re.search("SECRET|PASSW", name, re.IGNORECASE)
    if re.search(_SECRET_NAME, name) and not is_path:
        found += [line.strip() for line in value.splitlines()]
    return [word for word in found if len(word) >= SHORTEST_SECRET and word not in _PLACEHOLDERS]


def could_be(masked: str, text: str) -> bool:
    """Return whether masking some parts of `text` could have given `masked`."""
    if MASK not in masked:
        return masked == text
    first, *middle, last = masked.split(MASK)
    position = len(first)
    for part in middle:
        found = text.find(part, position)
        if found < 0:
            return False
        position = found + len(part)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)


class Secrets:
    """Masks the values of secret variables, passwords in URLs and well-known key formats."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        variables = (pair for environment in environments for pair in environment.items())
        values = {secret for name, value in variables for secret in _secrets_in(name, value)}
        self._values = sorted(values, key=len, reverse=True)

    def add(self, other: "Secrets") -> None:
        """Mask the other's values too."""
        self._values = sorted({*self._values, *other._values}, key=len, reverse=True)

    def find(self, data: bytes) -> dict[str, int]:
        """Return each known value that the data has, with the line that it first stands in."""
        places = {
            value: data.find(value.encode(errors="surrogateescape")) for value in self._values
        }
        return {value: data.count(b"\n", 0, at) + 1 for value, at in places.items() if at >= 0}

    def mask_unfinished(self, text: str) -> str:
        """Mask a text that is still being written, and so may end in the start of a secret."""
        text = re.sub(_UNFINISHED_SHAPE, MASK, self.mask(text))
        for value in self._values:
            start = self.mask(value[:-1])  # it may contain a shorter secret
            for length in range(min(len(start), len(text)), _SHORTEST_START - 1, -1):
                if text.endswith(start[:length]):
                    return text[:-length] + MASK
        return text

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return re.sub(_KEY_SHAPE, MASK, re.sub(_URL_PASSWORD, rf"\1{MASK}@", text))
