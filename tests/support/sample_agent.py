"""The scripted agent and gate of `sample_night`. It follows the scenario of its task."""

import json
import os
import random
import sys
import time
from pathlib import Path

CONTROL = Path(os.environ["CONTROL"])
PHASE = os.environ["LOOPD_PHASE"]
RUN = os.environ["LOOPD_RUN_ID"]
DOLLARS_PER_MINUTE = {"large": 0.085, "medium": 0.05, "small": 0.012}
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


def count_call(name):
    """Count one more call under this name, and return how many the run had made before."""
    with (CONTROL / f"{RUN}-{name}").open("a+") as file:
        file.write(".")
        return file.tell() - 1


def simulate_work(*actions):
    """Print the actions over a random duration, and return that in simulated minutes."""
    minutes = MINUTES.get(PHASE, 4) * rng.uniform(0.55, 1.6)
    for action in actions:
        print(action, flush=True)
        time.sleep(minutes * 60 / float(os.environ["SPEED"]) / len(actions))
    while scenario.get("stays_in") == PHASE:
        (CONTROL / f"staying-{RUN}").touch()
        time.sleep(1)
    return minutes


def gate():
    simulate_work("collected 214 items", "tests/test_orders.py ........................")
    earlier_gates = count_call("gates")
    if earlier_gates < scenario.get("red", 0):
        sys.exit(
            "FAILED tests/test_orders.py::test_totals - assert 41.99 == 42.0\n1 failed, 213 passed"
        )
    print("214 passed in 171.20s")


def review():
    rounds = scenario.get("findings", []) if PHASE == "review" else []
    if PHASE == "security" and "CSV" in task:
        rounds = [["A cell that starts with = runs as a formula in a spreadsheet."]]
    round_index = count_call(PHASE)
    issues = rounds[round_index] if round_index < len(rounds) else []
    blocking = [
        {"file": "shop/orders.py", "line": rng.randint(6, 11), "issue": issue} for issue in issues
    ]
    summary = (
        "The approach is sound, with gaps."
        if blocking
        else "It does what was asked, and is tested."
    )
    verdict = {"verdict": "CHANGES_REQUESTED" if blocking else "APPROVED", "summary": summary}
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text(json.dumps(verdict | {"blocking": blocking}))
    return simulate_work("Read changes.diff", "Read shop/orders.py", "Grep 'paginate(' in shop/")


def code():
    run_folder, source = Path(os.environ["LOOPD_RUN_DIR"]), Path("shop/orders.py")
    if "question" in scenario:
        (run_folder / "question.md").write_text(scenario["question"])
    elif PHASE == "docs":
        Path("README.md").write_text("# Shop\n\nPages are counted from 1.\n")
    else:
        head = source.read_text().partition("PAGE_SIZE):\n")[0]
        size_check = " or size < 1" if PHASE == "address" else ""
        source.write_text(f"{head}PAGE_SIZE):\n{FIX.format(size_check)}")
        Path("tests").mkdir(exist_ok=True)
        Path("tests/test_orders.py").write_text(TEST + "\n" * count_call("edits"))
    if PHASE == "address":
        (run_folder / "response-round-1.md").write_text("Fixed, and covered by a new test.")
    return simulate_work(
        "Read shop/orders.py",
        "Edit shop/orders.py",
        "Write tests/test_orders.py",
        "Run pytest -q tests/test_orders.py",
    )


def plan():
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text((CONTROL / "plan.md").read_text())
    return simulate_work("Read shop/orders.py", "Grep 'invoice' in shop/")


if PHASE != "gate":
    (CONTROL / f"{RUN}-task").write_text(Path(os.environ["LOOPD_RUN_DIR"], "task.md").read_text())
task = (CONTROL / f"{RUN}-task").read_text().splitlines()[-1]
scenario = json.loads((CONTROL / "scenarios.json").read_text())[task]
rng = random.Random(f"{task} {count_call('steps')}")
earlier_calls = count_call(f"calls-{PHASE}")
if PHASE == "gate":
    gate()
elif "limit" in scenario and PHASE == "review" and not earlier_calls:
    print(json.dumps({"limit": scenario["limit"]}))
else:
    roles = {"planner": plan, "reviewer": review, "coder": code}
    minutes = roles[os.environ["LOOPD_ROLE"]]()
    cost = round(minutes * DOLLARS_PER_MINUTE[sys.argv[1]], 2)
    print(json.dumps({"tokens": round(minutes * 21_000), "cost": cost}))
