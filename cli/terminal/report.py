"""Formats the morning report as text, as Markdown or as one HTML file."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup, escape

from loopd.cli.terminal import run_summary, screen
from loopd.common.text import (
    about_tests,
    count,
    duration,
    listing,
    missing_checks,
    one_line,
    shorten,
)
from loopd.common.urls import is_web_url
from loopd.queries.run_view import MemberView
from loopd.queries.sections import Section, awaits_merge
from loopd.scheduler.report.model import Report, ReportedRun
from loopd.statemachine import states
from loopd.storage import clock

TITLES: dict[Section, str] = {
    "needs_you": "Needs you",
    "done": "Done",
    "under_way": "Under way",
    "not_started": "Not started",
    "cancelled": "Cancelled",
}
MAX_ITEMS = 8
_CODE_LABELS = ("next", "to merge", "branch", "on top of", "result", "repo")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|#&~!$@]|(?<![^\W_])_|_(?![^\W_])")


class ReportField(NamedTuple):
    label: str
    text: str
    is_code: bool = False

    @property
    def is_link(self) -> bool:
        return self.label in ("issue", "pr") and is_web_url(self.text)


class ReportCard(NamedTuple):
    run: ReportedRun
    state: str
    fields: list[ReportField]
    members: list[MemberView]


def as_text(report: Report) -> str:
    lines = [screen.styled(screen.safe(f"{_title(report)}: {report.headline}"), bold=True)]
    for warning in report.warnings:
        lines += ["", f"{screen.styled('warning:', 'yellow')} {screen.safe(_wrap(warning, 9))}"]
    for _, title, cards in _sections(report):
        lines += ["", screen.styled(f"{title} ({len(cards)})".upper(), bold=True)]
        for run, state, fields, members in cards:
            state = screen.styled(state, screen.COLOURS.get(run.status))
            name = screen.styled(screen.safe(run.name), bold=True)
            pairs = [
                (label, text if is_code else _wrap(text, screen.FIELD_INDENT))
                for label, text, is_code in fields
            ]
            lines += ["", f"{run.id} {name}: {state}", screen.fields(pairs)]
            lines += map(_member_as_text, members)
    for title, texts in _summary_sections(report):
        lines += ["", screen.styled(title.upper(), bold=True)]
        lines += [textwrap.indent(screen.safe(_wrap(text, 2)), "  ") for text in texts]
    return "\n".join(lines)


def as_markdown(report: Report) -> str:
    blocks = [f"# {_escape_markdown(_title(report))}: {report.headline}"]
    blocks += [f"> **Warning:** {_escape_markdown(warning)}" for warning in report.warnings]
    for _, title, cards in _sections(report):
        blocks.append(f"## {title} ({len(cards)})")
        for run, state, fields, members in cards:
            blocks.append(
                f"### {_escape_markdown(run.name)}: {_escape_markdown(state)} (`{run.id}`)"
            )
            blocks.append("\n".join(_markdown_item(field) for field in fields))
            if members:
                blocks += ["Members:", "\n".join(map(_member_as_markdown, members))]
    for title, texts in _summary_sections(report):
        blocks += [f"## {title}", "\n".join(f"- {_escape_markdown(text)}" for text in texts)]
    return screen.safe("\n\n".join(blocks))


def as_html(report: Report) -> str:
    import jinja2  # slow to load

    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    environment.filters |= {"prose": _prose, "member_note": _member_note}
    page = environment.from_string(source).render(
        title=_title(report),
        report=report,
        created=clock.local(report.created_at),
        sections=list(_sections(report)),
        summary=list(_summary_sections(report)),
    )
    # ASCII only, so that the file is correct whatever encoding the shell writes it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _title(report: Report) -> str:
    if report.batch:
        return f"Batch {report.batch.name} ({report.batch.id})"
    assert report.since is not None  # a report covers a batch or a span of time
    return f"Since {clock.local(report.since)}"


def _sections(report: Report) -> Iterator[tuple[str, str, list[ReportCard]]]:
    names = {run.id: run.name for key in TITLES for run in report.runs_in(key)}
    if report.integrations:
        yield "integrations", "Integration", [_card(run, names) for run in report.integrations]
    for key, title in TITLES.items():
        runs = report.runs_in(key)
        if runs:
            yield key, title, [_card(run, names) for run in runs]


def _card(run: ReportedRun, names: Mapping[str, str]) -> ReportCard:
    members = [] if run.status == states.CANCELLED else run.members
    return ReportCard(run, _state(run), _fields(run, names), members)


def _state(run: ReportedRun) -> str:
    phase = f" in {run.phase}" if run.phase and run.status not in states.ENDED else ""
    reason = f" ({run.reason})" if run.reason else ""
    return f"{run.status}{phase}{reason}"


def _fields(run: ReportedRun, names: Mapping[str, str]) -> list[ReportField]:
    several_parents = len(run.after_all) > 1
    done, has_started = run.status == states.DONE, bool(run.started_at)
    overlaps = [f"{other.name}: {listing(other.files, 3)}" for other in run.overlaps]
    findings = [f"{each.id}{each.mark}: {one_line(each.issue)}" for each in run.open_findings]
    size = f"{count(len(run.files), 'file')}, +{run.added:,} -{run.removed:,}" if run.files else ""
    spent = (
        duration(run.seconds) if has_started else "",
        count(run.round, "round") if run.round else "",
        run_summary.format_usage(run.tokens, run.cost),
    )
    may_merge = awaits_merge(run) and not (run.damage or run.open_pull_url)
    result = (run.plan or run.review) if done and not run.branch else None
    texts = {
        "damaged": _limited_lines(run.damage),
        "why": shorten(run.detail or "", 1500),
        "output": run.output,
        "until": run.wake_at and clock.local(run.wake_at),
        "findings": _limited_lines(findings) if run.reason != "stuck" else None,
        "next": _next_command(run),
        "to merge": run.merge_command if may_merge else None,
        "part of": _membership(run),
        "unchecked": missing_checks(run.unchecked),
        "branch": run.branch if has_started else None,
        "on top of": run.base_branch if run.after and has_started else None,
        "after": listing([names.get(id, id) for id in run.after_all]) if several_parents else None,
        "merge": None
        if run.is_integrated and not run.is_merged
        else run_summary.format_branch_status(run),
        **dict(run_summary.forge_fields(run)),
        "result": result,
        "repo": run.repo,
        "host": run.host,
        "progress": None if done else run_summary.format_scope(run),
        "change": size,
        "review": run.summary if done else None,
        "escalated": run_summary.format_escalation(run),
        "consulted": run_summary.format_settled_questions(run),
        "overruled": _limited_lines(run.overruled),
        "tests": about_tests(run.tests_proven),
        "weakened": _limited_lines(run.weakened),
        "repairs": _limited_lines(run.repairs),
        "flaky": _limited_lines(run.flaky),
        "binaries": _limited_lines(run.binaries),
        "overlaps": _limited_lines(overlaps),
        "incidents": "\n".join(run.incidents),
        "spent": ", ".join(part for part in spent if part),
        "of that": _share(run),
    }
    return [
        ReportField(label, text, label in _CODE_LABELS) for label, text in texts.items() if text
    ]


def _share(run: ReportedRun) -> str | None:
    share = run.in_batch
    if share is None or run.started_at is None:
        return None
    if not (share.seconds or share.agent_calls):
        return "nothing in this batch"
    parts = (duration(share.seconds), run_summary.format_usage(share.tokens, share.cost))
    return f"in this batch, {', '.join(filter(None, parts))}"


def _next_command(run: ReportedRun) -> str | None:
    if run.damage:
        return f"loopd verify {run.id}"
    if run.next or run.status != states.DONE:
        return run.next
    if run.is_merged or run.pr_needs_you:
        return run_summary.branch_command(run)
    return run_summary.command_before_merge(run, run.integration)


def _membership(run: ReportedRun) -> str | None:
    place = run.integration
    if place is None:
        return None
    outcome = ": ".join(filter(None, (place.status.replace("_", " "), place.reason)))
    return f"{place.name} ({place.id}), {shorten(outcome, 500)}"


def _member_note(member: MemberView) -> str:
    """Return why a member is left out or has no merge commit, and what it does."""
    return "\n".join(one_line(text, 500) for text in (member.reason, member.summary) if text)


def _member_as_text(member: MemberView) -> str:
    lines = [f"{member.name} ({member.id})", _wrap(_member_note(member), screen.FIELD_INDENT)]
    if member.next:
        lines.append(f"next: {member.next}")
    return screen.fields([(member.status.replace("_", " "), "\n".join(filter(None, lines)))])


def _member_as_markdown(member: MemberView) -> str:
    status = member.status.replace("_", " ")
    lines = [f"- **{status}:** {_escape_markdown(member.name)} (`{member.id}`)"]
    lines.append(_escape_markdown(_member_note(member)))
    if member.next:
        lines.append(f"next: {_markdown_code(member.next)}")
    return "<br>".join(filter(None, lines))


def _summary_sections(report: Report) -> Iterator[tuple[str, list[str]]]:
    """Yield the title and the lines of each section that follows the runs."""
    if report.outages:
        yield "Outages", [one_line(str(outage), 500) for outage in report.outages]
    carried = list(_carried_over(report))
    if carried:
        yield "Carried over", carried
    if report.firings:
        triggers = [
            f"{trigger.schedule} at {clock.local(trigger.slot)}: {trigger.outcome}: "
            f"{trigger.detail}"
            for trigger in reversed(report.firings)
        ]
        yield "Schedules", _limited_lines(triggers).split("\n")
    totals = report.totals
    if totals.runs:
        verified = f"{totals.verified:,} of {count(totals.runs, 'run')} pass `loopd verify`."
        yield "Time and cost", [report.spent, verified]


def _carried_over(report: Report) -> Iterator[str]:
    """Yield a line for each batch that the report's batch has taken runs from, or left them to."""
    if report.batch is None:
        return
    runs = (run for section in TITLES for run in getattr(report, section))
    names = {run.id: run.name for run in runs}
    for word, links in (("From", report.batch.carried_from), ("To", report.batch.carried_to)):
        for link in links:
            yield (
                f"{word} the batch of {clock.local(link.created_at)}: "
                f"{listing([names.get(id, id) for id in link.runs])}. "
                f"See `loopd report --batch {link.id}`."
            )


