"""The setup and the gate that loopd proposes from a project's files."""

import codecs

import pytest

from loopd.config import detect
from support.project_kinds import PROJECTS, WORKFLOW, workflow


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


@pytest.mark.parametrize(("files", "setup", "checks"), PROJECTS.values(), ids=PROJECTS)
def test_a_project_gets_the_setup_and_the_checks_that_it_declares(guess, files, setup, checks):
    found = guess(files)
    assert (found.setup, gate(found)) == (setup, checks)


@pytest.mark.parametrize("folder", [".gitea", ".forgejo"])
def test_the_workflows_of_gitea_and_forgejo_are_read(guess, folder):
    text = "on: push\njobs: {lint: {steps: [{run: go vet ./...}]}}\n"
    assert gate(guess({f"{folder}/workflows/ci.yml": text})) == ["go vet ./..."]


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
    found = guess({"Makefile": makefile, "scripts/tidy": "#!/bin/sh\n${PREFIX}isort .\n"})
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
        workflow(a=["npx tsc --version"]),
        workflow(a={"steps": [{"uses": "actions/download-artifact@v4"}, {"run": "go test"}]}),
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
