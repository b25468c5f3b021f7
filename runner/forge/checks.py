"""Sums up a pull request's checks, and tells the change's own failures from its base's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loopd.common.log import get_logger
from loopd.common.markdown import SECTION
from loopd.common.redaction import Secrets
from loopd.common.text import one_line, plain
from loopd.runner.forge.session import ForgeSession
from loopd.statemachine.forge_parts import FailedCheck
from loopd.statemachine.kinds import ChecksState, CheckState
from loopd.workspace.forges import Forge, ForgeError, PullRequest
from loopd.workspace.forges.model import ForgeCheck
from loopd.workspace.remotes import RemoteUnavailable

_log = get_logger(__name__)

MAX_CHECKS = 30
MAX_LOGS = 6
MAX_LOG_CHARACTERS = SECTION // 2


@dataclass
class Blame:
    """The failed checks of a pull request, by their cause."""

    own: list[ForgeCheck] = field(default_factory=list)
    red_on_base: list[ForgeCheck] = field(default_factory=list)
    fixed_on_base: list[ForgeCheck] = field(default_factory=list)
    """They were red where the run began, and have been green since."""
    is_base_pending: bool = False


def state_of(checks: Sequence[ForgeCheck]) -> ChecksState:
    """Return `none` for no checks, which may be only late, and so is not green."""
    states = {check.state for check in checks}
    order: tuple[CheckState, ...] = ("pending", "failed", "passed")
    return next((state for state in order if state in states), "none")


def blame(session: ForgeSession, pull: PullRequest, own_base: str) -> Blame:
    """Compare each failed check with the same one on the base's tip, and on the run's own base."""
    at_start = {check.name: check.state for check in _of_base(session, pull, own_base)}
    tip = session.tip(pull.base) or own_base
    at_tip = {check.name: check.state for check in _of_base(session, pull, tip)}
    found = Blame()
    for check in session.checks(pull, pull.head):
        if check.state != "failed":
            continue
        then, now = at_start.get(check.name), at_tip.get(check.name)
        if (then, now) == ("failed", "passed"):
            found.fixed_on_base.append(check)
        elif "failed" in (then, now):
            found.red_on_base.append(check)
            found.is_base_pending |= now != "failed"
        elif "pending" in (then, now) and "passed" not in (then, now):
            found.is_base_pending = True
        else:
            found.own.append(check)
    return found


def key_of(check: ForgeCheck, commit: str) -> str:
    return f"check:{commit[:12]}:{check.id}"


def for_coder(forge: Forge, checks: Sequence[ForgeCheck], secrets: Secrets) -> list[FailedCheck]:
    """Return the checks with the ends of their logs, which share a section of the prompt."""
    with_log = [check for check in checks if check.log_path][:MAX_LOGS]
    room = min(SECTION // max(len(with_log), 1), MAX_LOG_CHARACTERS)
    return [
        FailedCheck(
            name=one_line(secrets.mask(check.name)),
            description=one_line(secrets.mask(check.description), 1000),
            log=secrets.mask(_log_of(forge, check))[-room:] if check in with_log else "",
        )
        for check in checks[:MAX_CHECKS]
    ]


def _of_base(session: ForgeSession, pull: PullRequest, commit: str) -> list[ForgeCheck]:
    try:
        return session.checks(pull, commit)
    except RemoteUnavailable:
        raise
    except ForgeError:  # a merge of several parents is only in the run's own branch
        return []


def _log_of(forge: Forge, check: ForgeCheck) -> str:
    try:
        return plain(forge.log(check)).strip()
    except ForgeError as error:  # logs expire, and are often on another server
        _log.debug("the log of %s cannot be read: %s", check.name, error)
        return ""
