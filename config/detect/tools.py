"""Says what a call of a well-known tool checks, and whether it is safe in a gate."""

import re

from loopd.config.detect.model import CheckKind, Kind
from loopd.config.detect.shell import ShellCall

REWRITES = "it rewrites files"
WATCHES = "it watches for changes"
PUBLISHES = "it publishes or deploys"
NEEDS_SECRET = "it needs a secret"

# A name is a program, or a program and its subcommand.
_PYTHON: dict[Kind, str] = {
    "test": "pytest, py.test, unittest, nose2",
    "lint": "ruff, flake8, pylint, pycodestyle, pydocstyle, bandit, codespell, yamllint",
    "format": "ruff format, black, isort",
    "types": "mypy, pyright, basedpyright, ty check, pyrefly check",
}
_NODE: dict[Kind, str] = {
    "test": "jest, vitest, mocha, ava, tap, uvu, jasmine, node --test, bun test",
    "lint": "eslint, oxlint, biome lint, biome check, biome ci, stylelint, xo, standard",
    "format": "prettier, oxfmt, biome format",
    "types": "tsc, tsgo, vue-tsc, svelte-check",
}
_OTHERS: dict[Kind, str] = {
    "test": "cargo test, cargo nextest, go test, gotestsum, mix test, rspec",
    "lint": "cargo clippy, go vet, golangci-lint run, staticcheck, shellcheck, clang-tidy, "
    "rubocop, mix credo",
    "format": "cargo fmt, go fmt, gofmt, gofumpt, goimports, clang-format, mix format",
}
_TOOLS: dict[str, tuple[Kind, str]] = {
    name: (kind, language)
    for language, kinds in (("python", _PYTHON), ("node", _NODE), ("other", _OTHERS))
    for kind, names in kinds.items()
    for name in names.split(", ")
}
# These make an environment of their own for the commands that they run.
ISOLATING_RUNNERS = {"tox", "nox", "pre-commit"}
_PYTHON_PROGRAMS = {"python", "pip", "pip3", "coverage", *ISOLATING_RUNNERS}
_REWRITE_UNLESS_CHECKING = {"ruff format", "black", "isort", "oxfmt", "cargo fmt", "mix format"}
_CHECKING_FLAGS = {"--check", "--check-only", "--diff", "--check-formatted", "-c"}
_WRITING_FLAGS = {"--fix", "--fix-only", "--write", "--apply", "--apply-unsafe", "--in-place"}
_WRITING_FLAGS |= {"--autocorrect", "--write-changes", "--updateSnapshot", "--snapshot-update"}
_SHORT_WRITING_FLAGS = {
    **dict.fromkeys(("prettier", "gofmt", "gofumpt", "goimports", "codespell", "shfmt"), "-w"),
    **dict.fromkeys(("clang-format", "sed", "autopep8", "yapf"), "-i"),
    **dict.fromkeys(("jest", "vitest"), "-u"),
    "rubocop": "-a",
}
_REWRITERS = {"go fmt", "go mod tidy", "cargo fix", "pyupgrade", "dprint fmt"}
_WATCHERS = {"nodemon", "ptw", "pytest-watch", "watchexec", "entr", "cargo watch", "cypress open"}
_WATCHERS |= {"vitest watch", "vitest dev"}
_PUBLISHERS = {"codecov", "coveralls", "semantic-release", "goreleaser", "scp", "ssh"}
_PUBLISHERS |= {"git commit", "terraform apply", "kubectl apply"}
_PUBLISHING_WORDS = {"publish", "deploy", "release", "upload", "push"}
_SECRET = re.compile(r"\$[({]?\w*(TOKEN|SECRET|PASSWORD|API_KEY)|\bsecrets\.")
_NO_WORK = {*"echo printf exit true false : cd set export test [ [[ fi done esac }".split()}
_INSTALLERS = {
    **dict.fromkeys(("uv sync", "poetry install"), "python"),
    **dict.fromkeys(("npm ci", "npm install", "pnpm install", "pnpm i"), "node"),
    **dict.fromkeys(("yarn install", "bun install"), "node"),
    **dict.fromkeys(("go mod download", "cargo fetch", "mix deps.get"), "other"),
}
# With these, an installer writes outside the project, or changes its lock file.
_UNSAFE_INSTALL_FLAGS = {"-g", "--global", "--system", "-U", "--upgrade", "--resolution"}
_UNSAFE_INSTALL_FLAGS |= {"--no-frozen-lockfile", "--no-immutable"}


