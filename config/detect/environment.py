"""Finds the setup that the chosen checks need, and makes each of them run in what it sets up."""

import shlex
import shutil
from pathlib import Path

from loopd.config.detect import files, node, python, tools
from loopd.config.detect.analysis import Analyser
from loopd.config.detect.model import KINDS, Candidate, DeclaredTask, ProposedCommand
from loopd.config.detect.node import NodeProject
from loopd.config.detect.python import PythonProject
from loopd.config.detect.selection import Choice
from loopd.config.detect.shell import ShellCall

_SETUP_TASKS = ("setup", "bootstrap", "install", "deps", "init", "sync", "venv")


class Environment:
    def __init__(self, root: Path, node_project: NodeProject, analyser: Analyser) -> None:
        self.root = root
        self.node = node_project
        self.python = PythonProject(root)
        self.analyser = analyser

    def missing_program(self, choice: Choice) -> str | None:
        """Return a program of the check that is not installed, and that setup will not install."""
        for call in choice.analysis.calls:
            is_tool = tools.check_of(call) or call.program in tools.ISOLATING_RUNNERS
            if call.launcher or not is_tool or shutil.which(call.program):
                continue
            language = tools.language_of(call)
            if language == "python" and self._has_python(choice):
                is_provided = self.python.provides(call.program)
            else:
                is_provided = language == "node" and bool(self.node.package)
            if not is_provided:
                return call.program
        return None

    def proposals(self, chosen: list[Choice], earlier: list[Candidate]) -> list[ProposedCommand]:
        """Return the setup, and then the gate. `earlier` is what CI runs before these checks."""
        self.python.adapt_to(
            [call for choice in chosen for call in _python_calls(choice, None, "venv", "uv")]
        )
        gate = [
            ProposedCommand(choice.kind, self._gate_command(choice), choice.candidate.source)
            for choice in sorted(chosen, key=lambda choice: KINDS.index(choice.kind))
        ]
        return [*self._setup(chosen, earlier), *gate]

    def _gate_command(self, choice: Choice) -> str:
        """Return the command as it goes into the gate. `CI=true` keeps tools from watching."""
        variables = choice.candidate.variables | {"CI": "true"}
        words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        from_path = _python_calls(choice, None)
        if self._has_python(choice) and (from_path or self._is_opaque(choice)):
            words.append(self.python.prefix(from_path))
            # `uv run` would take a leading assignment for the program.
            if self.python.manager != "pip" and "=" in choice.candidate.command.split()[0]:
                words.append("env")
        words.append(choice.candidate.command)
        if self._has_python(choice):
            words += self.python.exclusions(choice.analysis.calls[0])
        return " ".join(words)

    def _setup(self, chosen: list[Choice], earlier: list[Candidate]) -> list[ProposedCommand]:
        proposals = []
        if files.first_of(self.root, ".gitmodules"):
            update = "git submodule update --init --recursive"
            proposals.append(ProposedCommand("setup", update, ".gitmodules"))
        if any(map(self._uses_node, chosen)):
            proposals += self._declared_setup("node", earlier) or self.node.setup()
        proposals += self._python_setup(chosen, earlier)
        return list({proposal.command: proposal for proposal in proposals}.values())

    def _python_setup(
        self, chosen: list[Choice], earlier: list[Candidate]
    ) -> list[ProposedCommand]:
        users = [choice for choice in chosen if self._has_python(choice)]
        calls = [
            call
            for choice in users
            for call in _python_calls(choice, None, "venv", self.python.manager)
        ]
        if not calls and not any(map(self._is_opaque, users)):
            return []
        # CI's pip installs into the runner's own Python, so only a task can replace ours.
        from_ci = [] if self.python.manager == "pip" else earlier
        return self._declared_setup("python", from_ci) or self.python.setup(calls, earlier)

    def _declared_setup(self, language: str, earlier: list[Candidate]) -> list[ProposedCommand]:
        """Return the project's own command that does nothing but install its dependencies."""
        tasks = (
            self.analyser.tasks.get((runner, name))
            for name in _SETUP_TASKS
            for runner in ("just", "make")
        )
        for candidate in [*map(_as_candidate, filter(None, tasks)), *earlier]:
            analysis = self.analyser.of_line(candidate.command)
            languages = {tools.installs_for(call) for call in analysis.unknown}
            is_plain = not analysis.hazards and not analysis.checks and None not in languages
            if is_plain and language in languages and not _is_default_install(analysis.calls):
                return [ProposedCommand("setup", candidate.command, candidate.source)]
        return []

    def _has_python(self, choice: Choice) -> bool:
        """Return whether setup can, and should, make a Python environment for the check."""
        if any(call.program in ("venv", "virtualenv") for call in choice.analysis.calls):
            return False  # the task makes its own, and would take ours for a finished one
        installs = any(map(python.pip_arguments, choice.candidate.earlier))
        return self.python.declares_dependencies() or installs

    def _is_opaque(self, choice: Choice) -> bool:
        """Return whether the check runs unknown tools, and nothing says in what language."""
        calls = choice.analysis.calls
        has_language = any(call.program in node.MANAGERS or call.launcher for call in calls)
        return not has_language and any(check.tool is None for check in choice.analysis.checks)

    def _uses_node(self, choice: Choice) -> bool:
        return self._is_opaque(choice) or any(
            call.program in node.MANAGERS or tools.language_of(call) == "node"
            for call in choice.analysis.calls
        )


def _python_calls(choice: Choice, *launchers: str | None) -> list[ShellCall]:
    return [
        call
        for call in choice.analysis.calls
        if call.launcher in launchers and tools.language_of(call) == "python"
    ]


def _as_candidate(task: DeclaredTask) -> Candidate:
    return Candidate(task.command, task.source)


def _is_default_install(calls: list[ShellCall]) -> bool:
    """Return whether this is an installer with no options, which the lock file says better."""
    return len(calls) == 1 and len(calls[0].arguments) == 1
