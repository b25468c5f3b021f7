"""The setup and the gate that loopd proposes from a project's files."""

import codecs
import json

import pytest

from loopd.config import detect

VENV = "python3 -m venv .venv"
IN_VENV = "PATH=$PWD/.venv/bin:$PATH"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\n'
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
WORKFLOW = ".github/workflows/ci.yml"


def package(**scripts):
    return json.dumps({"scripts": {key.replace("_", ":"): line for key, line in scripts.items()}})


def workflow(on="[push, pull_request]", **jobs):
    """Return a workflow. A job is a table, or a list of its steps' scripts."""
    lines = [f"on: {on}", "jobs:"]
    for name, job in jobs.items():
        job = {"steps": [{"run": script} for script in job]} if isinstance(job, list) else job
        lines.append(f"  {name}: {json.dumps(job)}")
    return "\n".join(lines) + "\n"


@pytest.fixture
def guess(tmp_path, monkeypatch):
    """Return a function that writes files and guesses, with only `installed` programs on PATH."""

    def write_and_guess(files, installed=("cargo", "go", "python")):
        monkeypatch.setattr("shutil.which", lambda name: name if name in installed else None)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return detect.guess(tmp_path)

    return write_and_guess


def gate(found):
    assert all("CI=true " in command for command in found.gate)
    return [command.replace("CI=true ", "") for command in found.gate]


