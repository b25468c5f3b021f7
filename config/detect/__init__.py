"""Proposes a project's setup and gate from what its files declare. It runs none of them."""

from collections.abc import Iterator
from pathlib import Path

from loopd.config.detect import ci, files, recipes, sessions
from loopd.config.detect.analysis import NAMES, Analyser, Analysis, plain_name
from loopd.config.detect.environment import Environment
from loopd.config.detect.model import Candidate, CheckKind, DeclaredTask, Guess
from loopd.config.detect.node import NodeProject
from loopd.config.detect.selection import Choice, Selection

__all__ = ["Guess", "guess"]

# The usual test command for each manifest.
_MANIFESTS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "pom.xml": "mvn -q test",
    "mix.exs": "mix test",
}
_TASK_NAMES = [sessions.TOX_DEFAULT, *(name for names in NAMES.values() for name in names), "check"]


def guess(repo: Path) -> Guess:
    """Return the setup and the checks for a project, each with the file that it came from."""
    node = NodeProject(repo)
    just, make, scripts = recipes.of_just(repo), recipes.of_make(repo), node.tasks()
    tox, nox, hooks = sessions.of_tox(repo), sessions.of_nox(repo), sessions.of_pre_commit(repo)
    analyser = Analyser(repo, [*just, *make, *scripts, *tox, *nox, *hooks])
    environment = Environment(repo, node, analyser)

    selection = Selection(environment.missing_program)
    # What a developer types comes first, then what CI runs, then the slower isolated runners.
    for candidate in [
        *_named_checks(just, make, scripts),
        *ci.candidates(repo),
        *_named_checks(tox, nox),
        *(Candidate(hook.command, hook.source) for hook in hooks),
    ]:
        selection.offer(Choice(candidate, analyser.of_line(candidate.command)))
    if not selection.has("test"):
        for candidate in [*_usual_tests(repo), *environment.python.tests()][:1]:
            analysis = analyser.of_line(candidate.command)
            calls = analysis.calls[:1]  # a wrapper such as gradlew is not the project's own script
            selection.offer(Choice(candidate, Analysis({CheckKind("test", "usual")}, calls)))

    chosen = selection.chosen
    if chosen and node.needs_build():
        chosen = [*_build(scripts, analyser), *chosen]
    return Guess(environment.proposals(chosen, selection.run_earlier_in_ci()), selection.skipped())


def _named_checks(*task_lists: list[DeclaredTask]) -> Iterator[Candidate]:
    """Yield the tasks that are named like checks."""
    for tasks in task_lists:
        for name in _TASK_NAMES:
            for task in tasks:
                if task.command and plain_name(task.name) == name:
                    yield Candidate(task.command, task.source)


def _usual_tests(repo: Path) -> list[Candidate]:
    manifest = files.first_of(repo, *_MANIFESTS)
    if not manifest:
        return []
    is_workspace = manifest == "Cargo.toml" and "workspace" in files.toml_table(repo / manifest)
    return [Candidate(_MANIFESTS[manifest] + (" --workspace" if is_workspace else ""), manifest)]


def _build(scripts: list[DeclaredTask], analyser: Analyser) -> Iterator[Choice]:
    """Yield the script that builds the workspaces. It is part of the gate, to see each change."""
    for task in scripts:
        if task.name == "build" and task.command:
            analysis = analyser.of_line(task.command)
            if not analysis.hazards:
                built = Analysis({CheckKind("build", "build")}, analysis.calls)
                yield Choice(Candidate(task.command, task.source), built)
