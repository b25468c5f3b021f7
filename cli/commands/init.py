"""`loopd init`."""

import json

import click

from loopd.cli import screen
from loopd.providers import registry
from loopd.runner import detect, settings
from loopd.statemachine.errors import InputError
from loopd.workspace.repository import Repository

TEMPLATE = """\
# loopd's settings for this repository. A run freezes them when it starts.

# The checks that must pass before a review. The exit code decides; [] runs without any.
{gate}

# Run once in each new worktree. What it leaves there is never committed.
{setup}

# Ignored files that a worktree needs from your checkout.
# copy = [".env"]

# Files that the coder may not change, written as in .gitignore.
protect = ["/loopd.toml", "/.loop/"]

# phases = ["implement", "gate", "review", "address", "docs", "git"]
# max_rounds = 3          # reviews before a run that is still rejected stops for you
# max_gate_fixes = 3      # repairs of a red gate in a row
# timeout = "60m"         # for each step
# idle_timeout = "15m"    # for an agent that prints nothing
# budget = {{ usd = 5.0 }}  # for each run

[engines]
{engine}
# reviewer = {{ name = "claude", effort = "high" }}

# Any other CLI can be an engine. It gets the prompt on stdin.
# [adapters.mine]
# command = ["my-agent", "--yes"]
"""


@click.command()
@click.option("--repo", default=".", metavar="PATH", help="The repository, if not this one.")
@screen.json_option
def init(repo: str, as_json: bool) -> None:
    """Write a commented loopd.toml with the engine, gate and setup that loopd detects.

    \b
    Example:
      loopd init
    """
    root = Repository.find(repo).root
    path, guess, engines = root / settings.FILE_NAME, detect.guess(root), registry.installed()
    text = TEMPLATE.format(
        gate=f"gate = {json.dumps(guess.gate)}" if guess.gate else '# gate = ["make test"]',
        setup=f"setup = {json.dumps(guess.setup)}" if guess.setup else '# setup = ["npm ci"]',
        engine=f'default = {{ name = "{engines[0]}" }}'
        if engines
        else '# default = { name = "claude" }',
    )
    try:
        with path.open("x") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists. Edit it, or delete it to start again.") from None

    found = [
        (
            "engine",
            engines[0] if engines else "none found: install one, or describe yours in the file",
        ),
        ("gate", ", ".join(guess.gate) or "none found: set `gate` in the file"),
        ("setup", ", ".join(guess.setup)),
        ("next", 'loopd run --task "..." --dry-run'),
    ]
    screen.say(f"Wrote {path}\n{screen.fields(found)}", err=as_json)
    if as_json:
        screen.print_json(
            {"path": str(path), "engines": engines, "gate": guess.gate, "setup": guess.setup}
        )
