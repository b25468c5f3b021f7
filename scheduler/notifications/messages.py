"""What a notification says, and to whom."""

from contextlib import suppress
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import missing_checks, one_line, plain, shorten
from loopd.config import loader
from loopd.config.schema import Notifier
from loopd.config.snapshot import Inputs
from loopd.runner.base.notifiers import Message
from loopd.scheduler import report
from loopd.statemachine import events
from loopd.statemachine.run import Run
from loopd.storage import chain, clock, run_queries, schedules
from loopd.storage.database import Database
from loopd.storage.outbox import Notification

# Chat services refuse long messages.
LONGEST_BODY = 1800
MOST_RUNS = 8
Targets = list[tuple[Notifier, Path]]


def compose(database: Database, notification: Notification) -> tuple[Message, Targets]:
    """The texts come from the journal, so their secrets are masked already."""
    about = {"batch": _of_batch, "schedule": _of_schedule}.get(notification.kind, _of_run)
    title, lines, targets = about(database, notification)
    subject = {"batch": "LOOPD_BATCH", "schedule": "LOOPD_SCHEDULE"}.get(notification.kind)
    body = shorten(plain("\n".join(filter(None, lines))), LONGEST_BODY)
    env = {"LOOPD_EVENT": notification.kind, subject or "LOOPD_RUN_ID": notification.subject}
    return Message(one_line(plain(f"loopd: {title}")), body, env), targets


def _of_run(database: Database, notification: Notification) -> tuple[str, list[str], Targets]:
    """It tells of the run as it was then, and goes where the run's config says now."""
    with database.reading() as connection:
        history = list(chain.replay(chain.read_rows(connection, notification.subject)))
    (entry, run), targets = history[int(notification.place) - 1], _targets(database, history[-1][1])
    name, where = run.created.name, f"Run {run.id} in {run.created.repo}"
    where += f", on {run.host}" * bool(run.host)
    if notification.kind == "done":
        has_branch = run.pipeline.product == "branch"
        result = f"Branch: {run.created.branch}" if has_branch else run.description or ""
        result = run.pr_url or result
        unchecked = missing_checks(run.pipeline.unchecked)
        lines = [report.summary_of(run), unchecked and f"Unchecked: {unchecked}", result, where]
        return f"{name} is done", lines, targets
    if notification.kind == "login" and isinstance(
        entry.event, events.StepFailed | events.RunBlocked
    ):
        lines = [entry.event.stop.detail, where, "Once you have logged in: loopd doctor"]
        return f"{entry.actor.partition('/')[0]} needs a login", lines, targets
    resume = f"Next: loopd resume {run.id} {run.stop.remedy}".strip() + " --queue" * bool(run.host)
    return f"{name} is blocked ({run.stop.reason})", [run.stop.detail, where, resume], targets


def _of_batch(database: Database, notification: Notification) -> tuple[str, list[str], Targets]:
    batch = run_queries.find_batch(database.home, notification.subject)
    if not (targets := _targets_of_batch(database, batch.id)):
        return "", [], []
    told = report.gather(database, batch=batch.id)
    left = [
        f"{run.name}: {run.reason or run.status}. {one_line(run.detail or '', 120)}"
        for run in (*told.needs_you, *told.not_started)
    ]
    more = f"… and {len(left) - MOST_RUNS} more" * (len(left) > MOST_RUNS)
    lines = [*left[:MOST_RUNS], more, told.spent, f"Next: loopd report --batch {batch.id}"]
    return f"{batch.name} has ended: {told.headline}", lines, targets


def _of_schedule(database: Database, notification: Notification) -> tuple[str, list[str], Targets]:
    try:
        repo = database.home.checkout(schedules.find(database, notification.subject).repo)
    except InputError:  # it was removed since
        return "", [], []
    firings = schedules.history(database, notification.subject)
    [firing] = (f for f in firings if f.slot == notification.place)
    try:
        targets = _targets_in_files(repo, None)
    except InputError:  # a broken config is a likely cause of the very failure to be told
        last = next((f.batch for f in firings if f.batch), None)
        targets = _targets_of_batch(database, last) if last else []
        if not targets and not loader.user_file().exists():
            raise
        targets = targets or _targets_in_files(repo, loader.user_file())
    lines = [firing.detail, f"Next: loopd schedule trigger {firing.schedule}"]
    title = f"{firing.schedule} {firing.outcome} at {clock.local(firing.slot)}"
    return title, lines, targets


def _targets_in_files(repo: Path, file: Path | None) -> Targets:
    notify = loader.validate(loader.from_files(repo, file), "the config").notify
    return [(target, repo) for target in notify]


def _targets_of_batch(database: Database, batch: str) -> Targets:
    targets = Targets()
    for row in run_queries.newest(database.home, batch=batch):
        if row.portable or not row.elsewhere:
            with suppress(chain.DamagedJournal), database.reading() as connection:
                targets += _targets(database, chain.load(connection, row.id))
    return targets


def _targets(database: Database, run: Run) -> Targets:
    if not run.pipeline.notifies:
        return []
    notify = Inputs.load(run, database.home).config.notify
    return [(target, database.home.checkout(run.created.repo)) for target in notify]
