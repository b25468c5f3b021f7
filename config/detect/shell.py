"""Splits shell text into simple commands, and finds the program that each one starts."""

import re
import shlex
from dataclasses import dataclass

SHEBANG = re.compile(r"#!.*\b(ba|z|da)?sh\b")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_LEADING_VARIABLE = re.compile(r"^\$\{\w+\}(?=\w)")  # as in ${PREFIX}ruff
_PYTHON = re.compile(r"python[\d.]*")
# Words that only precede the real command.
_PREFIXES = {"env", "cross-env", "exec", "time", "then", "do", "else", "if", "!", "{", "--"}
# Programs that start another one in an environment, and the name of that environment's owner.
_LAUNCHERS = {
    ("uv", "run"): "uv",
    ("uv", "tool", "run"): "isolated",
    ("uvx",): "isolated",
    ("pipx", "run"): "isolated",
    ("poetry", "run"): "poetry",
    ("pdm", "run"): "other",
    ("pipenv", "run"): "other",
    ("bundle", "exec"): "other",
    ("npx",): "node",
    ("bunx",): "node",
    ("npm", "exec"): "node",
    ("pnpm", "exec"): "node",
    ("yarn", "exec"): "node",
    ("c8",): "node",
}
_LAUNCHER_OPTIONS_WITH_VALUE = {
    *"--with --with-requirements --group --only-group --extra --python -p".split(),
    *"--from --package --spec".split(),
}


@dataclass(frozen=True)
class ShellCall:
    """A simple command, without the variables and launchers in front of it."""

    program: str
    arguments: list[str]
    launcher: str | None = None
    """Who provides the program, such as `uv`. None if it is looked up in PATH."""
    path: str = ""
    """The program as it was written."""
    is_module: bool = False
    """Whether it is run with `python -m`."""


def lines(script: str) -> list[str]:
    """Return a script's lines, with continued lines joined and without comment lines."""
    stripped = (line.strip() for line in re.sub(r"[ \t]*\\\n\s*", " ", script).splitlines())
    return [line for line in stripped if line and not line.startswith("#")]


def calls(line: str) -> list[ShellCall]:
    """Return the simple commands in a line."""
    commands: list[list[str]] = [[]]
    for word in _words(line):
        if word.startswith("#"):
            break
        if word and not word.strip("&|;()"):
            commands.append([])
        else:
            commands[-1].append(word)
    return [call for call in map(call_of, commands) if call]


def call_of(words: list[str], launcher: str | None = None) -> ShellCall | None:
    """Return the call that these words make, or None if they start no program."""
    while words and (words[0] in _PREFIXES or _ASSIGNMENT.match(words[0])):
        words = words[1:]
    if not words:
        return None
    for prefix, owner in _LAUNCHERS.items():
        if tuple(words[: len(prefix)]) == prefix:
            return call_of(_after_options(words[len(prefix) :]), owner)
    path, *arguments = words
    folder, _, program = path.rpartition("/")
    program = _LEADING_VARIABLE.sub("", program)
    if folder.endswith("bin") and not folder.startswith("/"):
        launcher = {".venv": "venv", "node_modules": "node"}.get(_parent_name(folder), "other")
    if _PYTHON.fullmatch(program):
        program = "python"
    is_module = False
    while "-m" in arguments[:-1] and _runs_modules(program, arguments):
        program, *arguments = arguments[arguments.index("-m") + 1 :]
        is_module = True
    return ShellCall(program, arguments, launcher, path, is_module)


def _runs_modules(program: str, arguments: list[str]) -> bool:
    runs_script = any(word.endswith(".py") for word in arguments[: arguments.index("-m")])
    return program in ("python", "coverage") and not runs_script


def _parent_name(folder: str) -> str:
    return folder.rpartition("/")[0].rpartition("/")[2]


def _after_options(words: list[str]) -> list[str]:
    while words and words[0].startswith("-"):
        words = words[2:] if words[0] in _LAUNCHER_OPTIONS_WITH_VALUE else words[1:]
    return words


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # an unclosed quote
        return line.split()
