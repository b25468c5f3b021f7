"""Reads a Python project: how to give it an environment of its own, and how to run its tests."""

import re
import shlex
import shutil
from pathlib import Path

from loopd.config.detect import files, shell, tools
from loopd.config.detect.model import Candidate, ProposedCommand
from loopd.config.detect.shell import ShellCall

# The extras and dependency groups that usually hold what the checks need.
_CHECK_GROUPS = "dev test tests testing lint linting typing types mypy".split()
_REQUIREMENTS = (
    "requirements.txt requirements-dev.txt requirements_dev.txt dev-requirements.txt "
    "requirements-test.txt requirements_test.txt test-requirements.txt requirements/dev.txt "
    "requirements/test.txt requirements/tests.txt requirements/testing.txt "
    "requirements/development.txt tests/requirements.txt"
).split()
_TEST_FILES = ("test*/**/test_*.py", "test*/**/*_test.py", "test_*.py", "src/**/test_*.py")
_PYTEST_STYLE = re.compile(r"^(async def test|def test|import pytest|from pytest)", re.MULTILINE)
_REQUIREMENT = re.compile(r"[A-Za-z][\w.-]*(\[[\w,-]+\])?([<>=~!][\w<>=~!,.*]+)?")
# Programs that are part of Python or of every environment, or that manage environments.
_NOT_PACKAGES = {"python", "unittest", "pip", "pip3", "venv", "uv", "poetry"}
_FLAKE8_FILES = (".flake8", "setup.cfg", "tox.ini")


