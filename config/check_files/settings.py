"""Knows the files that configure checks, and which parts of a manifest do."""

import ast
import configparser
import json
import posixpath
import re
import tomllib
import warnings
from collections.abc import Callable, Collection

from loopd.common.text import listing
from loopd.config.detect import files
from loopd.config.schema import matching

# A file's settings that bear on the checks, by name.
Settings = dict[str, object]

# Files that have no other purpose, written as in .gitignore.
_CHECK_CONFIGS = """
    /loopd.toml /.loop/ /.github/workflows/ /.github/actions/ /.gitea/workflows/
    /.forgejo/workflows/ /.gitlab-ci.yml /.circleci/ .pre-commit-config.yaml
    Makefile makefile GNUmakefile *.mk [Jj]ustfile .justfile *.just Taskfile.y*ml Rakefile
    pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc
    sitecustomize.py mypy.ini .mypy.ini pyrightconfig.json ty.toml ruff.toml .ruff.toml .flake8
    pylintrc .pylintrc .isort.cfg .bandit
    jest.config.* jest.setup.* vitest.config.* vitest.workspace.* vitest.setup.* .mocharc*
    karma.conf.* playwright.config.* cypress.config.* ava.config.* .nycrc* .c8rc* .eslintrc*
    eslint.config.* .eslintignore .oxlintrc.json biome.json* .prettierrc* prettier.config.*
    .prettierignore .stylelintrc* tsconfig*.json jsconfig.json turbo.json nx.json
    clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml nextest.toml **/.cargo/config*
    .golangci.* staticcheck.conf .rspec .rubocop*.yml phpunit.xml* phpstan.neon* psalm.xml
    .clang-tidy .shellcheckrc *.runsettings checkstyle.xml detekt.yml .swiftlint.yml
    analysis_options.yaml
""".split()
_PACKAGE_KEYS = "jest mocha ava tap nyc c8 eslintConfig eslintIgnore prettier xo wireit".split()
_CHECK_SCRIPT = re.compile(r"(pre|post)?(test|lint|check|type-?check|types|verify|ci)s?\b")
_PYTHON_TOOLS = """
    pytest coverage tox nox mypy pyright basedpyright ty pyrefly ruff black isort flake8 pylint
    pycodestyle pydocstyle bandit importlinter poe taskipy pdm.scripts rye.scripts pixi.tasks
""".split()
_CARGO_KEYS = """
    lints workspace.lints workspace.exclude workspace.default-members package.autotests
    lib.test lib.doctest lib.harness profile.test profile.dev.debug-assertions
    profile.dev.overflow-checks
""".split()
_CARGO_TARGET_KEYS = ("test", "harness", "required-features")
_CHECK_SECTION = re.compile(rf"(tool:)?({'|'.join(_PYTHON_TOOLS)}|testenv|aliases)\b")
# For build files that are programs or XML, only the words of a line tell.
_CHECK_LINE = re.compile(
    r"skip|exclude(?! *\(? *(group|module))|ignoreFailures|FailureIgnore|failOn|onlyIf|enabled *="
    r"|<include>|includeTests|add_test|enable_testing|set_tests_properties|IsTestProject|NoWarn"
    r"|Werror|WarningsAsErrors|test_paths|test_pattern",
    re.IGNORECASE,
)


def is_check_config(path: str) -> bool:
    return bool(matching(_CHECK_CONFIGS, [path]))


def is_shared_file(path: str) -> bool:
    """Return whether a file may configure the checks, but has other purposes too."""
    return _reader(path) is not None


def changed_keys(path: str, old: str, new: str, scripts_in_use: Collection[str]) -> str:
    """Say which of a shared file's settings for the checks differ, or return "" if none does."""
    read = _reader(path)
    assert read is not None
    try:
        before, after = (read(text) if text.strip() else {} for text in (old, new))
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return "is changed"

    def matters(key: str) -> bool:
        kind, _, script = key.partition(".")
        if kind != "scripts" or script in scripts_in_use:
            return True
        # A workspace's scripts are run in ways that cannot all be followed, so the name counts.
        is_hook = script.startswith(("pre", "post")) and bool(before)
        return bool(_CHECK_SCRIPT.match(script)) and (key in before or is_hook)

    keys = [key for key in before | after if before.get(key) != after.get(key) and matters(key)]
    named = [f"`{key[:80]}`" for key in keys]
    return f"{listing(named)} {'is' if len(keys) == 1 else 'are'} changed" if keys else ""


