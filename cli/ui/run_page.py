"""A run's page."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple
from zlib import crc32

from loopd.cli.terminal import screen
from loopd.cli.terminal.event_text import describe_event
from loopd.cli.ui import actions, diagram
from loopd.common.errors import LoopdError
from loopd.common.front_matter import without_front_matter
from loopd.common.text import plain
from loopd.queries import branch_status, history, run_view, stats, wait_reasons
from loopd.queries.live import LiveRuns, RunHistory
from loopd.statemachine import events, findings, results
from loopd.statemachine.run import Run
from loopd.storage import run_queries, stop_requests
from loopd.storage.rows import RunRow

LOG_LINES, GATE_LINES, MOST_ENTRIES, MOST_GATES = 400, 40, 500, 20
MOST_DIFF_LINES, LONGEST_DIFF_LINE = 5000, 1000
# A name may itself hold " b/", so first it is taken to stand there twice.
_FILE = re.compile(r'diff --git "?a/(?:(.*)"? "?b/\1|.*? "?b/(.*?))"?$')
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


class Changed(NamedTuple):
    path: str
    lines: list[tuple[str, str]]

    def count_of(self, kind: str) -> int:
        return sum(found == kind for found, _ in self.lines)


def page(live_runs: LiveRuns, asked: Mapping[str, str]) -> dict[str, Any]:
    """While the journal stands still, a refresh gets only what moves without it."""
    database = live_runs.database
    row = run_queries.find(database.home, asked["run"])
    past, request = live_runs.past(row), stop_requests.strongest(database, row.id)
    # Why a run waits can change without an entry, as when a daemon starts.
    why = crc32(ascii(wait_reasons.explain(row)).encode())
    version = f"{row.seq}-{row.status}-{request and request.kind}-{why}"
    whole = asked.get("known") != version
    home = database.home
    view = branch_status.detailed_view(home, row) if whole else run_view.views(home, [row])[0]
    shown = {
        "run": live_runs.with_activity(row, view),
        "version": version,
        "whole": whole,
        "warning": wait_reasons.missing_daemon(database.home),
        "request": request,
        "error": None,
        "typed": {},
        "sound": past.run is not None and past.run.seq >= row.seq,
        **_log(live_runs, row, past, asked.get("step", "")),
    }
    if not (whole and past.run):
        return shown | {"state": None}
    run = past.run
    return shown | {
        "state": run,
        "task": without_front_matter(run.frozen_inputs.task).strip(),
        "batch": row.batch and run_queries.find_batch(database.home, row.batch),
        "fields": {
            n: (actions.FIELDS[n].label, v) for n, v in actions.suggested(row.remedy).items()
        },
        "waivable": findings.waivable(run.progress) if run.pipeline.product != "review" else {},
        "diagram": diagram.draw(run, past.entries),
        "journal": [(entry, describe_event(entry.event)) for entry in past.entries[-MOST_ENTRIES:]],
        "rounds": list(_rounds(run)),
        "gates": _gates(live_runs, row, past),
        "costs": [line for line in stats.gather(database, run=run.id) if line.calls],
        **_diff(live_runs, run),
    }


def _log(live_runs: LiveRuns, row: RunRow, past: RunHistory, wanted: str) -> dict[str, Any]:
    """Of the step that is asked for, or else of the newest that has a command."""
    steps = [(s, host) for s, host in past.steps() if s.phase not in ("git", "deliver")]
    chosen = [pair for pair in steps if str(pair[0].step) == wanted] or steps[-1:]
    lines = live_runs.tail(row, *chosen[0], LOG_LINES) if chosen else []
    step, host = chosen[0] if chosen else (None, "")
    elsewhere = host if host != live_runs.database.home.host else ""
    return {"steps": [s for s, _ in steps], "step": step, "log": lines, "log_host": elsewhere}


def _rounds(run: Run) -> Iterator[dict[str, Any]]:
    progress = run.progress
    stages = [
        *((stage.scope, stage.rounds) for stage in progress.stages),
        (progress.scope, progress.rounds),
    ]
    for scope, rounds in stages:
        fates = {found.finding.id: found.status for found in findings.track_findings(rounds)}
        yield from ({"scope": scope, "round": round, "fates": fates} for round in rounds)


def _gates(live_runs: LiveRuns, row: RunRow, past: RunHistory) -> list[dict[str, Any]]:
    """The newest first. The journal has the output of a red one only."""
    steps, found = iter(past.steps()), []
    for entry in past.entries:
        match entry.event:
            case events.StepStarted():
                step, host = next(steps)
            case events.PhaseCompleted(result=results.Gated(receipts=[_, *_]) as result):
                found.append((entry, step, host, result))
    return [
        {
            "entry": entry,
            "step": step.step,
            "result": result,
            "output": result.tail or "\n".join(live_runs.tail(row, step, host, GATE_LINES)),
        }
        for entry, step, host, result in reversed(found[-MOST_GATES:])
    ]


def _diff(live_runs: LiveRuns, run: Run) -> dict[str, Any]:
    changed: list[Changed] = []
    notes: list[str] = []
    try:
        with closing(
            history.diff(live_runs.database, run.id, form="--patch", warn=notes.append)
        ) as lines:
            for number, line in enumerate(lines):
                if number == MOST_DIFF_LINES:
                    notes.append(f"It goes on. For all of it: loopd diff {run.id}")
                    break
                _take(changed, line.rstrip("\r\n"))
    except LoopdError as error:
        notes.append(str(error))
    return {"changed": changed, "diff_notes": notes}


def _take(changed: list[Changed], line: str) -> None:
    if header := _FILE.match(line):
        changed.append(Changed(_legible(header[1] or header[2]), []))
    elif changed:
        lines = changed[-1].lines
        if line.startswith("@@") or (lines and lines[-1][0] != "about"):
            lines.append((_LINE_KINDS.get(line[:1], "same"), _legible(line)))
        elif not line.startswith(("index ", "--- ", "+++ ")):
            lines.append(("about", _legible(line)))


def _legible(line: str) -> str:
    """Dropping an escape sequence, or a line's end without a word, would hide code."""
    if (masked := screen.safe(line)) != plain(line):  # a colour's code stood against a secret
        line = masked
    shown = line[:LONGEST_DIFF_LINE]
    if plain(shown) != shown:
        shown = "".join(plain(letter) or f"<U+{ord(letter):04X}>" for letter in shown)
    return shown + f" [… {len(line) - LONGEST_DIFF_LINE:,} more]" * (len(line) > LONGEST_DIFF_LINE)