def check_of(call: ShellCall) -> CheckKind | None:
    """Return what the call checks, if it is of a well-known tool."""
    name = _tool_name(call)
    if not name or {"--no-run", "--exit-zero", "bench"} & {*call.arguments}:
        return None
    kind, language = _TOOLS[name]
    if kind != "test":
        return CheckKind(kind, name)
    # Two test runners for one language run the same tests.
    return CheckKind(kind, call.program if language == "other" else language)


def language_of(call: ShellCall) -> str | None:
    """Return `python` or `node` if the call needs that language's packages."""
    if call.is_module or call.program in _PYTHON_PROGRAMS or call.launcher in ("uv", "poetry"):
        return "python"
    if call.program == "node" or call.launcher == "node":
        return "node"
    name = _tool_name(call)
    return _TOOLS[name][1] if name and _TOOLS[name][1] != "other" else None


def does_work(call: ShellCall) -> bool:
    """Return whether the call is more than a message or a piece of shell syntax."""
    return call.path not in _NO_WORK


def installs_for(call: ShellCall) -> str | None:
    """Return the language whose dependencies the call installs into the project's folder."""
    if call.program == "venv" or _names(call) & {"uv venv"}:
        return "python" if call.arguments[-1:] in ([".venv"], ["venv"]) else None
    if call.program == "pip" and call.launcher == "venv":
        return "python"
    name = next((name for name in _names(call) if name in _INSTALLERS), None)
    if not name or _UNSAFE_INSTALL_FLAGS & {word.partition("=")[0] for word in call.arguments}:
        return None
    names_packages = any(not word.startswith("-") for word in call.arguments[1:])
    return None if _INSTALLERS[name] == "node" and names_packages else _INSTALLERS[name]


def needs_secret(text: str) -> bool:
    return bool(_SECRET.search(text))


def hazard_of(call: ShellCall, *, ruff_fixes: bool) -> str | None:
    """Return why the call must not be in a gate. `ruff_fixes` is ruff's own setting `fix`."""
    if not does_work(call):
        return None
    if call.program == "sudo":
        return "it needs root"
    if _publishes(call):
        return PUBLISHES
    if _watches(call):
        return WATCHES
    return REWRITES if _rewrites(call, ruff_fixes) else None


def _publishes(call: ShellCall) -> bool:
    if _tool_name(call) or call.program in ("mkdir", "rm", "cp", "pip"):
        return False
    words = {call.program.partition(".")[0], *call.arguments[:2]}
    return bool(_names(call) & _PUBLISHERS or words & _PUBLISHING_WORDS)


def _watches(call: ShellCall) -> bool:
    flags = {"--watch", "--watchAll", "--watch=true", "--watchAll=true", "--looponfail"}
    if call.program in ("tsc", "vitest", "mocha", "ava"):
        flags.add("-w")
    return bool(_names(call) & _WATCHERS or flags & {*call.arguments})


def _rewrites(call: ShellCall, ruff_fixes: bool) -> bool:
    name, arguments = _tool_name(call), {*call.arguments}
    if arguments & _WRITING_FLAGS or _SHORT_WRITING_FLAGS.get(call.program) in arguments:
        return True
    if name == "ruff":
        return ruff_fixes and not arguments & {"--no-fix", "--diff"}
    if name in _REWRITE_UNLESS_CHECKING:
        return not arguments & _CHECKING_FLAGS
    return bool(_names(call) & _REWRITERS) and "-diff" not in arguments


def _names(call: ShellCall) -> set[str]:
    """Return the program's name by itself, and with one and two words of a subcommand."""
    return {" ".join([call.program, *call.arguments[:length]]) for length in range(3)}


def _tool_name(call: ShellCall) -> str | None:
    return max(_names(call) & _TOOLS.keys(), key=len, default=None)
