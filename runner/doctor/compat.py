"""`compat`: finds out which roles a model can fill, by giving it small real tasks."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.common.cost import Cost
from loopd.common.errors import InputError
from loopd.common.text import count
from loopd.config import loader
from loopd.config.loader import Values
from loopd.config.schema import AgentRole, SandboxConfig
from loopd.runner.base import engine_program
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import scratch_run
from loopd.statemachine import states
from loopd.statemachine.results import Usage
from loopd.statemachine.run import Run
from loopd.workspace.sandbox import Access, installation, landlock

TASK = (
    "Add the function paginate(items, size) to pages.py. It returns the items as a list of pages "
    "of `size` items each, in order. The last page holds the rest, and no items give no pages."
)
LARGE_TASK = (
    f"{TASK} Then add a command, `python -m pages SIZE`, that prints its input in such pages. Plan "
    "this as at least two scopes, each with unittest tests and a command as its Verification."
)
_APPROVE_SCRIPT = """echo '{"verdict": "APPROVED"}' > "$LOOPD_RESULT_FILE" """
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
_WRITE_FILES_SCRIPT = (
    "import sys\nfor name, text in zip(sys.argv[1::2], sys.argv[2::2]): open(name, 'w').write(text)"
)
_UNREACHABLE = ("login", "usage_limit", "outage")


@dataclass(frozen=True)
class CompatResult:
    role: AgentRole
    task: str
    passed: bool | None
    """None if the model could not be reached, which says nothing about it."""
    detail: str
    usage: Usage
    cost: Cost


def run_sample_tasks(values: Values, observer: Observer) -> Iterator[CompatResult]:
    """Give the model each sample task, and yield the results.

    `values` has the engine under test as its default, and the user's adapters.
    """
    shared = values | _sandbox_and_gate(values) | {"timeout": "10m", "max_rounds": 1}
    yield _try_coder(shared, observer)
    yield _try_planner(shared, observer)
    yield _try_reviewer(shared, observer, "rejects a broken change", BROKEN, should_approve=False)
    yield _try_reviewer(shared, observer, "approves a good change", GOOD, should_approve=True)


def is_sandboxed(values: Values) -> bool:
    """Return whether the model's shell and the gate run in a sandbox of some kind."""
    return _kind(values) != "none" or landlock.is_available()


def _kind(values: Values) -> str:
    return str(values.get("sandbox", {}).get("kind", "none"))


def _sandbox_and_gate(values: Values) -> Values:
    """The gate runs what the model wrote, so it is sandboxed as well."""
    sandbox, gate = values.get("sandbox", {}), [sys.executable, "-B", "-m", "unittest", "-q"]
    if _kind(values) == "container":
        _require_python(loader.validate(values, "the config").sandbox)
        gate[0] = "python3"
    elif _kind(values) == "bubblewrap":
        python = map(str, installation.of(gate, [Path.home()]))
        read = loader.validate(values, "the config").sandbox.read
        sandbox = sandbox | {"read": [*read, *python]}
    elif landlock.is_available():
        sandbox, gate = sandbox | {"coder": "worktree"}, _read_only(gate)
    else:
        sandbox = sandbox | {"coder": "off"}
    return {"sandbox": sandbox, "gate": [gate]}


def _require_python(sandbox: SandboxConfig) -> None:
    if not engine_program.image_has(sandbox, "python3"):
        raise InputError(
            f"the sample tasks are in Python, and the image {sandbox.image} has no `python3`. "
            "Install it there, or name another image under [sandbox]."
        )


def _try_coder(shared: Values, observer: Observer) -> CompatResult:
    coding = {
        "phases": ["implement", "gate", "address"],
        "max_gate_fixes": 1,
        "protect": ["test_pages.py"],
    }
    run = scratch_run.run_on_sample(
        {"pages.py": _MODULE, "test_pages.py": _ALL_TESTS}, TASK, shared | coding, observer
    )
    return _result("coder", "turns a red gate green", run, passed=run.state == states.DONE)


def _try_reviewer(
    shared: Values, observer: Observer, task: str, change: dict[str, str], *, should_approve: bool
) -> CompatResult:
    """Have the model review a change. A script writes it, so that only the reviewer is tested."""
    names_and_texts = [word for pair in change.items() for word in pair]
    python = "python3" if _kind(shared) == "container" else sys.executable
    author = {"command": [python, "-I", "-c", _WRITE_FILES_SCRIPT, *names_and_texts]}
    reviewing = {
        "phases": ["implement", "gate", "review"],
        "engines": shared["engines"] | {"coder": {"name": "sample-author"}},
        "adapters": shared.get("adapters", {}) | {"sample-author": author},
    }
    run = scratch_run.run_on_sample({"pages.py": _MODULE}, TASK, shared | reviewing, observer)
    verdict = run.progress.verdict("review")
    passed = verdict is not None and verdict.approved == should_approve
    return _result("reviewer", task, run, passed=passed)


def _try_planner(shared: Values, observer: Observer) -> CompatResult:
    """Have the model write a plan. A script approves it, so that only the planner is tested."""
    approver = {"command": ["/bin/sh", "-c", _APPROVE_SCRIPT]}
    planning = {
        "max_rounds": 2,
        "engines": shared["engines"] | {"reviewer": {"name": "sample-reviewer"}},
        "adapters": shared.get("adapters", {}) | {"sample-reviewer": approver},
    }
    if not landlock.is_available():
        planning["sandbox"] = shared["sandbox"] | {"reviewer": "off"}
    run = scratch_run.run_on_sample(
        {"pages.py": _MODULE}, LARGE_TASK, shared | planning, observer, "plan"
    )
    scopes = run.progress.active_plan.plan.scopes if run.progress.active_plan else ()
    valid = len(scopes) >= 2 and all(scope.commands for scope in scopes)
    result = _result("planner", "writes a valid plan with checks to run", run, passed=valid)
    return replace(result, detail=result.detail or count(len(scopes), "scope"))


def roles(results: list[CompatResult]) -> dict[AgentRole, bool | None]:
    """Return whether the model can fill each role, with None where that is not known."""
    can_fill: dict[AgentRole, bool | None] = {}
    for role in dict.fromkeys(result.role for result in results):
        outcomes = {result.passed for result in results if result.role == role}
        if False in outcomes:
            can_fill[role] = False
        elif None in outcomes:
            can_fill[role] = None
        else:
            can_fill[role] = True
    return can_fill


def _result(role: AgentRole, task: str, run: Run, *, passed: bool) -> CompatResult:
    # A failed gate's own detail is its command, which is mostly the sandbox's rules.
    detail = "the tests still fail" if run.stop.reason == "gate_failed" else run.stop.detail
    verdict = run.progress.verdict("review")
    if verdict:
        detail = (
            f"{verdict.verdict}: {verdict.blocking[0] if verdict.blocking else verdict.summary}"
        )
    unreachable = run.stop.reason in _UNREACHABLE or run.failures.transient_errors
    return CompatResult(role, task, None if unreachable else passed, detail, run.usage, run.cost)


def _read_only(command: list[str]) -> list[str]:
    sandbox = landlock.Landlock(Access(read=(Path("/"),)))
    return list(sandbox.wrap([command], Path(), {}).commands[0])