class PythonProject:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.pyproject = files.toml_table(root / "pyproject.toml")
        self.requirements = [name for name in _REQUIREMENTS if files.first_of(root, name)]
        self.manifest = files.first_of(root, "setup.py")
        is_poetry = "poetry" in files.table(self.pyproject, "tool")
        if is_poetry or self.pyproject.keys() & {"project", "build-system"}:
            self.manifest = "pyproject.toml"
        self.lock = files.first_of(root, "uv.lock", "poetry.lock")
        self.manager = "poetry" if is_poetry else "pip"
        if self.lock:
            self.manager = self.lock.removesuffix(".lock")
        self.venv = ".venv"

    def adapt_to(self, calls: list[ShellCall]) -> None:
        """Choose the manager and the environment's folder that suit the gate's Python calls."""
        through_uv = any(call.launcher == "uv" for call in calls)
        if through_uv and self.manager == "pip" and self.manifest == "pyproject.toml":
            self.manager = "uv"
        programs = {call.program for call in calls}
        if programs in ({"tox"}, {"nox"}) and not any(call.launcher for call in calls):
            # The project's linters already pass over this folder, but maybe not over `.venv`.
            self.venv = f".{programs.pop()}/.runner"

    def exclusions(self, call: ShellCall) -> list[str]:
        """Return the arguments that keep flake8 out of `.venv`. Other linters skip it unasked."""
        if call.program != "flake8" or "exclude" in " ".join(call.arguments):
            return []
        config = "".join(files.text(self.root / name) for name in _FLAKE8_FILES)
        # The flag would replace the project's own `extend-exclude`.
        is_settled = ".venv" in config or re.search("extend.exclude", config)
        return [] if is_settled else ["--extend-exclude=.venv"]

    def declares_dependencies(self) -> bool:
        return bool(self.lock or self.manifest or self.requirements)

    def tests(self) -> list[Candidate]:
        """Return the command that runs the tests, for a project that names none."""
        paths = sorted({path for pattern in _TEST_FILES for path in self.root.glob(pattern)})
        config = files.first_of(self.root, "pytest.ini", "conftest.py", "tests/conftest.py")
        if "pytest" in files.table(self.pyproject, "tool"):
            config = "pyproject.toml"
        if not paths and not config:
            return []
        source = config or str(paths[0].relative_to(self.root))
        is_installed = self.manifest or self.lock
        variables = {"PYTHONPATH": "src"} if self._has_src_layout() and not is_installed else {}
        # Without an environment of the project's own, there may be only a `python3`.
        python = "python" if self.declares_dependencies() or shutil.which("python") else "python3"
        start = None if config or self._mentions("pytest") else self._unittest_start(paths)
        if start:
            option = "" if start == "." else f" discover -s {shlex.quote(start)}"
            return [Candidate(f"{python} -m unittest{option}", source, variables)]
        command = f"{python} -m pytest" if self.manager == "pip" else "pytest"
        return [Candidate(command, source, variables)]

    def prefix(self, calls: list[ShellCall]) -> str:
        """Return what goes before a command, so that these calls use the project's environment."""
        if self.manager == "pip":
            return f"PATH=$PWD/{self.venv}/bin:$PATH"
        if self.manager == "poetry":
            return "poetry run"
        missing = [name for name in packages(calls) if not self._mentions(name)]
        return " ".join(["uv run", *(f"--with {name}" for name in missing)])

    def provides(self, package: str) -> bool:
        """Return whether the environment has the package, or can be given it."""
        return self.manager != "poetry" or self._mentions(package)

    def setup(self, calls: list[ShellCall], earlier: list[Candidate]) -> list[ProposedCommand]:
        """Return the commands that make the environment. `earlier` is what CI runs first."""
        if self.manager == "pip":
            return self._pip_setup(calls, earlier)
        has_lock = self.lock and not files.is_ignored(self.root, self.lock)
        source = self.lock if self.lock and has_lock else "pyproject.toml"
        words = [f"--extra {name}" for name in self._groups("project", "optional-dependencies")]
        if self.manager == "poetry":
            # Otherwise Poetry would leave an environment in its cache for every run.
            install = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
            words = [word.replace("--extra", "--extras") for word in words]
            groups = files.table(self.pyproject, "tool", "poetry", "group")
            optional = [name for name in _CHECK_GROUPS if files.table(groups, name).get("optional")]
            words += [f"--with {name}" for name in optional]
        else:
            install = "uv sync --frozen" if has_lock else "uv sync"
            uv = files.table(self.pyproject, "tool", "uv")
            defaults = files.strings(uv.get("default-groups", "dev"))
            groups_to_add = [n for n in self._groups("dependency-groups") if n not in defaults]
            words += [f"--group {name}" for name in groups_to_add]
            words += ["--all-packages"] if "workspace" in uv else []
        return [ProposedCommand("setup", " ".join([install, *words]), source)]

    def _pip_setup(self, calls: list[ShellCall], earlier: list[Candidate]) -> list[ProposedCommand]:
        # tox, nox and pre-commit install the project and its tools themselves.
        only_runners = all(call.program in tools.ISOLATING_RUNNERS for call in calls) and bool(
            calls
        )
        sources: list[str] = []
        words: list[str] = []
        if not only_runners:
            sources, words = self._pip_arguments(earlier)
        named = " ".join(words)
        declared = named + self._installed_text(words)
        words += [name for name in packages(calls) if not _has_word(declared, name)]
        # Only a recent pip knows dependency groups.
        venv = f"python3 -m venv {'--upgrade-deps ' if '--group' in words else ''}{self.venv}"
        source = ", ".join(dict.fromkeys(sources)) or "the tools of the gate"
        commands = [venv, f"{self.venv}/bin/pip install {shlex.join(words)}"] if words else [venv]
        return [ProposedCommand("setup", command, source) for command in commands]

    def _pip_arguments(self, earlier: list[Candidate]) -> tuple[list[str], list[str]]:
        """Return the files that declare what to install, and the arguments for pip."""
        sources, words = [], []
        requirements: list[str] = []
        named: list[str] = []
        extras = self._groups("project", "optional-dependencies")
        groups = self._groups("dependency-groups")
        for candidate in earlier:
            arguments = pip_arguments(candidate.command)
            for before, word in zip(["", *arguments], arguments, strict=False):
                if before in ("-r", "--requirement") and files.first_of(self.root, word):
                    requirements.append(word)
                elif before == "--group":
                    groups.append(word)
                elif word.startswith(".["):
                    extras += word[2:].rstrip("]").split(",")
                elif _is_package(before, word):
                    named.append(word)
                else:
                    continue
                sources.append(candidate.source.partition(",")[0])
        if self.manifest:
            # Editable, so that the gate tests the coder's changes and not a copy of the base.
            words += ["-e", f".[{','.join(dict.fromkeys(extras))}]" if extras else "."]
            sources.insert(0, self.manifest)
        for name in dict.fromkeys(groups):
            words += ["--group", name]
        for name in dict.fromkeys(requirements or self.requirements):
            words += ["-r", name]
            sources.append(name)
        return sources, [*words, *dict.fromkeys(named)]

    def _installed_text(self, words: list[str]) -> str:
        """Return the declarations of what these arguments of pip install."""
        names = {part for word in words for part in re.split(r"[\[\],]", word)}
        extras = files.table(self.pyproject, "project", "optional-dependencies")
        groups = [*extras.items(), *files.table(self.pyproject, "dependency-groups").items()]
        texts = [str(members) for name, members in groups if name in names]
        texts += [files.text(self.root / word) for word in words if word.endswith(".txt")]
        return " ".join(["", *texts])

    def _groups(self, *keys: str) -> list[str]:
        return [name for name in _CHECK_GROUPS if name in files.table(self.pyproject, *keys)]

    def _mentions(self, package: str) -> bool:
        """Return whether the package is among the project's dependencies."""
        tool = files.table(self.pyproject, "tool")
        tables = [self.pyproject.get("project"), self.pyproject.get("dependency-groups")]
        texts = [str([*tables, tool.get("poetry"), tool.get("uv")])]
        texts += [files.text(self.root / name) for name in ("setup.py", *self.requirements)]
        is_locked = self.lock and f'name = "{package}"' in files.text(self.root / self.lock)
        return bool(is_locked) or _has_word(" ".join(texts), package)

    def _has_src_layout(self) -> bool:
        return any(any(self.root.glob(pattern)) for pattern in ("src/*.py", "src/*/*.py"))

    def _unittest_start(self, paths: list[Path]) -> str | None:
        """Return the folder from which unittest finds all these tests, if there is one."""
        texts = [files.text(path) for path in paths]
        if any(map(_PYTEST_STYLE.search, texts)) or not all("unittest" in text for text in texts):
            return None
        if not all(path.name.startswith("test") for path in paths):
            return None
        # unittest descends only into packages.
        starts = set()
        for path in paths:
            folder = path.parent
            while folder != self.root and (folder / "__init__.py").exists():
                folder = folder.parent
            starts.add(str(folder.relative_to(self.root)))
        return starts.pop() if len(starts) == 1 else None


