"""The morning report for people: as text, Markdown or one HTML file."""

import re
import shutil
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup, escape

from loopd.cli.terminal import run_summary, screen
from loopd.common.text import count, duration, lacking, listing, one_line, shorten
from loopd.queries.run_view import View, open_findings
from loopd.scheduler.report import Report
from loopd.statemachine import states
from loopd.storage import clock

TITLES = {
    "needs_you": "Needs you",
    "done": "Done",
    "under_way": "Under way",
    "not_started": "Not started",
    "cancelled": "Cancelled",
}
MOST_ITEMS = 8
_MARKDOWN = re.compile(r"[\\`*\[\]<>|#&~!$@]|(?<![^\W_])_|_(?![^\W_])")


class Fact(NamedTuple):
    label: str
    text: str
    is_code: bool = False


class Card(NamedTuple):
    run: View
    state: str
    facts: list[Fact]


def as_text(report: Report) -> str:
    lines = [screen.styled(screen.safe(f"{_title(report)}: {report['headline']}"), bold=True)]
    for warning in report["warnings"]:
        lines += ["", f"{screen.styled('warning:', 'yellow')} {screen.safe(_wrapped(warning, 9))}"]
    for _, title, cards in _sections(report):
        lines += ["", screen.styled(f"{title} ({len(cards)})".upper(), bold=True)]
        for run, state, facts in cards:
            state = screen.styled(state, screen.COLOURS.get(run["status"]))
            name = screen.styled(screen.safe(run["name"]), bold=True)
            pairs = [(f.label, f.text if f.is_code else _wrapped(f.text, 12)) for f in facts]
            lines += ["", f"{run['id']} {name}: {state}", screen.fields(pairs)]
    for title, texts in _closing(report):
        lines += ["", screen.styled(title.upper(), bold=True)]
        lines += [textwrap.indent(screen.safe(_wrapped(text, 2)), "  ") for text in texts]
    return "\n".join(lines)


def as_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(_title(report))}: {report['headline']}"]
    blocks += [f"> **Warning:** {_escaped(warning)}" for warning in report["warnings"]]
    for _, title, cards in _sections(report):
        blocks.append(f"## {title} ({len(cards)})")
        for run, state, facts in cards:
            blocks.append(f"### {_escaped(run['name'])}: {_escaped(state)} (`{run['id']}`)")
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
        made=clock.local(report["created_at"]),
        sections=list(_sections(report)),
        closing=list(_closing(report)),
    )
    # ASCII alone, so that the file is right whatever encoding the shell writes it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _title(report: Report) -> str:
    if batch := report["batch"]:
        return f"Batch {batch['name']} ({batch['id']})"
    return f"Since {clock.local(report['since'])}"


def _sections(report: Report) -> Iterator[tuple[str, str, list[Card]]]:
    for key, title in TITLES.items():
        if runs := report[key]:
            yield key, title, [Card(run, _state(run), _facts(run)) for run in runs]


def _state(run: View) -> str:
    place = f" in {run['phase']}" if run["phase"] and run["status"] not in states.ENDED else ""
    reason = f" ({run['reason']})" if run["reason"] else ""
    return f"{run['status']}{place}{reason}"


def _facts(run: View) -> list[Fact]:
    done, started = run["status"] == states.DONE, run["started_at"]
    overlaps = [f"{other['name']}: {listing(other['files'], 3)}" for other in run["overlaps"]]
    findings = [f"{f['id']}: {one_line(f['issue'])}" for f in open_findings(run)]
    size = run["files"] and (
        f"{count(len(run['files']), 'file')}, +{run['added']:,} -{run['removed']:,}"
    )
    spent = (
        started and duration(run["seconds"]),
        run["round"] and count(run["round"], "round"),
        run_summary.spent(run["tokens"], run["cost_usd"]),
    )
    action = run["next"] or (run_summary.advice(run) if done else None)
    action = f"loopd verify {run['id']}" if run["damage"] else action
    facts = [
        Fact("damaged", _few(run["damage"])),
        Fact("why", shorten(run["detail"] or "", 1500)),
        Fact("output", run["output"]),
        Fact("until", run["wake_at"] and clock.local(run["wake_at"])),
        Fact("findings", _few(findings) if run["reason"] != "stuck" else ""),
        Fact("next", action or "", is_code=True),
        Fact("unchecked", lacking(run["unchecked"])),
        Fact("branch", run["branch"] if started else "", is_code=True),
        Fact("on top of", run["base_branch"] if run["after"] and started else "", is_code=True),
        Fact("stands", run_summary.standing(run) or ""),
        Fact("pr", run["pr_url"]),
        Fact("result", (run["plan"] or run["review"]) if done and not run["branch"] else "", True),
        Fact("repo", run["repo"], is_code=True),
        Fact("host", run["host"]),
        Fact("progress", "" if done else run_summary.scope(run) or ""),
        Fact("change", size),
        Fact("review", run["summary"] if done else ""),
        Fact("overruled", _few(run["overruled"])),
        Fact("weakened", _few(run["weakened"])),
        Fact("overlaps", _few(overlaps)),
        Fact("rode out", "\n".join(run["incidents"])),
        Fact("spent", ", ".join(part for part in spent if part)),
    ]
    return [fact for fact in facts if fact.text]


def _closing(report: Report) -> Iterator[tuple[str, list[str]]]:
    if firings := report["firings"]:
        told = [
            f"{f['schedule']} at {clock.local(f['slot'])}: {f['outcome']}: {f['detail']}"
            for f in firings
        ]
        yield "Schedules", _few(told[::-1]).split("\n")
    if runs := report["totals"]["runs"]:
        sound = f"{report['totals']['verified']:,} of {count(runs, 'run')} pass `loopd verify`."
        yield "Time and cost", [report["spent"], sound]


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
