"""Works out what a notification says, and where it goes."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import duration, missing_checks, one_line, plain, shorten
from loopd.config import loader
from loopd.config.schema import Notifier
from loopd.config.snapshot import Inputs
from loopd.queries import run_view
from loopd.queries.run_view import MemberView, RunView
from loopd.runner.base.notifiers import Message
from loopd.runner.prompts import accounts
from loopd.scheduler import report
from loopd.statemachine import events
from loopd.statemachine.run import Run
from loopd.storage import chain, clock, outages, run_queries, schedules
from loopd.storage.database import Database
from loopd.storage.outbox import Notification
from loopd.storage.schedules import Trigger

# Chat services refuse long messages.
MAX_BODY_LENGTH = 1800
MAX_MEMBERS_LENGTH = 1200
MAX_LISTED_RUNS = 8
_ENDING_LENGTH = 200
# Each notifier, with the repository whose config names it.
Targets = list[tuple[Notifier, Path]]


@dataclass(frozen=True)
class _MessageDraft:
    title: str
    lines: list[str]
    targets: Targets


_NOTHING_TO_SEND = _MessageDraft("", [], [])


def compose(database: Database, notification: Notification) -> tuple[Message, Targets]:
    """Return the message and its targets. The texts come from the journal, and so are masked."""
    if notification.kind == "batch":
        draft = _about_batch(database, notification)
        variable = "LOOPD_BATCH"
    elif notification.kind == "schedule":
        draft = _about_schedule(database, notification)
        variable = "LOOPD_SCHEDULE"
    elif notification.kind == "outage":
        draft = _about_outage(database, notification)
        variable = "LOOPD_RUN_ID"
    else:
        draft = _about_run(database, notification)
        variable = "LOOPD_RUN_ID"
    title = one_line(plain(f"loopd: {draft.title}"))
    body = shorten(plain("\n".join(line for line in draft.lines if line)), MAX_BODY_LENGTH)
    env = {"LOOPD_EVENT": notification.kind, variable: notification.subject}
    return Message(title, body, env), draft.targets


def _about_run(database: Database, notification: Notification) -> _MessageDraft:
    """Describe the run as it was at the time, for the targets that its config has now."""
    with database.reading() as connection:
        history = list(chain.replay(chain.read_rows(connection, notification.subject)))
    entry, run = history[int(notification.place) - 1]
    _, latest = history[-1]
    targets = _targets_of_run(database, latest)
    name = run.created.name
    where = f"Run {run.id} in {run.created.repo}"
    if run.host:
        where += f", on {run.host}"
    if notification.kind == "done":
        lines = _result_lines(run)
        if run.progress.integration:
            view = run_view.view(run_queries.find(database.home, run.id))
            lines = _integration_lines(view, MAX_MEMBERS_LENGTH)
        return _MessageDraft(f"{name} is done", [*lines, where], targets)
    event = entry.event
    if notification.kind == "login" and isinstance(event, events.StepFailed | events.RunBlocked):
        engine = entry.actor.partition("/")[0]
        lines = [event.stop.detail, where, "Once you have logged in: loopd doctor"]
        return _MessageDraft(f"{engine} needs a login", lines, targets)
    if notification.kind == "usage_limit" and isinstance(event, events.UsageLimitHit):
        engine = entry.actor.partition("/")[0]
        advice = (
            "It names no end, so it may need more credit or a higher limit. loopd keeps trying."
        )
        return _MessageDraft(
            f"{engine} is at a usage limit", [event.detail, advice, where], targets
        )
    next_step = f"Next: loopd resume {run.id} {run.stop.remedy}".strip()
    if run.host:
        next_step += " --queue"
    title = f"{name} is blocked ({run.stop.reason})"
    return _MessageDraft(title, [run.stop.detail, where, next_step], targets)


def _about_outage(database: Database, notification: Notification) -> _MessageDraft:
    """Describe an outage that lasts, for the targets of all runs that wait for one."""
    home = database.home
    since, _, resource = notification.place.partition(" ")
    outage = outages.active(database).get(resource)
    if outage is None or outage.since != since:
        return _NOTHING_TO_SEND
    waiting = [
        row.id
        for row in run_queries.unfinished(home)
        if not row.elsewhere and (row.reason == "outage" or (row.managed and outage.is_host_wide))
    ]
    lines = [
        outage.detail,
        f"This has lasted for {duration(round(outage.seconds))}, since {clock.local(since)}.",
        "The runs that need it use a fallback, or wait. They go on when it ends, or block after "
        "`outage_timeout`.",
        "Next: loopd status",
    ]
    where = f" on {outage.host}" if outage.host else ""
    targets = _targets_of_runs(database, [notification.subject, *waiting])
    return _MessageDraft(f"an outage of the {outage.name}{where}", lines, targets)


def _result_lines(run: Run) -> list[str]:
    lines = [report.summary_of(run)]
    repairs = accounts.repair_lines(run)
    if repairs:
        lines.append(f"Repairs beyond the task: {one_line('; '.join(repairs), 300)}")
    unchecked = missing_checks(run.pipeline.unchecked)
    if unchecked:
        lines.append(f"Unchecked: {unchecked}")
    if run.pr_url:
        lines.append(run.pr_url)
    elif run.pipeline.has_branch:
        lines.append(f"Branch: {run.created.branch}")
    elif run.description:
        lines.append(run.description)
    return lines


def _integration_lines(run: RunView, room: int) -> list[str]:
    """Describe an integration, with as many members as fit in `room` characters."""
    if run.merge_command:
        how = run.open_pull_url or run.merge_command
        lines = [f"{run.name} is done: {run.branch}", f"Merge: {how}"]
    else:
        lines = [_stop_line(run), f"Next: {run.next}" if run.next else ""]
    if run.unchecked:
        lines.append(f"Unchecked: {missing_checks(run.unchecked)}")
    members = sorted(run.members, key=lambda member: member.status != "left_out")
    room -= len("\n".join(lines))
    return [*lines, *_fitting(list(map(_member_line, members)), room, len(members))]


def _member_line(member: MemberView) -> str:
    line = f"- {member.name}: {member.status.replace('_', ' ')}"
    note = member.reason or member.summary
    if note:
        line += f". {one_line(note, 100)}"
    return f"{line}\n  Next: {member.next}" if member.next else line


def _fitting(lines: list[str], room: int, most: int) -> list[str]:
    """Return the first lines that fit in so many characters, and say how many more there are."""
    ends = accumulate(len(line) + 1 for line in lines[:most])
    shown = sum(end <= room for end in ends)
    return lines if shown == len(lines) else [*lines[:shown], f"… and {len(lines) - shown} more"]


def _stop_line(run: RunView) -> str:
    return f"{run.name}: {run.reason or run.status}. {one_line(run.detail or '', 120)}"


def _about_batch(database: Database, notification: Notification) -> _MessageDraft:
    batch = run_queries.find_batch(database.home, notification.subject)
    targets = _targets_of_batch(database, batch.id)
    if not targets:
        return _NOTHING_TO_SEND
    gathered = report.gather(database, batch=batch.id)
    unfinished = [*gathered.runs_in("needs_you"), *gathered.runs_in("not_started")]
    lines = [shorten(warning, 400) for warning in gathered.red_bases[:1]]
    for_members = MAX_MEMBERS_LENGTH - len("".join(lines))
    for integration in gathered.integrations:
        lines += _integration_lines(integration, for_members // len(gathered.integrations))
    room = MAX_BODY_LENGTH - _ENDING_LENGTH - len("\n".join(lines))
    lines += _fitting(list(map(_stop_line, unfinished)), room, MAX_LISTED_RUNS)
    lines += [gathered.spent, f"Next: loopd report --batch {batch.id}"]
    return _MessageDraft(f"batch {batch.name} has ended: {gathered.headline}", lines, targets)


def _about_schedule(database: Database, notification: Notification) -> _MessageDraft:
    try:
        repo = database.home.checkout(schedules.find(database, notification.subject).repo)
    except InputError:  # the schedule has been removed since
        return _NOTHING_TO_SEND
    triggers = schedules.history(database, notification.subject)
    [trigger] = [each for each in triggers if each.slot == notification.place]
    title = f"{trigger.schedule} {trigger.outcome} at {clock.local(trigger.slot)}"
    lines = [trigger.detail, f"Next: loopd schedule trigger {trigger.schedule}"]
    return _MessageDraft(title, lines, _targets_of_schedule(database, repo, triggers))


def _targets_of_schedule(database: Database, repo: Path, triggers: list[Trigger]) -> Targets:
    """Return the targets of the repository's config, else of the last batch, else of the user.

    A broken config is a likely cause of the very failure that is to be reported.
    """
    try:
        return _targets_in_config(repo, None)
    except InputError:
        last_batch = next((trigger.batch for trigger in triggers if trigger.batch), None)
        targets = _targets_of_batch(database, last_batch) if last_batch else []
        if targets:
            return targets
        if not loader.user_file().exists():
            raise
        return _targets_in_config(repo, loader.user_file())


def _targets_in_config(repo: Path, file: Path | None) -> Targets:
    notify = loader.validate(loader.from_files(repo, file), "the config").notify
    return [(target, repo) for target in notify]


def _targets_of_batch(database: Database, batch: str) -> Targets:
    rows = run_queries.newest(database.home, batch=batch)
    return _targets_of_runs(database, [row.id for row in rows if row.portable or not row.elsewhere])


def _targets_of_runs(database: Database, run_ids: list[str]) -> Targets:
    targets: Targets = []
    for run_id in run_ids:
        with suppress(chain.DamagedJournal), database.reading() as connection:
            targets += _targets_of_run(database, chain.load(connection, run_id))
    return targets


def _targets_of_run(database: Database, run: Run) -> Targets:
    if not run.pipeline.notifies:
        return []
    notify = Inputs.load(run, database.home).config.notify
    return [(target, database.home.checkout(run.created.repo)) for target in notify]
