"""Reads tox's environments, nox's sessions and pre-commit's hooks, without running them."""

import ast
import configparser
import re
import shlex
import warnings
from pathlib import Path

from loopd.config.detect import files, shell
from loopd.config.detect.model import DeclaredTask

# tox's name for the plain test environment on the current interpreter.
TOX_DEFAULT = "py"
_TOX_FACTORS = re.compile(r"([\w!,{}.-]+):\s+(.*)")
_HOOKS_FILE = ".pre-commit-config.yaml"
# The commands behind well-known hooks. Any other remote hook is taken to be named for its tool.
_HOOK_ENTRIES = {
    "ruff": "ruff check",
    "ruff-check": "ruff check",
    "ruff-format": "ruff format",
    "prettier": "prettier --write",
    "clang-format": "clang-format -i",
    "golangci-lint": "golangci-lint run --fix",
    "clippy": "cargo clippy",
}


def of_tox(root: Path) -> list[DeclaredTask]:
    in_pyproject = files.table(files.toml_table(root / "pyproject.toml"), "tool", "tox")
    by_file = {
        "tox.ini": _tox_ini(files.text(root / "tox.ini")),
        "setup.cfg": _tox_ini(files.text(root / "setup.cfg")),
        "pyproject.toml": _tox_ini(str(in_pyproject.get("legacy_tox_ini", "")))
        or _tox_toml(in_pyproject),
        "tox.toml": _tox_toml(files.toml_table(root / "tox.toml")),
    }
    source = next((name for name, environments in by_file.items() if environments), "tox.ini")
    return [
        DeclaredTask(
            "tox", name, f"tox -e {shlex.quote(name)}", source, list(map(_tox_line, lines))
        )
        for name, lines in by_file[source].items()
    ]


def of_nox(root: Path) -> list[DeclaredTask]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(files.text(root / "noxfile.py"))
    except (SyntaxError, ValueError, RecursionError):
        return []
    tasks = []
    for function in module.body:
        if isinstance(function, ast.FunctionDef):
            decorators = [each for each in function.decorator_list if _is_session(each)]
            tasks += [_nox_task(function, decorator) for decorator in decorators]
    return tasks


def of_pre_commit(root: Path) -> list[DeclaredTask]:
    tasks: dict[str, DeclaredTask] = {}
    for repository in files.tables(files.yaml_table(root / _HOOKS_FILE).get("repos")):
        for hook in files.tables(repository.get("hooks")):
            name = str(hook.get("id", ""))
            stages = {*files.strings(hook.get("stages", "commit"))}
            if not name or not stages & {"commit", "pre-commit"}:
                continue
            entry = str(hook.get("entry", _HOOK_ENTRIES.get(name, name)))
            command = f"pre-commit run {shlex.quote(name)} --all-files"
            # pre-commit runs all the hooks that have this id.
            task = tasks.setdefault(
                name, DeclaredTask("pre-commit", name, command, _HOOKS_FILE, [])
            )
            task.lines.append(f"{entry} {shlex.join(files.strings(hook.get('args')))}")
    return list(tasks.values())


def _tox_ini(text: str) -> dict[str, list[str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    environments: dict[str, list[str]] = {}
    for section in parser.sections():
        prefix, _, name = section.partition(":")
        if prefix != "testenv":
            continue
        for line in shell.lines(parser[section].get("commands", "")):
            conditional = _TOX_FACTORS.fullmatch(line)
            factors, command = conditional.groups() if conditional else ("", line)
            # In the base section, `lint: flake8` is a command of the environment `lint` alone.
            own = factors if factors.isalpha() and not factors.startswith("py") else TOX_DEFAULT
            environments.setdefault(name or own, []).append(command)
    return environments


def _tox_toml(config: files.Table) -> dict[str, list[str]]:
    environments = {}
    for name, settings in {
        TOX_DEFAULT: config.get("env_run_base"),
        **files.table(config, "env"),
    }.items():
        commands = files.table(settings).get("commands")
        if isinstance(commands, list):
            environments[name] = [shlex.join(files.strings(words)) for words in commands]
    return environments


def _tox_line(line: str) -> str:
    line = re.sub(r"\{env_?python\}", "python", line.removeprefix("- "))
    return re.sub(r"\{posargs:?([^{}]*)\}", r"\1", line)


def _is_session(decorator: ast.expr) -> bool:
    name = decorator.func if isinstance(decorator, ast.Call) else decorator
    return ast.unparse(name).rpartition(".")[2] == "session"


def _nox_task(function: ast.FunctionDef, decorator: ast.expr) -> DeclaredTask:
    keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
    options = {keyword.arg: keyword.value for keyword in keywords}
    name = _literal(options.get("name")) or function.name
    command = f"nox -s {shlex.quote(name)}"
    if "python" in options and ast.unparse(options["python"]) != "False":
        # With CI=true, nox fails for each listed interpreter that is not installed.
        command += " --force-python python3"
    runs = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".run")
    ]
    lines = [shlex.join(filter(None, map(_literal, run.args))) or "unknown" for run in runs]
    return DeclaredTask("nox", name, command, "noxfile.py", lines or ["unknown"])


def _literal(node: ast.expr | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
