"""Follows a command through the project's tasks and scripts, to learn what it really runs."""

import fnmatch
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopd.config.detect import files, node, shell, tools
from loopd.config.detect.model import CheckKind, DeclaredTask, Kind
from loopd.config.detect.sessions import TOX_DEFAULT
from loopd.config.detect.shell import ShellCall

# The usual names of tasks, the most usual first. `:` and `_` in a name count as `-`.
NAMES: dict[Kind, list[str]] = {
    "test": "test tests test-ci test-run test-unit unit unittest pytest".split(),
    "lint": "lint lint-check check-lint lint-ci test-lint style clippy vet flake8 ruff".split(),
    "format": "format-check fmt-check check-format check-fmt prettier-check test-format".split(),
    "types": "typecheck type-check check-types types type typing test-types type-tests "
    "mypy pyright".split(),
}
_SELECTING_FLAGS = {"tox": ("-e",), "nox": ("-s", "-e", "--session", "--sessions")}
_WORKSPACE_FLAGS = {"-r", "--recursive", "--filter", "-F", "--workspaces", "-ws", "workspaces"}
_MAX_DEPTH = 20


@dataclass
class Analysis:
    checks: set[CheckKind] = field(default_factory=set)
    calls: list[ShellCall] = field(default_factory=list)
    """The programs that it starts in the end, and the runners on the way to them."""
    hazards: list[str] = field(default_factory=list)
    unknown: list[ShellCall] = field(default_factory=list)
    """The calls that are neither a task nor a well-known check."""

    def add(self, other: "Analysis") -> None:
        self.checks |= other.checks
        self.calls += [call for call in other.calls if call not in self.calls]
        self.hazards += [hazard for hazard in other.hazards if hazard not in self.hazards]
        self.unknown += [call for call in other.unknown if call not in self.unknown]


def plain_name(name: str) -> str:
    return re.sub("[:_]", "-", name.lower())


def kind_of(name: str) -> Kind | None:
    """Return what a task of this name usually checks."""
    return next((kind for kind, names in NAMES.items() if plain_name(name) in names), None)


