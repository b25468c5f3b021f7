"""`loopd history --commit`."""

from typing import Any

import click

from loopd.cli.terminal import screen
from loopd.common.text import duration, missing_checks, one_line
from loopd.queries.provenance import trace
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace.repository import Repository

_MATCHES = {
    "id": "it is one of the run's own commits",
    "patch": "it makes the same change as the run did",
    "trailer": "only its message names the run. Its change may not be the one that was judged",
}


def print_provenance(home: Home, repo: str, revision: str, *, as_json: bool) -> None:
    found = trace(Database(home), Repository.find(repo), revision)
    if as_json:
        screen.print_json(found)
        return
    heading = f"{found['commit'][:10]} comes from run {found['run']} {screen.safe(found['name'])}"
    click.echo(f"{screen.styled(heading, bold=True)}\n{screen.fields(_facts(found))}")


def _facts(found: dict[str, Any]) -> list[tuple[str, str | None]]:
    asker = f"the schedule {found['schedule']}" if found["schedule"] else found["asked_by"]
    doubt = f"the run was never done with it, and is {found['status']}"
    lines = {
        "damaged": found["damage"],
        "found": [_MATCHES[found["match"]]],
        "warning": [] if found["done"] or found["match"] == "trailer" else [doubt],
        "task": [one_line(found["task"], 300)],
        "asked": [f"by {asker} at {clock.local(found['asked_at'])}"],
        "fork of": [found["forked_from"]],
        "guidance": [f"{g['by']}: {one_line(g['message'], 300)}" for g in found["guidance"]],
        "written": [", ".join(found["written_by"])],
        "by hand": [
            line for edit in found["human_edits"] for line in edit["commits"] or [edit["by"]]
        ],
        "gate": [
            f"`{r['command']}`: exit {r['exit_code']} in {duration(r['seconds'])}, on the tree "
            + gate["tree"][:10]
            for gate in found["gates"]
            for r in gate["receipts"]
        ],
        "review": [
            f"{r['reviewer']} in round {r['round']} of {r['phase']}: {r['verdict']}. "
            + one_line(r["summary"], 300)
            for r in found["reviews"]
        ],
        "unchecked": [missing_checks(found["unchecked"])],
        "waived": [f"{w['id']}, by {w['by']}: {one_line(w['issue'])}" for w in found["waivers"]],
        "allowed": [f"{a['path']}, by {a['by'] or 'the user'}" for a in found["allowed"]],
        "branch": [f"{found['branch']} at {found['head'][:10]}"],
        "pr": [found["pr_url"]],
        "look": [f"loopd history {found['run']}"],
    }
    return [(label, "\n".join(filter(None, texts))) for label, texts in lines.items()]
