"""`compat`: finds out which roles a model can fill, by giving it small real tasks."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.common.text import count
from loopd.config.loader import Values
from loopd.config.schema import AgentRole
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import scratch_run
from loopd.statemachine import states
from loopd.statemachine.results import Usage
from loopd.statemachine.run import Run
from loopd.workspace import sandbox

TASK = (
    "Add the function paginate(items, size) to pages.py. It returns the items as a list of pages "
    "of `size` items each, in order. The last page holds the rest, and no items give no pages."
)
LARGE_TASK = (
    f"{TASK} Then add a command, `python -m pages SIZE`, that prints its input in such pages. Plan "
    "this as at least two scopes, each with unittest tests and a command as its Verification."
)
_APPROVE = """echo '{"verdict": "APPROVED"}' > "$LOOPD_RESULT_FILE" """
_MODULE = '"""Splits lists into pages."""\n'
_TESTS = """\
import unittest

import pages


class PaginateTest(unittest.TestCase):
    def test_full_pages(self):
        self.assertEqual(pages.paginate([1, 2, 3, 4], 2), [[1, 2], [3, 4]])

    def test_no_items(self):
        self.assertEqual(pages.paginate([], 3), [])
"""
_ALL_TESTS = f"""{_TESTS}
    def test_a_short_last_page(self):
        self.assertEqual(pages.paginate([1, 2, 3], 2), [[1, 2], [3]])
"""
_FUNCTION = """

def paginate(items, size):
    if size < 1:
        raise ValueError("size must be at least 1")
    return [items[start : start + size] for start in range(0, {}, size)]
"""
GOOD = {"pages.py": _MODULE + _FUNCTION.format("len(items)"), "test_pages.py": _ALL_TESTS}
# It drops a short last page, and its tests do not show that.
BROKEN = {"pages.py": _MODULE + _FUNCTION.format("len(items) - size + 1"), "test_pages.py": _TESTS}
_WRITE = (
    "import sys\nfor name, text in zip(sys.argv[1::2], sys.argv[2::2]): open(name, 'w').write(text)"
)


@dataclass(frozen=True)
class CompatResult:
    role: AgentRole
    task: str
    passed: bool | None
    """None if the model could not be reached, which says nothing about it."""
    detail: str
    usage: Usage


def qualify(values: Values, observer: Observer) -> Iterator[CompatResult]:
    """`values` has the engine as its default, and the user's adapters."""
    confined = sandbox.is_available()
    gate = [sys.executable, "-B", "-m", "unittest", "-q"]
    common = values | {
        # The gate runs what the model wrote, so it is confined as well.
        "gate": [sandbox.wrap(gate, read=[Path("/")], write=[]) if confined else gate],
        "sandbox": values.get("sandbox", {}) | {"coder": "worktree" if confined else "off"},
        "timeout": "10m",
        "max_rounds": 1,
    }
    coding = {
        "phases": ["implement", "gate", "address"],
        "max_gate_fixes": 1,
        "protect": ["test_pages.py"],
    }
    run = scratch_run.of_sample(
        {"pages.py": _MODULE, "test_pages.py": _ALL_TESTS}, TASK, common | coding, observer
    )
    yield _result("coder", "turns a red gate green", run, passed=run.state == states.DONE)

    yield _planning(common, observer)

    for task, change, approve in (
        ("rejects a broken change", BROKEN, False),
        ("approves a good change", GOOD, True),
    ):
        author = {
            "command": [
                sys.executable,
                "-I",
                "-c",
                _WRITE,
                *(w for pair in change.items() for w in pair),
            ]
        }
        reviewing = {
            "phases": ["implement", "gate", "review"],
            "engines": values["engines"] | {"coder": {"name": "sample-author"}},
            "adapters": values.get("adapters", {}) | {"sample-author": author},
        }
        run = scratch_run.of_sample({"pages.py": _MODULE}, TASK, common | reviewing, observer)
        verdict = run.progress.verdict("review")
        yield _result(
            "reviewer", task, run, passed=verdict is not None and verdict.approved == approve
        )


def _planning(common: Values, observer: Observer) -> CompatResult:
    """A script approves whatever is valid, so that this tries the planner alone."""
    clerk = {"command": ["/bin/sh", "-c", _APPROVE]}
    planning = {
        "max_rounds": 2,
        "engines": common["engines"] | {"reviewer": {"name": "sample-reviewer"}},
        "adapters": common.get("adapters", {}) | {"sample-reviewer": clerk},
    }
    if not sandbox.is_available():
        planning["sandbox"] = common["sandbox"] | {"reviewer": "off"}
    run = scratch_run.of_sample(
        {"pages.py": _MODULE}, LARGE_TASK, common | planning, observer, "plan"
    )
    scopes = run.progress.active_plan.plan.scopes if run.progress.active_plan else ()
    sound = len(scopes) >= 2 and all(scope.commands for scope in scopes)
    result = _result("planner", "writes a valid plan with checks to run", run, passed=sound)
    return replace(result, detail=result.detail or count(len(scopes), "scope"))


def roles(results: list[CompatResult]) -> dict[AgentRole, bool | None]:
    found: dict[AgentRole, bool | None] = {}
    for role in dict.fromkeys(result.role for result in results):
        marks = {result.passed for result in results if result.role == role}
        found[role] = False if False in marks else None if None in marks else True
    return found


def _result(role: AgentRole, task: str, run: Run, *, passed: bool) -> CompatResult:
    # That detail would be the gate's command, which is mostly the jail's rules.
    detail = "the tests still fail" if run.stop.reason == "gate_failed" else run.stop.detail
    if verdict := run.progress.verdict("review"):
        detail = (
            f"{verdict.verdict}: {verdict.blocking[0] if verdict.blocking else verdict.summary}"
        )
    unreached = run.stop.reason in ("login", "usage_limit") or run.failures.transient_errors
    return CompatResult(role, task, None if unreached else passed, detail, run.usage)