PROJECTS = {
    "go": ({"go.mod": ""}, [], ["go test ./..."]),
    "cargo workspace": ({"Cargo.toml": "[workspace]\n"}, [], ["cargo test --workspace"]),
    "make before the manifest": ({"Makefile": "test: build\n", "go.mod": ""}, [], ["make test"]),
    "make check": ({"Makefile": "check:\n\t./selftest\n"}, [], ["make check"]),
    "a variable named test": ({"Makefile": "test := x\n"}, [], []),
    "a makefile that makes its own environment": (
        {
            "Makefile": ".venv:\n\tpython3 -m venv .venv\ntest: .venv\n\t.venv/bin/pytest\n",
            "pyproject.toml": PYPROJECT,
        },
        [],
        ["make test"],
    ),
    "a makefile with the packages that CI installs": (
        {
            "Makefile": "test:\n\tcoverage run -m pytest\n",
            "pyproject.toml": PYPROJECT,
            "ci/all.txt": "pytest==8\n",
            WORKFLOW: workflow(test=["pip install -r ci/all.txt 'freezegun>=1'", "make test"]),
        },
        [VENV, ".venv/bin/pip install -e . -r ci/all.txt 'freezegun>=1' coverage"],
        [f"{IN_VENV} make test"],
    ),
    "just": (
        {
            "justfile": "setup:\n  uv sync --all-extras\n@test *args:\n  uv run pytest {{args}}\n"
            "[group('qa')]\nlint:\n  uv run ruff check\n  uv run mypy\n"
            "typecheck:\n  uv run mypy\n",
            "pyproject.toml": PYPROJECT,
        },
        ["just setup"],
        ["just test", "just lint"],
    ),
    "a recipe that needs an argument": (
        {"Justfile": "test name:\n  cargo test {{name}}\n", "Cargo.toml": ""},
        [],
        ["cargo test"],
    ),
    "an install recipe that leaves the project": (
        {
            "Makefile": "install:\n\tuv sync\n\tpre-commit install\ntest:\n\tuv run pytest\n",
            "pyproject.toml": PYPROJECT,
        },
        ["uv sync"],
        ["make test"],
    ),
    "uv": (
        {
            "pyproject.toml": PYPROJECT + '[project.optional-dependencies]\ntest = ["pytest"]\n',
            "uv.lock": "",
            "tests/unit/test_a.py": "",
        },
        ["uv sync --frozen --extra test"],
        ["uv run pytest"],
    ),
    "an ignored lock file": (
        {"pyproject.toml": PYPROJECT, "uv.lock": "", ".gitignore": "*.lock\n", "test_a.py": ""},
        ["uv sync"],
        ["uv run --with pytest pytest"],
    ),
    "poetry": (
        {
            "pyproject.toml": "[tool.poetry.group.test]\noptional = true\n",
            "poetry.lock": "",
            "tests/test_a.py": "",
        },
        ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --with test"],
        ["poetry run pytest"],
    ),
    "unittest in a src layout": (
        {"pyproject.toml": PYPROJECT, "src/app/__init__.py": "", "tests/test_a.py": UNITTEST},
        [VENV, ".venv/bin/pip install -e ."],
        [f"{IN_VENV} python -m unittest discover -s tests"],
    ),
    "unittest with no manifest": (
        {"src/app/__init__.py": "", "tests/__init__.py": "", "tests/test_a.py": UNITTEST},
        [],
        ["PYTHONPATH=src python -m unittest"],
    ),
    "tests that unittest would not all find": (
        {"requirements.txt": "", "tests/test_a.py": UNITTEST, "tests/deep/test_b.py": UNITTEST},
        [VENV, ".venv/bin/pip install -r requirements.txt pytest"],
        [f"{IN_VENV} python -m pytest"],
    ),
    "dependency groups with pip": (
        {"pyproject.toml": PYPROJECT + '[dependency-groups]\ndev = ["pytest"]\n', "test_a.py": ""},
        ["python3 -m venv --upgrade-deps .venv", ".venv/bin/pip install -e . --group dev"],
        [f"{IN_VENV} python -m pytest"],
    ),
    "tox": (
        {
            "setup.py": "",
            "tox.ini": "[testenv]\ncommands = {envpython} -m pytest {posargs}\n"
            "[testenv:typing]\ncommands = mypy\n[testenv:release]\ncommands = twine upload\n",
        },
        [VENV, ".venv/bin/pip install tox"],
        [f"{IN_VENV} tox -e py", f"{IN_VENV} tox -e typing"],
    ),
    "tox in pyproject.toml": (
        {
            "pyproject.toml": '[dependency-groups]\ndev = ["tox"]\n'
            '[tool.tox.env_run_base]\ncommands = [["pytest", {replace = "posargs"}]]\n',
            "uv.lock": "",
        },
        ["uv sync --frozen"],
        ["uv run tox -e py"],
    ),
    "nox": (
        {
            "setup.py": "",
            "noxfile.py": '@nox.session(python=["3.9"])\ndef tests(s):\n    s.run("pytest")\n'
            '@nox.session\ndef lint(s):\n    s.run("black", ".")\n',
        },
        [VENV, ".venv/bin/pip install nox"],
        [f"{IN_VENV} nox -s tests --force-python python3"],
    ),
    "only the hooks of pre-commit that check": (
        {
            "pyproject.toml": PYPROJECT,
            "test_a.py": UNITTEST,
            ".pre-commit-config.yaml": "repos:\n- hooks:\n  - {id: ruff, args: [--fix]}\n"
            "  - id: trailing-whitespace\n  - id: black\n  - id: mypy\n",
            WORKFLOW: workflow(lint=["pre-commit run --all-files"]),
        },
        [VENV, ".venv/bin/pip install -e . pre-commit"],
        [f"{IN_VENV} python -m unittest", f"{IN_VENV} pre-commit run mypy --all-files"],
    ),
    "no test specified": ({"package.json": package(test='echo "no test" && exit 1')}, [], []),
    "npm": (
        {
            "package.json": package(test="vitest", lint="eslint .", type_check="tsc --noEmit"),
            "package-lock.json": "",
        },
        ["npm ci"],
        ["npm test", "npm run lint", "npm run type:check"],
    ),
    "a test script that also lints": (
        {
            "package.json": package(test="pnpm lint && pnpm vitest run", lint="eslint ."),
            "pnpm-lock.yaml": "",
            WORKFLOW: workflow(ci=["pnpm install", "pnpm lint", "pnpm vitest --coverage"]),
        },
        ["pnpm install --frozen-lockfile"],
        ["pnpm test"],
    ),
    "a test script that watches": (
        {"package.json": package(test="jest --watchAll", test_ci="jest")},
        [],
        ["npm run test:ci"],
    ),
    "modern yarn": (
        {"package.json": package(test="jest"), "yarn.lock": "", ".yarnrc.yml": ""},
        ["yarn install --immutable"],
        ["yarn test"],
    ),
    "bun": (
        {"package.json": package(test="bun test"), "bun.lockb": ""},
        ["bun install --frozen-lockfile"],
        ["bun run test"],
    ),
    "pnpm workspaces": (
        {
            "package.json": package(build="pnpm -r build", lint="pnpm -r lint"),
            "pnpm-lock.yaml": "",
            "pnpm-workspace.yaml": "packages: ['packages/**']\n",
            "packages/a/package.json": '{"name": "a", "main": "dist/index.js"}',
            "packages/b/package.json": '{"dependencies": {"a": "workspace:*"},'
            '"scripts": {"test": "vitest", "lint": "eslint --fix ."}}',
        },
        ["pnpm install --frozen-lockfile"],
        ["pnpm run build", "pnpm -r run test"],
    ),
    "CI with lint and type jobs": (
        {
            "pyproject.toml": PYPROJECT,
            WORKFLOW: workflow(
                lint=["pip install ruff==0.5", "ruff check . && ruff format --check ."],
                types=["pip install mypy", "mypy \\\n  src  # strict"],
                test=["pip install '.[ci]'", "pytest -q", "python -m unittest"],
            ),
        },
        [VENV, ".venv/bin/pip install -e '.[ci]' ruff==0.5 mypy pytest"],
        [
            f"{IN_VENV} {command}"
            for command in ("pytest -q", "ruff check .", "ruff format --check .", "mypy src")
        ],
    ),
    "CI's own install and variables": (
        {
            "uv.lock": "",
            WORKFLOW: workflow(
                test={
                    "env": {"MODE": "a b", "OS": "${{ matrix.os }}"},
                    "steps": [{"run": "uv sync --locked --all-extras"}, {"run": "uv run pytest"}],
                }
            ),
        },
        ["uv sync --locked --all-extras"],
        ["MODE='a b' uv run pytest"],
    ),
    "GitLab": (
        {
            ".gitlab-ci.yml": ".base: &base {script: [go vet ./...]}\nvet: {<<: *base}\n"
            "test: {script: [!reference [.a, b], go test -race ./...]}\n"
            "try: {allow_failure: true, script: cargo test}\n"
        },
        [],
        ["go test -race ./...", "go vet ./..."],
    ),
    "tasks that call each other": (
        {"Makefile": "test: a\na: test\n\tgo test\n"},
        [],
        ["make test"],
    ),
}