def packages(calls: list[ShellCall]) -> list[str]:
    """Return the well-known packages that provide these calls' programs."""
    names = []
    for call in calls:
        if call.path.rpartition("/")[2] == "coverage" or call.program == "coverage":
            names.append("coverage")
        if tools.check_of(call) or call.program in tools.ISOLATING_RUNNERS:
            names.append(call.program.replace("py.test", "pytest"))
        if call.program == "pytest" and any(word.startswith("--cov") for word in call.arguments):
            names.append("pytest-cov")
    return [name for name in dict.fromkeys(names) if name not in _NOT_PACKAGES]


def pip_arguments(command: str) -> list[str]:
    """Return the arguments of a `pip install`, or none for another command."""
    for call in shell.calls(command):
        words = [call.program, *call.arguments]
        words = words[1:] if call.program == "uv" else words
        if words[:2] in (["pip", "install"], ["pip3", "install"]):
            return words[2:]
    return []


def _is_package(before: str, word: str) -> bool:
    flags = ("-U", "--upgrade", "-q", "--quiet", "--system", "--user", "--no-cache-dir")
    is_value = before.startswith("-") and before not in flags
    is_file = word.endswith((".whl", ".txt", ".gz"))
    is_base = re.split("[<>=~!]", word)[0] in {*_NOT_PACKAGES, "setuptools", "wheel"}
    return bool(_REQUIREMENT.fullmatch(word)) and not (is_value or is_file or is_base)


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text, re.IGNORECASE))
