"""Guesses a project's gate and setup from its files."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

_NODE = (
    ("pnpm-lock.yaml", "pnpm", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn", "yarn install --frozen-lockfile"),
    ("bun.lock", "bun run", "bun install --frozen-lockfile"),
    ("package-lock.json", "npm", "npm ci"),
)
_PYTHON = (
    ("uv.lock", "uv run", "uv sync --frozen"),
    ("poetry.lock", "poetry run", "poetry install"),
)
_OTHERS = (
    ("Cargo.toml", "cargo test"),
    ("go.mod", "go test ./..."),
    ("gradlew", "./gradlew test"),
    ("pom.xml", "mvn -q test"),
    ("mix.exs", "mix test"),
)


@dataclass(frozen=True)
class Guess:
    gate: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)


def guess(repo: Path) -> Guess:
    found = _node(repo) or _other(repo) or _python(repo) or Guess()
    # A Makefile's test target is the project's own definition of its tests, so it wins.
    if re.search(r"^test\s*:(?!=)", _read_if_present(repo / "Makefile"), re.MULTILINE):
        found = Guess(["make test"], found.setup)
    if (repo / ".gitmodules").exists():
        found = Guess(found.gate, ["git submodule update --init --recursive", *found.setup])
    return found


def _node(repo: Path) -> Guess | None:
    try:
        package = json.loads(_read_if_present(repo / "package.json"))
        if "no test specified" in package["scripts"]["test"]:
            return None
    except (ValueError, KeyError, TypeError):
        return None
    for lock, tool, install in _NODE:
        if (repo / lock).exists():
            return Guess([f"{tool} test"], [install])
    dependencies = package.get("dependencies") or package.get("devDependencies")
    return Guess(["npm test"], ["npm install"] if dependencies else [])


def _python(repo: Path) -> Guess | None:
    patterns = (
        "test*/**/test_*.py",
        "test*/**/*_test.py",
        "test_*.py",
        "pytest.ini",
        "conftest.py",
    )
    has_tests = any(next(repo.glob(pattern), None) for pattern in patterns)
    if not has_tests and "[tool.pytest" not in _read_if_present(repo / "pyproject.toml"):
        return None
    for lock, tool, install in _PYTHON:
        if (repo / lock).exists():
            return Guess([f"{tool} pytest"], [install])
    return Guess([f"{'python' if shutil.which('python') else 'python3'} -m pytest"])


def _other(repo: Path) -> Guess | None:
    return next((Guess([gate]) for name, gate in _OTHERS if (repo / name).exists()), None)


def _read_if_present(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
