"""Writes settings as a commented `loopd.toml`."""

import json
import os
import re
import sys
import textwrap

from loopd.common.redaction import Secrets
from loopd.common.text import plain
from loopd.config.detect import Guess
from loopd.config.loader import Values
from loopd.config.schema import DEFAULT_PHASES
from loopd.statemachine.records import storable

# Each key's comment, and the example that is written, commented out, if the key is not set.
_KEYS: dict[str, tuple[str, object]] = {
    "gate": (
        "The checks that must pass before a review. The exit code decides; [] runs without any.",
        ["make test"],
    ),
    "setup": (
        "Run in each new checkout. loopd does not commit what it leaves there.",
        ["npm ci"],
    ),
    "copy": ("Ignored files that a workspace needs from your checkout.", [".env"]),
    "protect": ("Files that the coder may not change, written as in .gitignore.", ["Makefile"]),
    "prove_tests": (
        "Tell the reviewer whether the new tests fail without the change. It runs the gate again.",
        True,
    ),
    "auto_clean": (
        "The daemon removes the workspace and logs of a run that is merged or ended this long ago.",
        "7d",
    ),
    "preset": ("work-item, or a folder of prompts and settings.", "work-item"),
    "base_branch": ("Where runs start. The default is your checkout's HEAD.", "main"),
    "remote": ("Where runs are published, and where bases are fetched from.", "origin"),
    "publish": ("push, or github, gitlab or gitea for a draft pull request as well.", "github"),
    "follow": ("Act on a pull request's failed checks, comments and conflicts.", True),
    "phases": ("The phases, in order.", DEFAULT_PHASES),
    "max_rounds": ("Reviews before a run that is still rejected stops for you.", 3),
    "max_gate_fixes": ("Fixes of a failing gate in a row.", 3),
    "timeout": ("For each step.", "60m"),
    "idle_timeout": ("For an agent that prints nothing.", "15m"),
    "budget": ("For each run: usd, tokens or time.", {"usd": 5.0}),
    "limits": (
        "For each run, so that it cannot stop the others.",
        {"memory": "8GB", "processes": 2000, "disk": "20GB"},
    ),
}
_ENGINES = {"default": {"name": "claude"}, "reviewer": {"name": "claude", "effort": "high"}}
_HEADER = "# loopd's settings for this repository. A run freezes them when it starts."
_SANDBOX_COMMENT = """\
# Keeps the agents, setup and the gate away from your files, keys and network.
# `loopd doctor --learn` finds the hosts and ports that setup and the gate need."""
SANDBOX_EXAMPLES = {"network": ["packages.example.com"], "ports": [5432], "env": ["DATABASE_URL"]}
_ADAPTERS = """\
# Any other CLI can be an engine. It gets the prompt on stdin.
# [adapters.mine]
# command = ["my-agent", "--yes"]"""


def render(values: Values, left_out: dict[str, str], guess: Guess) -> str:
    """Return the file's text. `guess` has the sources of the commands that were detected."""
    blocks = [_HEADER]
    if left_out:
        notes = (_comment(f"- {key}: {instead}") for key, instead in left_out.items())
        blocks.append("\n".join(["# Not carried over from aloop:", *notes]))
    for key, (comment, example) in _KEYS.items():
        lines = _with_sources(key, values, guess) or [_line(key, values, example)]
        if key == "gate":
            lines += [_comment(f"Skipped {each.explanation}") for each in guess.skipped]
        blocks.append("\n".join([f"# {comment}", *lines]))
    blocks.append(_sandbox(values.get("sandbox", {})))
    engines = values.get("engines", {})
    lines = [_line(key, engines, _ENGINES.get(key)) for key in _ENGINES | engines]
    blocks.append("\n".join(["[engines]", *lines]))
    for name, phase in values.get("phase", {}).items():
        blocks.append("\n".join([f"[phase.{name}]", *(_line(key, phase) for key in phase)]))
    return "\n\n".join([*blocks, _ADAPTERS]) + "\n"


def _sandbox(values: Values) -> str:
    examples = {"kind": "bubblewrap", **SANDBOX_EXAMPLES}
    if sys.platform != "linux":
        examples = {"kind": "container", "image": "python:3.12", **SANDBOX_EXAMPLES}
    lines = (_line(key, values, examples.get(key)) for key in examples | values)
    return "\n".join([_SANDBOX_COMMENT, "[sandbox]", *lines])


def _with_sources(key: str, values: Values, guess: Guess) -> list[str]:
    """Return the lines for a list of detected commands, each under a comment with its source."""
    proposals = guess.under(key)
    if not proposals or values.get(key) != [each.command for each in proposals]:
        return []
    lines = []
    for proposal in proposals:
        lines.append(textwrap.indent(_comment(proposal.explanation), "    "))
        lines.append(f"    {_toml(proposal.command)},")
    return [f"{key} = [", *lines, "]"]


def _line(key: str, values: Values, example: object = None) -> str:
    return f"{key} = {_toml(values[key])}" if key in values else f"# {key} = {_toml(example)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_line(key, value) for key in value)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # TOML has no surrogate pairs, which JSON's ASCII form would use, and no bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _comment(text: str) -> str:
    text = re.sub(r"\s+", " ", Secrets(os.environ).mask(plain(storable(text))))
    return textwrap.fill(
        text,
        100,
        initial_indent="# ",
        subsequent_indent="#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )
