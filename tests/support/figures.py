"""Compares the visible text of each figure on the dashboard with a count from the journals.

A figure is an element with `data-figure`. The elements around it say what it is a figure of.
"""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from html.parser import HTMLParser

from support.journal_counts import UNDIVIDED

_VOID = {"br", "col", "hr", "img", "input", "link", "meta", "wbr"}
_NARROWING = ("step", "phase", "engine", "model", "effort", "reason")
_IDLE = ("queue", "wait", "outage", "stopped", "overhead", UNDIVIDED)
_STATES = ("done", "blocked", "cancelled", "paused", "waiting", "queued")
_AT_WORK = ("running", "interrupted")
_JUDGED = ("code", "plan", "review")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_THOUSANDS = {"k": 1e3, "M": 1e6, "B": 1e9}


@dataclass
class ShownFigure:
    name: str
    scope: dict
    text: str = ""


class _FigureFinder(HTMLParser):
    def __init__(self):
        super().__init__()
        self.figures = []
        self._open = [({}, None)]

    def handle_starttag(self, tag, attrs):
        data = {name[5:]: value for name, value in attrs if name.startswith("data-")}
        scope, figure = self._open[-1]
        if "run" in data or "batch" in data:
            scope = {}
        scope = scope | {key: data[key] for key in ("run", "batch", *_NARROWING) if key in data}
        if "figure" in data:
            figure = ShownFigure(data["figure"], scope)
            self.figures.append(figure)
        if tag not in _VOID:
            self._open.append((scope, figure))

    def handle_endtag(self, tag):
        if tag not in _VOID:
            self._open.pop()

    def handle_data(self, data):
        figure = self._open[-1][1]
        if figure:
            figure.text += data


def shown_in(html):
    finder = _FigureFinder()
    finder.feed(html)
    return finder.figures


def check(get, runs, now=time.time):
    """Return the number of figures on all pages, and a line for each wrong one.

    `get` returns the HTML of a path, and `runs` has a `CountedRun` for each run that there is.
    """
    batches = dict.fromkeys(batch for run in runs for batch in run.batches)
    paths = ["/", "/?page=1", "/batches", "/stats?since=all"]
    paths += [f"/batches/{batch}?view=timeline" for batch in batches]
    paths += [f"/runs/{run.id}" for run in runs]
    number, wrong = 0, []
    for path in paths:
        before = now()
        figures = shown_in(get(path))
        asked = (before, now())
        number += len(figures)
        if not figures:
            wrong.append(f"{path} has no figure")
        for figure in [*figures, *_outage_and_queue(figures)]:
            is_right, count = _compare(figure, runs, asked)
            if not is_right:
                text = figure.text.strip()
                wrong.append(f"{path}: {figure.name} of {figure.scope} is {text!r}, not {count}")
    return number, wrong


def _outage_and_queue(figures):
    """Yield the sum of these two figures, which the journal has even where it lacks the parts."""
    parts = [figure for figure in figures if figure.name in ("outage", "queue")]
    if parts:
        yield ShownFigure(UNDIVIDED, parts[0].scope, " ".join(part.text for part in parts))


def _compare(figure, all_runs, asked):
    """Return whether the figure is right, and what the journals give."""
    name, scope, text = figure.name, figure.scope, figure.text.strip()
    runs = [run for run in all_runs if scope.get("run", run.id) == run.id]
    runs = [run for run in runs if "batch" not in scope or scope["batch"] in run.batches]
    steps = [step for run in runs for step in run.steps if _is_in(step, scope)]
    calls = [step for step in steps if step["engine"]]
    if name in ("cost", "verdict-cost"):
        prices = [step.used("cost_usd") for step in calls if step.end]
        expected = _cost(prices, 1 if name == "cost" else _count("verdicts", runs, steps, scope))
        return text.removeprefix("cost ") in (
            expected,
            "" if expected == "-" else expected,
        ), expected
    if name == "work":
        seconds = sum(step.seconds for step in steps)
        return _is_duration(text, seconds, seconds), f"{seconds:.1f} s"
    if name in _IDLE:
        [run] = runs
        low, high = (run.idle_seconds(at) for at in asked)
        if name == UNDIVIDED:
            low, high = (each["outage"] + each["queue"] + each[name] for each in (low, high))
            return _is_duration(text, low - 0.5, high + 0.5), f"{low:.1f} s"
        most = high[name] + (high[UNDIVIDED] if name in ("outage", "queue") else 0)
        return _is_duration(text, low[name], most), f"{low[name]:.1f} to {most:.1f} s"
    if name == "status":
        [run] = runs
        return text in ([run.state] if run.state in _STATES else _AT_WORK), run.state
    if name in _AT_WORK:  # no journal says whether a process is alive
        at_work = sum(run.state not in _STATES for run in runs)
        return int(text) <= at_work, f"at most {at_work}"
    if name in ("judged", "first-round", "rounds"):
        expected = _approval_figures(runs, steps)[name]
        return text == expected, expected
    if name == "findings":
        expected = f"{_findings(runs, steps) / _count('verdicts', runs, steps, scope):.2f}"
        return text == expected, expected
    count = _count(name, runs, steps, scope)
    return _is_number(text, count), count