@pytest.mark.parametrize(("files", "setup", "checks"), PROJECTS.values(), ids=PROJECTS)
def test_a_project_gets_the_setup_and_the_checks_that_it_declares(guess, files, setup, checks):
    found = guess(files)
    assert (found.setup, gate(found)) == (setup, checks)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", PROJECTS)
def test_a_byte_order_mark_and_crlf_change_nothing(guess, name, encoding):
    files = PROJECTS[name][0]
    saved = {path: text.replace("\n", "\r\n").encode(encoding) for path, text in files.items()}
    assert guess(saved) == guess(files)


@pytest.mark.parametrize(
    "content",
    [
        b"\xff\x00{[: \n\t- '",
        codecs.BOM_UTF16_LE + b"x",
        "[1]",
        "[" * 5000,
        "on: !!bool maybe",
        '{"scripts": [], "workspaces": ["/", "a**b", ""], "on": "push", "jobs": {"a": 1}}',
        "on: push\njobs: {a: {steps: [1, {run: {}}], env: x}}\nrepos: [{hooks: [{args: 1}, 2]}]",
        "project = 1\ndependency-groups = 2\n[tool]\ntox = {env = {a = 1}}\npoetry = 3",
    ],
    ids=lambda content: repr(content[:12]),
)
def test_a_malformed_file_is_passed_over(guess, content):
    names = {name for files, _, _ in PROJECTS.values() for name in files} | {"tox.toml"}
    assert gate(guess(dict.fromkeys(names, content))) == ["cargo test"]


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ("ruff check --fix .", "it rewrites files"),
        ("$(FORMAT) .", "it rewrites files"),
        ("$(MAKE) format", "it rewrites files"),
        ("./scripts/tidy", "it rewrites files"),
        ("cargo fmt && cargo clippy", "it rewrites files"),
        ("tsc -w; eslint .", "it watches for changes"),
        ("go vet && git push", "it publishes or deploys"),
        ("go vet && npm publish", "it publishes or deploys"),
        ("scan --token $$SCAN_TOKEN", "it needs a secret"),
        ("clang-tidy a.c", "clang-tidy is not installed"),
    ],
)
def test_a_check_that_is_unfit_for_a_gate_is_skipped_with_the_reason(guess, recipe, reason):
    makefile = f"FORMAT = black\nformat:\n\tgofmt -w .\nlint:\n\t@{recipe}\n"
    found = guess({"Makefile": makefile, "scripts/tidy": "#!/bin/sh\nisort .\n"})
    assert found.gate == []
    assert [(each.command, each.reason) for each in found.skipped] == [("make lint", reason)]


def test_ruff_that_is_set_to_fix_rewrites_files(guess):
    files = {"ruff.toml": "fix = true", "Makefile": "lint:\n\truff check\n"}
    assert guess(files, installed=["ruff"]).skipped[0].reason == "it rewrites files"


@pytest.mark.parametrize(
    "text",
    [
        workflow(a=["go test ${{ matrix.flags }}"]),
        workflow(a=["cd api\ngo test"]),
        workflow(a=["go test | tee log"]),
        workflow(a=["cargo test --no-run"]),
        workflow(a={"steps": [{"run": "go test", "env": {"KEY": "${{ secrets.KEY }}"}}]}),
        workflow(a={"steps": [{"run": "go test", "working-directory": "api"}]}),
        workflow(a={"steps": [{"run": "go test", "continue-on-error": True}]}),
        workflow(a={"steps": [{"run": "go test"}], "services": {"db": {}}}),
        workflow(a={"steps": [{"run": "go test"}], "environment": "production"}),
        workflow(a={"steps": [{"run": "go test"}], "runs-on": "windows-latest"}),
        workflow(on="{push: {tags: [v1]}}", a=["go test"]),
        workflow(on="schedule", a=["go test"]),
    ],
)
def test_a_step_that_works_only_in_ci_is_not_proposed(guess, text):
    assert guess({WORKFLOW: text}).gate == []
