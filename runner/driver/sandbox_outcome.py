"""Adds to a step's event what its sandbox has refused, and stops a run that a refusal holds up."""

import re
from collections.abc import Iterable

from loopd.common.text import listing, network_advice
from loopd.runner.base.context import Context
from loopd.statemachine import events, results
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import StepEnded, StepFailed
from loopd.statemachine.events.checks import BaselineChecked, CheckFailedOnce
from loopd.statemachine.events.merges import CommitProbed
from loopd.statemachine.kinds import StopReason
from loopd.workspace import output
from loopd.workspace.sandbox import records
from loopd.workspace.sandbox.records import Connection
from loopd.workspace.steps import Exit

_MOST_HOSTS = 20
_OWN_NOTICE = re.compile(r"^loopd: the sandbox has refused .*\n?", re.MULTILINE)
_ENTRY_IN_A_NOTICE = re.compile(r'add "([^"]+)" to `network`')
_HOW_TO_RESUME = "Then resume with --config loopd.toml."
_ABOUT_THE_NETWORK = re.compile(
    r"proxy|tunnel|\b403\b|forbidden|network|download|fetch|connect|resolv|unreachable|refused",
    re.IGNORECASE,
)


def amended(context: Context, event: StepEnded, exit: Exit) -> StepEnded:
    """Return the event with the refused hosts, or a failure if they have made a check red."""
    if exit.sandbox_failed:
        return event.as_failure(_cannot_start(context), transient=True)
    return _after_hook(context, _after_step(context, event, exit))


def _after_step(context: Context, event: StepEnded, exit: Exit) -> StepEnded:
    refused = [each for each in records.connections(context.step_folder) if not each.is_allowed]
    if not refused:
        return event
    hosts = _entries(refused)
    event = event.replace(refused_hosts=hosts, hosts_are_unneeded=_is_green(event))
    if isinstance(event, StepFailed):
        detail = f"{event.stop.detail}\n{network_advice(hosts)}\n{_HOW_TO_RESUME}"
        return event.replace(stop=event.stop.replace(detail=detail))
    red = _red_result(event)
    causes = _causes(context, refused, exit) if red else ()
    if not (red and causes):
        return event
    reason: StopReason = "setup_failed" if context.run.kind == "prepare" else "gate_failed"
    return event.as_failure(_held_up(reason, red.failure, causes))


def _after_hook(context: Context, event: StepEnded) -> StepEnded:
    """Do the same for a hook that has rejected the commit. Only its output names the hosts."""
    result = event.result if isinstance(event, events.PhaseCompleted) else None
    said = (result.refusal or "") if isinstance(result, results.Coded) else ""
    notices = "".join(_OWN_NOTICE.findall(said))
    hosts = tuple(dict.fromkeys(_ENTRY_IN_A_NOTICE.findall(notices)))[:_MOST_HOSTS]
    if not hosts:
        return event
    event = event.replace(refused_hosts=tuple(dict.fromkeys((*event.refused_hosts, *hosts))))
    causes = tuple(host for host in hosts if host not in context.run.unneeded_hosts)
    if not (causes and _is_about_the_network(_OWN_NOTICE.sub("", said), hosts)):
        return event
    return event.as_failure(_held_up("git_failed", "a git hook has rejected the commit", causes))


def _held_up(reason: StopReason, failure: str, hosts: tuple[str, ...]) -> Stop:
    detail = (
        f"{failure}, after it could not reach {listing(hosts)}. No coder can fix that.\n"
        f"{network_advice(hosts)}\n"
        f"{_HOW_TO_RESUME} If that is not why it has failed, tell the coder what to fix with "
        "--message."
    )
    return Stop(reason=reason, detail=detail)


def _cannot_start(context: Context) -> Stop:
    folder = context.step_folder
    stream = "stderr" if (folder / "stderr.0.log").exists() else "stdout"
    said = context.secrets.mask(output.excerpt(folder, stream, head=0, tail=10))
    detail = f"the sandbox cannot start. `loopd doctor` says what it needs.\n{said}"
    return Stop(reason="sandbox_failed", detail=detail.strip())


def _entries(refused: list[Connection]) -> tuple[str, ...]:
    """Return what `network` would need for these: the name, or the private address that it has."""
    entries = (each.host if each.address == "-" else each.address for each in refused)
    return tuple(dict.fromkeys(entries))[:_MOST_HOSTS]


def _is_green(event: StepEnded) -> bool:
    result = event.result if isinstance(event, events.PhaseCompleted | CommitProbed) else None
    if isinstance(result, results.Gated):
        return result.passed
    return isinstance(event, BaselineChecked) and bool(event.passed)


def _red_result(event: StepEnded) -> results.Gated | None:
    if not isinstance(event, events.PhaseCompleted | CheckFailedOnce | CommitProbed):
        return None
    result = event.result.failure if isinstance(event.result, results.Prepared) else event.result
    return result if isinstance(result, results.Gated) and not result.passed else None


def _causes(context: Context, refused: list[Connection], exit: Exit) -> tuple[str, ...]:
    """Return the refused hosts that have most likely made the last command fail.

    A host does not count if a check has done without it before, or if the command's own output
    speaks of something else.
    """
    folder = context.step_folder
    began = records.start_times(folder, len(exit.codes))[-1:] or [0]
    during = [each for each in refused if each.time_ns >= began[0]]
    hosts = tuple(host for host in _entries(during) if host not in context.run.unneeded_hosts)
    printed = output.excerpt(folder, head=0, tail=200)
    if len(exit.codes) > 1:  # what comes before the refusal may be an earlier command's
        printed = _OWN_NOTICE.split(printed, maxsplit=1)[-1]
    printed = _OWN_NOTICE.sub("", printed).strip()
    is_likely = not printed or _is_about_the_network(printed, [each.host for each in during])
    return hosts if is_likely else ()


def _is_about_the_network(printed: str, hosts: Iterable[str]) -> bool:
    return any(host in printed for host in hosts) or bool(_ABOUT_THE_NETWORK.search(printed))
