"""The morning report for people: as text, Markdown or one HTML file."""

import re
import shutil
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup, escape

from loopd.cli.terminal import run_summary, screen
from loopd.common.text import count, duration, listing, missing_checks, one_line, shorten
from loopd.queries.run_view import Section
from loopd.scheduler.report_model import Report, ReportedRun
from loopd.statemachine import states
from loopd.storage import clock

TITLES: dict[Section, str] = {
    "needs_you": "Needs you",
    "done": "Done",
    "under_way": "Under way",
    "not_started": "Not started",
    "cancelled": "Cancelled",
}
MOST_ITEMS = 8
_CODE_LABELS = ("next", "branch", "on top of", "result", "repo")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|#&~!$@]|(?<![^\W_])_|_(?![^\W_])")


class Fact(NamedTuple):
    label: str
    text: str
    is_code: bool = False


class Card(NamedTuple):
    run: ReportedRun
    state: str
    facts: list[Fact]


def as_text(report: Report) -> str:
    lines = [screen.styled(screen.safe(f"{_title(report)}: {report.headline}"), bold=True)]
    for warning in report.warnings:
        lines += ["", f"{screen.styled('warning:', 'yellow')} {screen.safe(_wrapped(warning, 9))}"]
    for _, title, cards in _sections(report):
        lines += ["", screen.styled(f"{title} ({len(cards)})".upper(), bold=True)]
        for run, state, facts in cards:
            state = screen.styled(state, screen.COLOURS.get(run.status))
            name = screen.styled(screen.safe(run.name), bold=True)
            pairs = [(f.label, f.text if f.is_code else _wrapped(f.text, 12)) for f in facts]
            lines += ["", f"{run.id} {name}: {state}", screen.fields(pairs)]
    for title, texts in _closing(report):
        lines += ["", screen.styled(title.upper(), bold=True)]
        lines += [textwrap.indent(screen.safe(_wrapped(text, 2)), "  ") for text in texts]
    return "\n".join(lines)


def as_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(_title(report))}: {report.headline}"]
    blocks += [f"> **Warning:** {_escaped(warning)}" for warning in report.warnings]
    for _, title, cards in _sections(report):
        blocks.append(f"## {title} ({len(cards)})")
        for run, state, facts in cards:
            blocks.append(f"### {_escaped(run.name)}: {_escaped(state)} (`{run.id}`)")
            items = (
                f"- **{f.label}:** {(_code if f.is_code else _escaped)(f.text)}" for f in facts
            )
            blocks.append("\n".join(items))
    for title, texts in _closing(report):
        blocks += [f"## {title}", "\n".join(f"- {_escaped(text)}" for text in texts)]
    return screen.safe("\n\n".join(blocks))


def as_html(report: Report) -> str:
    import jinja2  # slow to load

    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    environment.filters["prose"] = _prose
    page = environment.from_string(source).render(
        title=_title(report),
        report=report,
        made=clock.local(report.created_at),
        sections=list(_sections(report)),
        closing=list(_closing(report)),
    )
    # ASCII alone, so that the file is right whatever encoding the shell writes it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _title(report: Report) -> str:
    if report.batch:
        return f"Batch {report.batch.name} ({report.batch.id})"
    assert report.since is not None  # a report covers a batch or a span of time
    return f"Since {clock.local(report.since)}"


def _sections(report: Report) -> Iterator[tuple[str, str, list[Card]]]:
    for key, title in TITLES.items():
        if runs := report.runs_in(key):
            yield key, title, [Card(run, _state(run), _facts(run)) for run in runs]


def _state(run: ReportedRun) -> str:
    place = f" in {run.phase}" if run.phase and run.status not in states.ENDED else ""
    reason = f" ({run.reason})" if run.reason else ""
    return f"{run.status}{place}{reason}"


def _facts(run: ReportedRun) -> list[Fact]:
    done, started = run.status == states.DONE, run.started_at
    overlaps = [f"{other.name}: {listing(other.files, 3)}" for other in run.overlaps]
    findings = [f"{f.id}: {one_line(f.issue)}" for f in run.open_findings]
    size = f"{count(len(run.files), 'file')}, +{run.added:,} -{run.removed:,}" if run.files else ""
    spent = (
        started and duration(run.seconds),
        count(run.round, "round") if run.round else "",
        run_summary.format_usage(run.tokens, run.cost_usd),
    )
    action = run.next or (run_summary.branch_command(run) if done else None)
    action = f"loopd verify {run.id}" if run.damage else action
    result = (run.plan or run.review) if done and not run.branch else None
    texts = {
        "damaged": _few(run.damage),
        "why": shorten(run.detail or "", 1500),
        "output": run.output,
        "until": run.wake_at and clock.local(run.wake_at),
        "findings": _few(findings) if run.reason != "stuck" else None,
        "next": action,
        "unchecked": missing_checks(run.unchecked),
        "branch": run.branch if started else None,
        "on top of": run.base_branch if run.after and started else None,
        "stands": run_summary.format_branch_status(run),
        "pr": run.pr_url,
        "result": result,
        "repo": run.repo,
        "host": run.host,
        "progress": None if done else run_summary.format_scope(run),
        "change": size,
        "review": run.summary if done else None,
        "overruled": _few(run.overruled),
        "weakened": _few(run.weakened),
        "overlaps": _few(overlaps),
        "incidents": "\n".join(run.incidents),
        "spent": ", ".join(part for part in spent if part),
    }
    return [Fact(label, text, label in _CODE_LABELS) for label, text in texts.items() if text]


def _closing(report: Report) -> Iterator[tuple[str, list[str]]]:
    if firings := report.firings:
        told = [f"{f.schedule} at {clock.local(f.slot)}: {f.outcome}: {f.detail}" for f in firings]
        yield "Schedules", _few(told[::-1]).split("\n")
    if runs := report.totals.runs:
        sound = f"{report.totals.verified:,} of {count(runs, 'run')} pass `loopd verify`."
        yield "Time and cost", [report.spent, sound]


def _few(items: list[str]) -> str:
    more = [f"… and {len(items) - MOST_ITEMS:,} more"] * (len(items) > MOST_ITEMS)
    return "\n".join([*items[:MOST_ITEMS], *more])


def _wrapped(text: str, indent: int) -> str:
    width = max(shutil.get_terminal_size((100, 24)).columns - indent, 40)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.splitlines()))


def _escaped(text: str) -> str:
    """On one line of Markdown, so that no part of it can start a block."""
    return "<br>".join(_MARKDOWN.sub(r"\\\g<0>", line) for line in text.splitlines())


def _code(text: str) -> str:
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * ("`" in text)
    return f"{ticks}{space}{' '.join(text.splitlines())}{space}{ticks}"


def _printable(value: object) -> object:
    return screen.safe(value) if type(value) is str else value


def _prose(text: str) -> Markup:
    """What stands in backticks is set as code. All of it is escaped first."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(screen.safe(text)))))
