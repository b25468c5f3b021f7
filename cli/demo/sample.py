"""Creates the demo's repository."""

import json
import sys
from pathlib import Path

from loopd.cli.demo.agent import NIGHT
from loopd.workspace import files, samples
from loopd.workspace.sandbox import landlock

TASK = "Add median() to stats.py"
# The demo and its agent synchronize through these files.
WORKING_FILE = "agent-is-working"
RELEASE_FILE = "agent-may-finish"

_FILES = {
    "README.md": "# stats\n\n- `mean(values)`: the average.\n",
    "CHANGELOG.md": "# Changes\n\n- Add `mean(values)`.\n",
    "stats.py": "def mean(values):\n    return sum(values) / len(values)\n",
    "test_stats.py": (
        "import unittest\n\nimport stats\n\n\nclass StatsTest(unittest.TestCase):\n"
        "    def test_mean(self):\n        self.assertEqual(stats.mean([1, 2, 6]), 3)\n"
    ),
}


def create(folder: Path) -> Path:
    return samples.create(folder / "stats", {**_FILES, "loopd.toml": _config(folder)})


def write_tasks(folder: Path, repo: Path) -> Path:
    """Write the night's tasks, and return their folder."""
    front_matter = f"---\nrepo: {json.dumps(str(repo), ensure_ascii=False)}\n---\n"
    for name in NIGHT:
        files.write(folder / "night" / f"{name}.md", f"{front_matter}Add {name}()\n")
    return folder / "night"


def _config(folder: Path) -> str:
    script = Path(__file__).with_name("agent.py")
    agent = [
        sys.executable,
        "-I",
        str(script),
        str(folder / WORKING_FILE),
        str(folder / RELEASE_FILE),
    ]
    gate = [[sys.executable, "-m", "unittest", "-q"]]
    roles = "".join(f'{role} = "scripted"\n' for role in ("default", "coder", "reviewer"))
    return (
        'phases = ["implement", "gate", "review", "address", "docs", "git"]\n'
        f"gate = {json.dumps(gate, ensure_ascii=False)}\nsetup = []\n"
        'sandbox.kind = "none"\n'  # the agent signals through files outside its workspace
        f'sandbox.reviewer = "{"required" if landlock.is_available() else "off"}"\n\n'
        f"[engines]\n{roles}\n[adapters.scripted]\n"
        f"command = {json.dumps(agent, ensure_ascii=False)}\n"
    )
