"""Small projects that use different tools, each with the setup and the gate that suit it."""

import json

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
        ["python3 -m venv .tox/.runner", ".tox/.runner/bin/pip install tox"],
        [f"PATH=$PWD/.tox/.runner/bin:$PATH tox -e {name}" for name in ("py", "typing")],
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
        ["python3 -m venv .nox/.runner", ".nox/.runner/bin/pip install nox"],
        ["PATH=$PWD/.nox/.runner/bin:$PATH nox -s tests --force-python python3"],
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
    "scripts that pnpm selects by a pattern": (
        {
            "package.json": package(test='pnpm run "/^test:/"', test_a="jest", test_types="tsc"),
            "pnpm-lock.yaml": "",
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
    "an install in CI that changes the lock file": (
        {"uv.lock": "", WORKFLOW: workflow(test=["uv sync --upgrade", "uv run pytest"])},
        ["uv sync --frozen"],
        ["uv run pytest"],
    ),
    "a dependency group that CI installs": (
        {
            "pyproject.toml": PYPROJECT + '[dependency-groups]\nqa = ["pytest"]\n',
            WORKFLOW: workflow(test=["pip install pip==25.1", "pip install --group qa", "pytest"]),
        },
        ["python3 -m venv --upgrade-deps .venv", ".venv/bin/pip install -e . --group qa"],
        [f"{IN_VENV} pytest"],
    ),
    "flake8 on the whole folder": (
        {"setup.py": "", WORKFLOW: workflow(lint=["flake8 . --exit-zero", "flake8 ."])},
        [VENV, ".venv/bin/pip install -e . flake8"],
        [f"{IN_VENV} flake8 . --extend-exclude=.venv"],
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