def _reader(path: str) -> Callable[[str], Settings] | None:
    name = posixpath.basename(path)
    if re.fullmatch(r"pom\.xml|build\.gradle(\.kts)?|CMakeLists\.txt|mix\.exs|.*\.[cf]sproj", name):
        return _build_lines
    if name.startswith("vite.config."):
        return _vite
    readers: dict[str, Callable[[str], Settings]] = {
        "package.json": _package,
        "composer.json": _package,
        "deno.json": _deno,
        "pyproject.toml": _pyproject,
        "setup.cfg": _setup_cfg,
        "Cargo.toml": _cargo,
        "conftest.py": _conftest,
    }
    return readers.get(name)


def _picked(document: object, keys: Collection[str]) -> Settings:
    """Return the values under these dotted keys."""
    found = {}
    for key in keys:
        *parents, last = key.split(".")
        found[key] = files.table(document, *parents).get(last)
    return found


def _package(text: str) -> Settings:
    package = json.loads(text)
    scripts = {f"scripts.{name}": line for name, line in files.table(package, "scripts").items()}
    return scripts | _picked(package, _PACKAGE_KEYS)


def _deno(text: str) -> Settings:
    return _picked(json.loads(text), "tasks test lint fmt exclude compilerOptions".split())


def _pyproject(text: str) -> Settings:
    project = tomllib.loads(text)
    keys = [f"tool.{name}" for name in _PYTHON_TOOLS]
    keys += [
        f"tool.hatch.envs.{name}.scripts" for name in files.table(project, "tool", "hatch", "envs")
    ]
    return _picked(project, [*keys, "project.entry-points.pytest11"])


def _setup_cfg(text: str) -> Settings:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {f"[{name}]": dict(parser[name]) for name in parser if _CHECK_SECTION.match(name)}


def _cargo(text: str) -> Settings:
    manifest = tomllib.loads(text)
    found = _picked(manifest, _CARGO_KEYS)
    if not files.table(manifest, "lints").keys() - {"workspace"}:  # as in each new member
        found["lints"] = None
    for kind in ("test", "bin"):
        for target in files.tables(manifest.get(kind)):
            found |= {
                f"{kind}.{target.get('name')}.{key}": target.get(key) for key in _CARGO_TARGET_KEYS
            }
    return found


def _conftest(text: str) -> Settings:
    """Return what pytest runs or reads unasked: hooks, automatic fixtures and top-level calls."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    found: Settings = {}
    for statement in module.body:
        source = ast.unparse(statement)
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            is_automatic = any("autouse" in ast.unparse(each) for each in statement.decorator_list)
            if is_automatic or statement.name.startswith("pytest_"):
                found[statement.name] = source
        elif not _is_inert(statement, source):
            found[source.partition("\n")[0]] = source
    return found


def _is_inert(statement: ast.stmt, source: str) -> bool:
    """Return whether a statement only defines a name that means nothing to pytest."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not re.match(r"collect_ignore|pytest_|\w+[.\[]", source)
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    is_for_types = source.startswith("if TYPE_CHECKING:")
    return is_for_types or isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef)


def _vite(text: str) -> Settings:
    """Return Vitest's block in Vite's config, which ends where its braces are closed."""
    start = re.search(r"\btest['\"]?\s*:\s*\{", text)
    if not start:
        return {}
    depth = 0
    for end in range(start.end() - 1, len(text)):
        depth += {"{": 1, "}": -1}.get(text[end], 0)
        if depth == 0:
            break
    return {"test": text[start.start() : end].split()}


def _build_lines(text: str) -> Settings:
    return {line.strip(): True for line in text.splitlines() if _CHECK_LINE.search(line)}
