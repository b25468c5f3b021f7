"""The scripted agent and gate of `sample_night`. It follows the scenario of its task."""

import json
import os
import random
import re
import sys
import time
from pathlib import Path

CONTROL = Path(os.environ["CONTROL"])
PHASE = os.environ.get("LOOPD_PHASE", "gate")
RUN = os.environ.get("LOOPD_RUN_ID", "outside")
IS_GATE = sys.argv[1] == "-q"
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
MODULE = '''"""{task}"""

from shop import settings


def apply(order, currency=settings.CURRENCY):
    if not order.items:
        return None
    total = sum(item.price * item.quantity for item in order.items)
    return {{"order": order.id, "total": {total}, "currency": currency}}
'''
TRACEBACK = "".join(
    f"    at {name} (/usr/lib/node_modules/scripted/dist/client.js:{line}:17)\n"
    for line, name in enumerate(("request", "withRetries", "streamTurn", "runAgent", "main"), 410)
)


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
    for test in Path("tests").glob("test_*.py"):
        module = test.stem.removeprefix("test_")
        if not Path(f"shop/{module}.py").exists():
            sys.exit(f"ERROR {test} - ModuleNotFoundError: No module named 'shop.{module}'")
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
        {"file": str(source), "line": rng.randint(7, 10), "issue": issue} for issue in issues
    ]
    summary = (
        "The approach is sound, with gaps."
        if blocking
        else "It does what was asked, and is tested."
    )
    verdict = {"verdict": "CHANGES_REQUESTED" if blocking else "APPROVED", "summary": summary}
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text(json.dumps(verdict | {"blocking": blocking}))
    return simulate_work("Read changes.diff", f"Read {source}", "Grep 'apply(' in shop/")


def write_feature():
    is_fix = PHASE == "address"
    if module == "orders":
        head = source.read_text().partition("PAGE_SIZE):\n")[0]
        source.write_text(f"{head}PAGE_SIZE):\n{FIX.format(' or size < 1' if is_fix else '')}")
        test = TEST
    else:
        source.write_text(MODULE.format(task=task, total="round(total, 2)" if is_fix else "total"))
        test = f"from shop import {module}\n"
    for number in range(count_call("edits") + 1):
        test += f"\n\ndef test_case_{number + 1}(order):\n    assert order.total >= {number}\n"
    Path("tests").mkdir(exist_ok=True)
    Path(f"tests/test_{module}.py").write_text(test)
    if "setting" in scenario and not is_fix:
        with Path("shop/settings.py").open("a") as file:
            file.write(f"{scenario['setting']}\n")
    if "upgrade" in scenario and not is_fix:
        upgrade()


def upgrade():
    """Make a change with a long lock file, a rename, a new mode and a binary file."""
    for path in Path("shop/db").glob("*s.py"):
        old, new = r"query\((\w+)\)(.*)\.all", r"scalars(select(\1)\2).all"
        path.write_text(f"from sqlalchemy import select\n\n\n{re.sub(old, new, path.read_text())}")
    Path("shop/db/legacy_session.py").rename("shop/db/session.py")
    Path("scripts/migrate.sh").chmod(0o755)
    Path("shop/db/schema.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(600))
    packages = (f'[[package]]\nname = "package-{n}"\nversion = "2.{n}"\n\n' for n in range(1500))
    Path("uv.lock").write_text("".join(packages))


def keep_both_sides():
    settings = Path("shop/settings.py")
    settings.write_text(re.sub(r"(?m)^[<|=>]{7}.*\n", "", settings.read_text()))


def code():
    run_folder = Path(os.environ["LOOPD_RUN_DIR"])
    if "question" in scenario:
        (run_folder / "question.md").write_text(scenario["question"])
    elif not task:  # an integration
        keep_both_sides()
    elif PHASE == "docs":
        Path("docs").mkdir(exist_ok=True)
        Path(f"docs/{module}.md").write_text(f"# {module.replace('_', ' ').title()}\n\n{task}\n")
    else:
        write_feature()
    if PHASE == "address":
        (run_folder / "response-round-1.md").write_text("Fixed, and covered by a new test.")
    test = f"tests/test_{module}.py"
    return simulate_work(f"Read {source}", f"Edit {source}", f"Write {test}", f"Run pytest {test}")


def plan():
    Path(os.environ["LOOPD_RESULT_FILE"]).write_text((CONTROL / "plan.md").read_text())
    return simulate_work("Read shop/orders.py", "Grep 'invoice' in shop/")


task_file = CONTROL / f"{RUN}-task"
if not IS_GATE:
    task_file.write_text(Path(os.environ["LOOPD_RUN_DIR"], "task.md").read_text())
given = task_file.read_text() if task_file.exists() else ""
scenarios = json.loads((CONTROL / "scenarios.json").read_text())
task = next((text for text in scenarios if text in given), "")
scenario = scenarios.get(task, {"module": "settings"})
module = scenario["module"].replace("fix_pagination", "orders")
source = Path(f"shop/{module}.py")
rng = random.Random(f"{task} {count_call('steps')}")
earlier_calls = count_call(f"calls-{PHASE}")
if IS_GATE:
    gate()
elif "limit" in scenario and PHASE == "review" and not earlier_calls:
    print(json.dumps({"limit": scenario["limit"]}))
elif "error" in scenario:
    cause = "Error: the model `large-de` does not exist, or your account has no access to it"
    print(json.dumps({"error": f"it exited with code 1\n{TRACEBACK}{cause}"}))
else:
    role = os.environ["LOOPD_ROLE"]
    minutes = {"planner": plan, "reviewer": review, "coder": code}[role]()
    is_priced = not ("unpriced" in scenario and role == "coder")
    cost = round(minutes * DOLLARS_PER_MINUTE[sys.argv[1]], 2) if is_priced else None
    print(json.dumps({"tokens": round(minutes * 21_000), "cost": cost, "text": task or "Done."}))
