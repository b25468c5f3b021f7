"""Follows the gates' commands through make, just, package scripts and shell scripts."""

import fnmatch
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

from loopd.config.detect import files, node, recipes, shell
from loopd.config.detect.model import DeclaredTask
from loopd.config.detect.shell import ShellCall

_SHELLS = {"sh", "bash", "dash", "zsh", "source", "."}
_INTERPRETERS = {*"python node ruby perl php tsx ts-node pwsh lua Rscript".split()}
_SCRIPT_RUNNERS = {*node.MANAGERS, *"run-s run-p npm-run-all concurrently turbo lerna nx".split()}
_WRAPPERS = {"timeout", "nice", "xvfb-run", "dotenv", "nyc"}
_CONFIG_OPTIONS = "-c --config --config-file --rcfile --configuration --project --settings".split()
_FOLDER_OPTIONS = "-C --directory --prefix --dir --cwd -w --workspace".split()
# The usual ways in which a script names its own folder, and the top of the checkout.
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE\S*?)\}?"?\)|\$\{0%/\*\}""")
_LEADING_VARIABLE = re.compile(r"\$[({]?\w+[)}]?/")
# A file of tests is what the checks are about, and grows with most changes.
_TEST_CASES = re.compile(r"(^|/)test_[^/]*$|[_.](test|spec)\.\w+$|^(tests?/)?tests?\.\w+$")
_MOST_LINES = 5000


class GateCalls:
    """The project's files that some commands reach. `read` gives the text at a path, if any."""

    def __init__(self, read: Callable[[str], str]) -> None:
        self.scripts: set[str] = set()
        self.configs: set[str] = set()
        self.package_scripts: dict[str, set[str]] = defaultdict(set)
        """The names of the scripts, by the path of their package.json."""
        self._read = read
        self._seen: set[tuple[str, str]] = set()

    def follow(self, script: str, folder: str) -> None:
        """Follow a text of shell commands that starts in this folder."""
        pending = [(script, folder)]
        while pending and len(self._seen) < _MOST_LINES:
            script, folder = pending.pop()
            if (script, folder) in self._seen:
                continue
            self._seen.add((script, folder))
            for line in shell.lines(script):
                for call in shell.calls(line):
                    if call.program == "cd" and call.arguments:
                        folder = _path(folder, call.arguments[0]) or "."
                    else:
                        pending += self._run_by(call, folder)

    def _run_by(self, call: ShellCall, folder: str) -> list[tuple[str, str]]:
        """Note the files of one call, and return the commands that it runs, with their folders."""
        words = call.arguments
        if call.program in _SHELLS and words[1:] and re.fullmatch(r"-\w*c", words[0]):
            return [(words[1], folder)]
        if call.program in _WRAPPERS:
            inner = [word for word in words if not re.match(r"[-\d]", word)]
            return [(" ".join(inner), folder)]
        if call.program in ("make", "gmake", "just"):
            return self._recipes(call, _folder_of(call, folder))
        if call.program in _SCRIPT_RUNNERS:
            return self._package_scripts(call, _folder_of(call, folder))
        self.configs.update(_path(folder, value) for value in _values(words, _CONFIG_OPTIONS))
        if call.is_module:
            module = call.program.replace(".", "/")
            return self._script(_path(folder, f"{module}.py"), folder, is_shell=False)
        if call.program in _SHELLS or call.program in _INTERPRETERS:
            named = next((word for word in words if re.match(r"[^-].*[./]|\./", word)), None)
            named = named or next(iter(words), "")
            return self._script(_path(folder, named), folder, is_shell=call.program in _SHELLS)
        path = _path(folder, call.path) if "/" in call.path else ""
        is_shell = bool(path and shell.SHEBANG.match(self._read(path)))
        return self._script(path, folder, is_shell=is_shell)

    def _script(self, path: str, folder: str, *, is_shell: bool) -> list[tuple[str, str]]:
        if path and (is_shell or not _TEST_CASES.search(posixpath.relpath(path, folder))):
            self.scripts.add(path)
        if not (path and is_shell):
            return []
        own_folder = posixpath.relpath(posixpath.dirname(path) or ".", folder)
        return [(_OWN_FOLDER.sub(lambda _: own_folder, self._read(path)), folder)]

    def _recipes(self, call: ShellCall, folder: str) -> list[tuple[str, str]]:
        def read(name: str) -> str:
            path = _path(folder, name)
            self.configs.add(path)
            return self._read(path) if path else ""

        is_just = call.program == "just"
        names = _values(call.arguments, ("-f", "--file", "--justfile"))
        name = next(
            filter(read, names or (recipes.JUSTFILES if is_just else recipes.MAKEFILES)), ""
        )
        if not name:
            return []
        tasks = (
            recipes.just_recipes(name, read(name)) if is_just else recipes.make_targets(name, read)
        )
        return [(line, folder) for line in _lines_of(tasks, call.arguments)]

    def _package_scripts(self, call: ShellCall, folder: str) -> list[tuple[str, str]]:
        path = _path(folder, "package.json")
        try:
            scripts = files.table(json.loads(self._read(path)), "scripts")
        except (ValueError, RecursionError):
            scripts = {}
        words = [re.sub(r"^p?npm:", "", word) for word in call.arguments]
        named = {name for word in words for name in fnmatch.filter(scripts, word)}
        named |= {f"{hook}{name}" for name in named for hook in ("pre", "post")}
        self.package_scripts[path] |= named
        return [(str(scripts[name]), folder) for name in named if name in scripts]


def _lines_of(tasks: Sequence[DeclaredTask], arguments: Sequence[str]) -> list[str]:
    """Return the commands of the named tasks, or else of the first, and of all that they need."""
    by_name = {task.name: task for task in tasks if not task.name.startswith(".")}
    pending = [word for word in arguments if word in by_name] or list(by_name)[:1]
    lines = []
    while pending:
        task = by_name.pop(pending.pop(), None)
        if task:
            lines += task.lines
            pending += task.needs
    return lines


def _values(words: Sequence[str], options: Sequence[str]) -> list[str]:
    """Return what these options are set to."""
    split = [part for word in words for part in word.split("=", 1)]
    return [value for option, value in pairwise(split) if option in options]


def _folder_of(call: ShellCall, folder: str) -> str:
    named = _values(call.arguments, _FOLDER_OPTIONS)
    return (_path(folder, named[0]) if named else "") or folder


def _path(folder: str, word: str) -> str:
    """Return the path in the repository that a word names, or "" if it is outside."""
    path = posixpath.normpath(posixpath.join(folder, _LEADING_VARIABLE.sub("", word, count=1)))
    return "" if path.startswith(("/", "../")) or path == ".." else path
