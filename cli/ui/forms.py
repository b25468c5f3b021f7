"""A submitted form, and the record of forms that were carried out, so that none is done twice."""

import hashlib
import secrets
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from loopd.common.errors import LoopdError
from loopd.statemachine import states
from loopd.storage.rows import RunRow

MAX_REMEMBERED = 1000
# A later repeat is no double click, and the first outcome may no longer be true.
REPEAT_SECONDS = 60


class OutdatedForm(LoopdError):
    """The run is no longer as the form's page showed it."""


@dataclass(frozen=True)
class Form:
    fields: Mapping[str, list[str]]
    params: Mapping[str, str]
    """The parameters in the route's path."""
    warnings: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def text(self, name: str) -> str:
        return self.fields.get(name, [""])[0].replace("\r\n", "\n").strip()

    def all(self, name: str) -> tuple[str, ...]:
        return tuple(self.fields.get(name, ()))

    def warn(self, warning: str) -> None:
        """Keep a warning of the operation, for the page that follows."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def require_unchanged(self, row: RunRow) -> None:
        """Raise if the run has journaled anything since the form was shown."""
        if self._has_moved(row):
            raise OutdatedForm(
                f"this run has changed since the form was shown, and is now {row.status}. Nothing "
                "was done. Look at it again first."
            )

    def require_not_ended_since(self, row: RunRow) -> None:
        """Raise if the run has ended since the form was shown. It may have gone on working."""
        if row.state in states.ENDED:
            self.require_unchanged(row)

    def _has_moved(self, row: RunRow) -> bool:
        return "shown" in self and self.text("shown").partition("-")[0] != str(row.seq)


@dataclass(frozen=True)
class Confirmation:
    """What an action has done."""

    message: str
    location: str | None = None
    """The page to show next, if that is not the form's own."""
    runs: tuple[str, ...] = ()
    """The runs whose issues are to be told."""
    warnings: tuple[str, ...] = ()
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    at: float = field(default_factory=time.monotonic)


class Submissions:
    """Carries out each form once. A repeat, as from a double click, gets the first outcome."""

    def __init__(self) -> None:
        self._outcomes = OrderedDict[str, Confirmation]()
        self._locks = defaultdict[str, threading.Lock](threading.Lock)
        self._guard = threading.Lock()

    def carry_out(self, path: str, form: Form, action: Callable[[], Confirmation]) -> Confirmation:
        # `shown` tells a repeat from the same request on a later page.
        content = ascii((path, sorted(form.fields.items())))
        key = hashlib.sha256(content.encode()).hexdigest()
        with self._guard:
            lock = self._locks[form.params.get("run", path)]
        with lock:
            outcome = self._outcomes.get(key) if "shown" in form else None
            if outcome is None:
                outcome = replace(action(), warnings=tuple(form.warnings))
                self._remember(key, outcome)
            elif time.monotonic() - outcome.at > REPEAT_SECONDS:
                raise OutdatedForm("this form has been sent before, so nothing was done again.")
        return outcome

    def outcome(self, id: str) -> Confirmation | None:
        with self._guard:
            return next((each for each in self._outcomes.values() if each.id == id), None)

    def _remember(self, key: str, outcome: Confirmation) -> None:
        with self._guard:
            self._outcomes[key] = outcome
            if len(self._outcomes) > MAX_REMEMBERED:
                self._outcomes.popitem(last=False)
