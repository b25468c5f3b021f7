"""Rewrites the parts of the manual that come from the code: `make docs`.

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import itertools
import os
import re
from collections import defaultdict
from pathlib import Path

import click

from loopd.cli.main import COMMANDS, loopd
from loopd.common.text import duration
from loopd.config import schema
from loopd.config.pipelines import pipeline_of
from loopd.providers.engine import Adapter
from loopd.statemachine import events, guards, table
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.states import STATUSES
from support.project import toml

DOCS = Path(__file__).parents[2] / "docs"
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PAGE_LINK = re.compile(r"(?<=\]\()[\w-]+\.md")


def grid(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def diagram():
    """Of the default phases, without rows that keep their state or return to a begun phase."""
    phases = pipeline_of(schema.Config(gate=["true"])).possible_phases
    working = table.members(table.WORKING, phases)
    edges = defaultdict(list)
    for group, test in table.NEXT_PHASE_RULES:
        if test not in (guards.in_flight, guards.unfinished):
            for phase in table.members(group, phases):
                if not (phase in ("prepare", "merge") and test is guards.pending):
                    edges["next", phase].append(test.__name__)
    for row in table.TABLE:
        for group in row.sources:
            sources = table.members(group, phases)
            if row.event in (events.PhaseCompleted, BranchMerged) and row.dest == table.NEXT:
                edges.update({(source, "next"): [] for source in sources})
            elif sources and row.dest != table.SAME:
                ends = [
                    "working" if end in working or end == table.NEXT else end
                    for end in (sources[0], row.dest)
                ]
                if ends != ["working", "working"] and ends[0] in ("working", *STATUSES):
                    edges[tuple(ends)].append(
                        row.event.type + (f" [{row.guard.__name__}]" if row.guard else "")
                    )

    def drawn(inside):
        return [
            f"{'    ' * inside}    {source} --> {dest}"
            + (f": {', '.join(dict.fromkeys(labels))}" if labels else "")
            for (source, dest), labels in edges.items()
            if ("next" in (source, dest)) == inside
        ]

    lines = [
        "    [*] --> queued",
        "    state working {",
        "        state next <<choice>>",
        *drawn(True),
        "    }",
    ]
    return "\n".join(["```mermaid", "stateDiagram-v2", *lines, *drawn(False), "```"])


def transitions():
    rows = [
        [
            f"`{row.event.type}`",
            ", ".join(row.sources),
            f"`{row.guard.__name__}`" if row.guard else "",
            row.dest,
        ]
        for row in table.TABLE
    ]
    return grid(["Event", "In", "If", "Goes to"], rows)


def event_list():
    kinds = sorted(events.EVENTS.values(), key=lambda kind: kind.__module__)  # not as imported
    return grid(["Event", "Meaning"], [[f"`{kind.type}`", inspect.getdoc(kind)] for kind in kinds])


def keys(model, prefix=""):
    """The fields that have a docstring."""
    body = ast.parse(inspect.getsource(model)).body[0].body
    for node, after in itertools.pairwise(body):
        if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
            field = model.model_fields[node.target.id]
            is_time = ast.unparse(node.annotation) == "Seconds"
            default = (
                re.sub(r"(?<=[hm])00[ms]", "", duration(field.default))
                if is_time
                else field.default
            )
            shown = "" if default is None or field.is_required() else f"`{toml(default)}`"
            yield [f"`{prefix}{field.alias or node.target.id}`", shown, after.value.value]


def config_keys():
    tables = {
        "": schema.Config,
        "budget.": schema.BudgetConfig,
        "limits.": schema.LimitsConfig,
        "sandbox.": schema.SandboxConfig,
        "engines.KEY.": schema.EngineConfig,
        "phase.NAME.": schema.CustomPhase,
        "adapters.NAME.": Adapter,
    }
    return grid(
        ["Key", "Default", "Meaning"],
        [row for prefix, model in tables.items() for row in keys(model, prefix)],
    )


def commands():
    def pages(name, command):
        text = command.get_help(
            click.Context(command, info_name=f"loopd {name}", terminal_width=96)
        )
        yield f"### {name}\n\n```text\n{text}\n```"
        for word, inner in getattr(command, "commands", {}).items():
            yield from pages(f"{name} {word}", inner)

    return "\n\n".join(p for name in COMMANDS for p in pages(name, loopd.get_command(None, name)))


PARTS = {part.__name__: part for part in (diagram, transitions, event_list, config_keys, commands)}


def resolve_links(text, page):
    """Turn each link to a bare page name into a path from `page`, so the code needs no folders."""
    pages = {path.name: path for path in DOCS.rglob("*.md")}
    return PAGE_LINK.sub(lambda link: os.path.relpath(pages[link[0]], page.parent), text)


def refreshed(page):
    """Return the page's text, with each generated part as the code gives it."""

    def generate(match):
        opening, name, closing = match.groups()
        return f"{opening}{resolve_links(PARTS[name](), page)}\n{closing}"

    return PART.sub(generate, page.read_text())


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(refreshed(page))
