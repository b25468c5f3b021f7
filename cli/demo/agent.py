"""The demo's agent. It is a script, not a model, with fixed actions for each phase."""

import json
import os
import sys
import time
from pathlib import Path

FIRST_TRY = """

def median(values):
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
"""
SECOND_TRY = """

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else mean(ordered[middle - 1 : middle + 1])
"""
TEST = """
    def test_median_of_an_{}_count(self):
        self.assertEqual(stats.median({}), {})
"""
# The night's functions: what each returns, and what that is for [1, 1, 4].
NIGHT = {
    "mode": ("max(values, key=values.count)", 1),
    "spread": ("max(values) - min(values)", 3),
    "midrange": ("(max(values) + min(values)) / 2", 2.5),
}
MODULE_TEST = """import unittest

from {name} import {name}


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual({name}([1, 1, 4]), {expected})
"""


def log_action(text: str) -> None:
    print(f"(scripted) {text}", flush=True)
    time.sleep(0.2)


def append(name: str, text: str) -> None:
    with Path(name).open("a") as file:
        file.write(text)


def function_of_the_night() -> str | None:
    """Return the function that the task asks for, if it is one of the night's tasks."""
    task = Path(os.environ["LOOPD_RUN_DIR"], "task.md").read_text()
    return next((name for name in NIGHT if f"{name}()" in task), None)


def add_module(name: str) -> None:
    log_action(f"Adding {name}(), a test and a line in the changelog.")
    expression, expected = NIGHT[name]
    append(f"{name}.py", f"def {name}(values):\n    return {expression}\n")
    append(f"test_{name}.py", MODULE_TEST.format(name=name, expected=expected))
    append("CHANGELOG.md", f"- Add `{name}(values)`.\n")


def implement() -> None:
    name = function_of_the_night()
    if name:
        add_module(name)
        return
    log_action("Adding median() and a test.")
    append("stats.py", FIRST_TRY)
    append("test_stats.py", TEST.format("odd", [9, 1, 5], 5))


def review() -> None:
    log_action("Reading the diff.")
    verdict: dict[str, object] = {
        "verdict": "APPROVED",
        "summary": "Both cases are right and tested.",
    }
    if function_of_the_night():
        verdict |= {"summary": "It is right and tested.", "docs_needed": False}
    elif FIRST_TRY in Path("stats.py").read_text():
        finding = {"file": "stats.py", "line": 7, "issue": "median([1, 2, 3, 4]) gives 3, not 2.5."}
        verdict = {
            "verdict": "CHANGES_REQUESTED",
            "summary": "Even counts are wrong.",
            "blocking": [finding],
        }
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text(json.dumps(verdict))


def address() -> None:
    log_action("Averaging the two middle values.")
    Path("stats.py").write_text(Path("stats.py").read_text().replace(FIRST_TRY, SECOND_TRY))
    working_file, release_file = map(Path, sys.argv[1:3])
    working_file.touch()
    deadline = time.monotonic() + 60
    while not release_file.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.7)  # long enough to be seen running after the resume
    log_action("Adding a test for an even count.")
    append("test_stats.py", TEST.format("even", [1, 2, 3, 4], 2.5))
    Path(os.environ["LOOPD_RUN_DIR"], "response-round-1.md").write_text("1. Fixed, with a test.")


def docs() -> None:
    log_action("Listing median() in the README.")
    append("README.md", "- `median(values)`: the middle value.\n")


if __name__ == "__main__":
    phases = {"implement": implement, "review": review, "address": address, "docs": docs}
    phases[os.environ["LOOPD_PHASE"]]()
