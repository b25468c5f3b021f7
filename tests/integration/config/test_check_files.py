"""Which changed files are pointed out as deciding what the checks run."""

import json

from loopd.config import check_files
from loopd.workspace import diffs
from loopd.workspace.git import Git


def package(version="1", **scripts):
    return json.dumps({"version": version, "dependencies": {"a": version}, "scripts": scripts})


PYPROJECT = (
    '[project]\nversion = "{}"\n[tool.uv]\nx = {}\n[tool.pytest.ini_options]\naddopts = "{}"'
)
CARGO = '[package]\nversion = "{}"\n[[test]]\nname = "a"\ntest = {}'
FIXTURE = "import pytest\n@pytest.fixture\ndef db():\n    return {}\n"
HOOK = "def pytest_sessionfinish(session):\n    session.exitstatus = {}\n"
VITE = "export default {{ plugins: [{}], test: {{ exclude: [{}] }} }}"
EDIT = ("a\n", "b\n")
# Each path has its old text and its new one. None is a file that does not exist.
FLAGGED = {
    "a/package.json": (package(test="jest"), package(test="true")),
    "b/package.json": (package(test="jest"), package(test="jest", pretest="rm t.js")),
    "c/package.json": ("{}", '{"jest": {"testPathIgnorePatterns": ["x"]}}'),
    "d/package.json": ("{}", "{broken"),
    "web/package.json": tuple(
        package(all="run-s unit:*", **{"unit:a": f"node tools/run.js {flag}"}) for flag in "ab"
    ),
    "pyproject.toml": (PYPROJECT.format(1, 1, ""), PYPROJECT.format(1, 1, "--ignore t")),
    "setup.cfg": ("[metadata]\n", "[metadata]\n[tool:pytest]\ntestpaths = none\n"),
    "Cargo.toml": (CARGO.format(1, "true"), CARGO.format(1, "false")),
    "conftest.py": (HOOK.format(1), HOOK.format(0)),
    "vite.config.ts": (VITE.format("", ""), VITE.format("", "'x'")),
    "pom.xml": ("<a/>\n", "<a/>\n<skipTests>true</skipTests>\n"),
    "pytest.ini": (None, "[pytest]\n"),
    "web/.eslintrc.json": ("{}", None),
    **dict.fromkeys(["tox.ini", "jest.config.js", "tsconfig.json", "justfile"], EDIT),
    # The gate reaches these.
    **dict.fromkeys(["web/tools/run.js", "api/ci/inner", "api/lint.cfg", "api/check.py"], EDIT),
    "api/gone.sh": ("c\n", None),
}
UNFLAGGED = {
    "x/package.json": (package(test="a", start="a"), package("2", test="a", start="b", lint="c")),
    "x/pyproject.toml": (PYPROJECT.format(1, 1, "-q"), PYPROJECT.format(2, 2, "-q")),
    "x/setup.cfg": ("[metadata]\nversion = 1\n", "[metadata]\nversion = 2\n"),
    "x/Cargo.toml": (CARGO.format(1, "true"), CARGO.format(2, "true")),
    "x/conftest.py": (None, FIXTURE.format(1)),
    "x/vite.config.ts": (VITE.format("", ""), VITE.format("vue()", "")),
    "x/pom.xml": ("<version>1</version>\n", "<version>2</version>\n"),
    **dict.fromkeys(["api/deploy.sh", "api/app.py", "api/test_app.py", "check.py"], EDIT),
}
UNCHANGED = {
    "api/Makefile": "PY = python3\ncheck: lint\n\t@./ci/outer\n\t$(PY) test_app.py\n"
    "lint:\n\tflake8 --config=lint.cfg app.py\ndeploy:\n\tsh deploy.sh\n",
    "api/ci/outer": '#!/bin/sh\n. "$(dirname "$0")/inner"\nmake check\n'
    "uv run python check.py app.py",
}
GATE = ["make check", "timeout 60 sh gone.sh", "cd ../web && npm run all"]


def test_what_configures_the_checks_is_flagged_and_a_dependency_or_version_is_not(project):
    files, commits = FLAGGED | UNFLAGGED, []
    for side in (0, 1):
        project.write(UNCHANGED | {path: texts[side] or "" for path, texts in files.items()})
        for path in (path for path, texts in files.items() if texts[side] is None):
            (project.repo / path).unlink()
        project.git("add", "-A")
        commits.append(project.git("write-tree"))
    git = Git(project.repo, env=project.env)
    changed = diffs.read(diffs.save(git, *commits, project.root / "diff"))
    found = check_files.changed_by(git, commits[1], changed, GATE, "api")
    assert sorted(found) == sorted(FLAGGED)
    assert found["a/package.json"].endswith("the checks, and `scripts.test` is changed")
    assert found["api/check.py"] == "the checks run this script, and it is changed"