def _limited_lines(items: list[str]) -> str:
    lines = items[:MAX_ITEMS]
    if len(items) > MAX_ITEMS:
        lines.append(f"… and {len(items) - MAX_ITEMS:,} more")
    return "\n".join(lines)


def _wrap(text: str, indent: int) -> str:
    width = max(shutil.get_terminal_size((100, 24)).columns - indent, 40)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.splitlines()))


def _markdown_item(field: ReportField) -> str:
    if field.is_link:
        return f"- **{field.label}:** <{field.text}>"
    # A renderer would make a link of any address in a forge's text, unless that is code.
    is_code = field.is_code or field.label == "pr note"
    text = _markdown_code(field.text) if is_code else _escape_markdown(field.text)
    return f"- **{field.label}:** {text}"


def _escape_markdown(text: str) -> str:
    """Escape text into one line of Markdown, so that no part of it can start a block."""
    return "<br>".join(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", line) for line in text.splitlines())


def _markdown_code(text: str) -> str:
    """Return an inline code span, with more backticks around it than the text has in a row."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    ticks = "`" * (longest_run + 1)
    padding = " " if longest_run else ""
    return f"{ticks}{padding}{' '.join(text.splitlines())}{padding}{ticks}"


def _printable(value: object) -> object:
    return screen.safe(value) if type(value) is str else value


def _prose(text: str) -> Markup:
    """Escape text for HTML, then mark up what is in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(screen.safe(text)))))
