"""Every agent of the sample night, and its gate. It acts out the story of its task."""

import json
import os
import random
import sys
import time
from pathlib import Path

CONTROL, PHASE, RUN = (
    Path(os.environ["CONTROL"]),
    os.environ["LOOPD_PHASE"],
    os.environ["LOOPD_RUN_ID"],
)
DOLLARS_A_MINUTE = {"large": 0.085, "medium": 0.05, "small": 0.012}
MINUTES = {"plan": 9, "implement": 19, "address": 9, "gate": 3, "review": 7, "docs": 3}
FIX = """    if page < 1{}:
        raise ValueError("page and size start at 1")
    start = (page - 1) * size
    return orders[start : start + size]
"""
TEST = """from shop.orders import paginate


def test_the_last_page_may_be_partial():
    assert paginate(list(range(5)), page=3, size=2) == [4]
"""


def turn(name):
    """How often this has been asked before, in this run."""
    with (CONTROL / f"{RUN}-{name}").open("a+") as file:
        file.write(".")
        return file.tell() - 1


def work(*actions):
    minutes = MINUTES.get(PHASE, 4) * dice.uniform(0.55, 1.6)
    for action in actions:
        print(action, flush=True)
        time.sleep(minutes * 60 / float(os.environ["SPEED"]) / len(actions))
    while story.get("stay") == PHASE:
        (CONTROL / f"staying-{RUN}").touch()
        time.sleep(1)
    return minutes


def gate():
    work("collected 214 items", "tests/test_orders.py ........................")
    if turn("gates") < story.get("red", 0):
        sys.exit(
            "FAILED tests/test_orders.py::test_totals - assert 41.99 == 42.0\n1 failed, 213 passed"
        )
    print("214 passed in 171.20s")


def review():
    rounds = story.get("findings", []) if PHASE == "review" else []
    if PHASE == "security" and "CSV" in task:
        rounds = [["A cell that starts with = runs as a formula in a spreadsheet."]]
    issues = [*rounds, [], [], [], []][min(turn(PHASE), len(rounds))]
    found = [{"file": "shop/orders.py", "line": dice.randint(6, 11), "issue": i} for i in issues]
    summary = (
        "The approach is sound, with gaps." if found else "It does what was asked, and is tested."
    )
    verdict = {"verdict": "CHANGES_REQUESTED" if found else "APPROVED", "summary": summary}
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text(json.dumps(verdict | {"blocking": found}))
    return work("Read changes.diff", "Read shop/orders.py", "Grep 'paginate(' in shop/")


def code():
    exchange, source = Path(os.environ["LOOPD_RUN_DIR"]), Path("shop/orders.py")
    if "question" in story:
        (exchange / "question.md").write_text(story["question"])
    elif PHASE == "docs":
        Path("README.md").write_text("# Shop\n\nPages are counted from 1.\n")
    else:
        head = source.read_text().partition("PAGE_SIZE):\n")[0]
        source.write_text(f"{head}PAGE_SIZE):\n{FIX.format(' or size < 1' * (PHASE == 'address'))}")
        Path("tests").mkdir(exist_ok=True)
        Path("tests/test_orders.py").write_text(TEST + "\n" * turn("edits"))
    if PHASE == "address":
        (exchange / "response-round-1.md").write_text("Fixed, and covered by a new test.")
    return work(
        "Read shop/orders.py",
        "Edit shop/orders.py",
        "Write tests/test_orders.py",
        "Run pytest -q tests/test_orders.py",
    )


def plan():
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text((CONTROL / "plan.md").read_text())
    return work("Read shop/orders.py", "Grep 'invoice' in shop/")


if PHASE != "gate":
    (CONTROL / f"{RUN}-task").write_text(Path(os.environ["LOOPD_RUN_DIR"], "task.md").read_text())
task = (CONTROL / f"{RUN}-task").read_text().splitlines()[-1]
story = json.loads((CONTROL / "stories.json").read_text())[task]
dice = random.Random(f"{task} {turn('steps')}")
if PHASE == "gate":
    gate()
elif "limit" in story and PHASE == "review" and not turn("limit"):
    print(json.dumps({"limit": story["limit"]}))
else:
    minutes = {"planner": plan, "reviewer": review, "coder": code}[os.environ["LOOPD_ROLE"]]()
    cost = round(minutes * DOLLARS_A_MINUTE[sys.argv[1]], 2)
    print(json.dumps({"tokens": round(minutes * 21_000), "cost": cost}))