class Analyser:
    def __init__(self, root: Path, tasks: list[DeclaredTask]) -> None:
        self.root = root
        self.tasks = {(task.runner, task.name): task for task in tasks}
        self.ruff_fixes = _ruff_fixes(root)
        self._analysed: dict[tuple[str, str], Analysis] = {}
        self._depth = 0

    def of_line(self, line: str, launcher: str | None = None) -> Analysis:
        """Analyse a line of shell. `launcher` provides the programs that name no other."""
        analysis = Analysis(hazards=[tools.NEEDS_SECRET] if tools.needs_secret(line) else [])
        for call in filter(tools.does_work, shell.calls(line)):
            analysis.add(self._of_call(replace(call, launcher=call.launcher or launcher)))
        return analysis

    def of_task(self, task: DeclaredTask) -> Analysis:
        key = (task.runner, task.name)
        if key not in self._analysed and self._depth < _MAX_DEPTH:
            self._analysed[key] = Analysis()  # ends a cycle
            self._depth += 1
            self._analysed[key] = self._read_task(task)
            self._depth -= 1
        return self._analysed.get(key, Analysis())

    def _read_task(self, task: DeclaredTask) -> Analysis:
        analysis = Analysis()
        for name in task.needs:
            needed = self.tasks.get((task.runner, name))
            analysis.add(
                self.of_task(needed) if needed else Analysis(unknown=[ShellCall(name, [])])
            )
        launcher = "isolated" if task.runner in tools.ISOLATING_RUNNERS else None
        for line in task.lines:
            analysis.add(self.of_line(line, launcher))
        kind = _kind_of_task(task, analysis)
        if kind and all(check.kind != kind for check in analysis.checks):
            analysis.checks.add(CheckKind(kind))
        return analysis

    def _of_call(self, call: ShellCall) -> Analysis:
        if {"--version", "--help"} & {*call.arguments}:
            return Analysis()
        hazard = tools.hazard_of(call, ruff_fixes=self.ruff_fixes)
        analysis = Analysis(calls=[call], hazards=[hazard] if hazard else [])
        check = tools.check_of(call)
        if check:
            analysis.checks.add(check)
            return analysis
        tasks = self._tasks_run_by(call)
        for task in tasks:
            inner = self.of_task(task)
            calls = [replace(each, launcher=each.launcher or call.launcher) for each in inner.calls]
            analysis.add(replace(inner, calls=calls))
        if call.program in ("pre-commit", "prek") and not any(map(self._is_hook, call.arguments)):
            analysis.hazards.append("its hooks may rewrite files")
        program = None if tasks else _program_run_by_node(call)
        if program:
            analysis.add(self._of_call(program))
        elif not tasks:
            analysis.unknown.append(call)
        return analysis

    def _is_hook(self, name: str) -> bool:
        return ("pre-commit", name) in self.tasks

    def _tasks_run_by(self, call: ShellCall) -> list[DeclaredTask]:
        runner, names = call.program, call.arguments
        if runner in node.MANAGERS or runner in ("turbo", "lerna", "nx"):
            in_workspaces = runner not in node.MANAGERS or _WORKSPACE_FLAGS & {
                word.partition("=")[0] for word in names
            }
            runner = "workspaces" if in_workspaces else "script"
            names = names if in_workspaces else self._scripts_named_by(call)
        elif runner in ("run-s", "run-p", "npm-run-all", "concurrently"):
            scripts = [name for owner, name in self.tasks if owner == "script"]
            patterns = [word.removeprefix("npm:").removeprefix("pnpm:") for word in names]
            names = [name for pattern in patterns for name in fnmatch.filter(scripts, pattern)]
            runner = "script"
        elif runner in _SELECTING_FLAGS:
            flags = [index for index, word in enumerate(names) if word in _SELECTING_FLAGS[runner]]
            names = ",".join(names[flags[0] + 1 :]).split(",") if flags else []
        elif runner in ("make", "just", "pre-commit"):
            names = [] if {"-C", "-f"} & {*names} else names
        else:
            return self._shell_script(call)
        return [self.tasks[runner, name] for name in names if (runner, name) in self.tasks]

    def _scripts_named_by(self, call: ShellCall) -> list[str]:
        """Return the script that the call names. pnpm also takes a /regular expression/."""
        names = _script_and_arguments(call)[:1]
        if not names or not re.fullmatch("/.+/", names[0]):
            return names
        scripts = [name for runner, name in self.tasks if runner == "script"]
        try:
            return [name for name in scripts if re.search(names[0][1:-1], name)]
        except re.error:
            return []

    def _shell_script(self, call: ShellCall) -> list[DeclaredTask]:
        """Return the project's shell script that the call runs, as a task."""
        by_shell = call.program in ("sh", "bash") and call.arguments
        path = call.arguments[0] if by_shell else call.path
        if not (by_shell or "/" in path) or path.startswith("/") or ".." in path:
            return []
        text = files.text(self.root / path)
        if not text or not (by_shell or shell.SHEBANG.match(text)):
            return []
        return [DeclaredTask("shell", path, "", path, shell.lines(text))]


def _kind_of_task(task: DeclaredTask, analysis: Analysis) -> Kind | None:
    """Return what the task's name says it checks, if its commands leave room for that."""
    name = Path(task.name).stem if task.runner == "shell" else task.name
    if name == "test" and analysis.checks:
        return "test"
    if not analysis.unknown or task.runner == "pre-commit":
        return None
    if (task.runner, name) in (("tox", TOX_DEFAULT), ("make", "check")) and not analysis.checks:
        return "test"
    return kind_of(name.removeprefix("run-").removeprefix("run_"))


def _script_and_arguments(call: ShellCall) -> list[str]:
    words = call.arguments
    while words and (words[0].startswith("-") or words[0] in ("run", "run-script")):
        words = words[1:]
    return words


def _program_run_by_node(call: ShellCall) -> ShellCall | None:
    """Return the call of vitest in `pnpm vitest run`, where no script has that name."""
    if call.program not in ("pnpm", "yarn", "bun"):
        return None
    program = shell.call_of(_script_and_arguments(call), "node")
    return program if program and tools.check_of(program) else None


def _ruff_fixes(root: Path) -> bool:
    own_file = files.first_of(root, ".ruff.toml", "ruff.toml")
    if own_file:
        return files.toml_table(root / own_file).get("fix") is True
    return files.table(files.toml_table(root / "pyproject.toml"), "tool", "ruff").get("fix") is True
