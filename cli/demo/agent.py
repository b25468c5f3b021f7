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


def log_action(text: str) -> None:
    print(f"(scripted) {text}", flush=True)
    time.sleep(0.2)


def append(name: str, text: str) -> None:
    with Path(name).open("a") as file:
        file.write(text)


def implement() -> None:
    log_action("Adding median() and a test.")
    append("stats.py", FIRST_TRY)
    append("test_stats.py", TEST.format("odd", [9, 1, 5], 5))


def review() -> None:
    log_action("Reading the diff.")
    verdict: dict[str, object] = {
        "verdict": "APPROVED",
        "summary": "Both cases are right and tested.",
    }
    if FIRST_TRY in Path("stats.py").read_text():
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