def _count(name, runs, steps, scope):
    if name in _STATES:
        return sum(run.state == name for run in runs)
    ended = [step for step in steps if step.end]
    tokens = [step.used("tokens") for step in steps if step.used("tokens") is not None]
    return {
        "runs": len({step.run for step in ended} if "phase" in scope else runs),
        "calls": sum(bool(step["engine"]) for step in steps),
        "ended-calls": sum(bool(step["engine"]) for step in ended),
        "steps": len(ended),
        "tokens": sum(tokens) if tokens else None,
        "verdicts": sum("verdict" in step.result for step in steps),
        "stops": sum(_stop(entry) == scope.get("reason") for run in runs for entry in run.history),
    }[name]


def _findings(runs, steps):
    """Return how many blocking findings these steps were the first to raise."""
    raised_by = {}
    for run in runs:
        for step in run.steps:
            for finding in step.result.get("verdict", {}).get("blocking", ()):
                raised_by.setdefault((run.id, finding["id"]), step)
    return sum(step in steps for step in raised_by.values())


def _approval_figures(runs, steps):
    """Return how soon the work of these steps was approved, in runs with no escalation."""
    rounds = []
    for scope in (scope for run in runs for scope in run.scopes()):
        judged = [step for step in scope if step.result.get("kind") in _JUDGED]
        first = next((step for step in judged if step in steps), None)
        verdicts = _verdicts_on(judged[judged.index(first) :]) if first else []
        if verdicts:
            rounds.append(_round_of_approval(verdicts))
    approved = list(filter(None, rounds))
    return {
        "judged": str(len(rounds)),
        "first-round": f"{rounds.count(1) / len(rounds):.0%}" if rounds else "-",
        "rounds": f"{sum(approved) / len(approved):.3g}" if approved else "-",
    }


def _verdicts_on(steps):
    """Return a list of approvals for each reviewer that judges the first of the steps."""
    first, by_phase = steps[0], defaultdict(list)
    for step in steps:
        if "verdict" in step.result:
            by_phase[step["phase"]].append(not step.result["verdict"]["blocking"])
    of_plan = by_phase.pop("plan_review", [])
    if first["phase"] in ("plan", "plan_review"):
        return [of_plan] if of_plan else []
    return [by_phase[first["phase"]]] if "verdict" in first.result else list(by_phase.values())


def _round_of_approval(verdicts):
    """A reviewer that has had fewer rounds than another stands by its last verdict."""
    for number in range(max(map(len, verdicts))):
        if all(own[min(number, len(own) - 1)] for own in verdicts):
            return number + 1
    return None


def _stop(entry):
    """Return the reason why a run has left its work with this entry, unless that is its batch."""
    if entry["to"] not in ("blocked", "waiting") or entry["from"] in _STATES:
        return ""
    reason = entry["data"].get("stop", {}).get("reason", "usage_limit")
    return "" if entry["event"] == "run_deferred" and reason != "outage" else reason


def _is_in(step, scope):
    own = {key: step[key] for key in ("step", "phase", "engine", "effort")}
    own |= {"batch": step.batch, "model": step.model}
    return all(scope[key] == str(value or "") for key, value in own.items() if key in scope)


def _cost(prices, shares):
    usd = round(sum(price for price in prices if price is not None) / shares, 8)
    if None in prices and not usd:
        return "unknown"
    if not prices:
        return "-"
    return f"${usd:,.{4 if 0 < usd < 0.1 else 2}f}" + ("+" if None in prices else "")


def _is_duration(text, low, high):
    """Return whether the text is a time in this range, as exactly as its last unit allows."""
    parts = re.findall(r"([\d.]+)([dhms])", text)
    if not parts:
        return False
    shown = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    cut_off = sum(_SECONDS[each[-1]] - 1 for each in text.split())
    return low - 0.51 - cut_off <= shown <= high + 0.51


def _is_number(text, count):
    if count is None or text in ("", "-"):
        return count is None and text in ("", "-")
    if text[-1] in _THOUSANDS:  # three digits
        return abs(float(text[:-1]) * _THOUSANDS[text[-1]] - count) <= count * 0.005
    return text.replace(",", "") == str(count)
