"""An engine that is too old is refused before any agent is paid."""

import tomllib
from pathlib import Path

import pytest

from loopd.providers import registry, versions
from loopd.providers.engine import Adapter
from support.harnesses.api import environment

ROOT = Path(__file__).parents[2]


def program(folder, output, code=0):
    path = folder / "agent"
    path.write_text(f"#!/bin/sh\necho >> {folder}/asked\necho '{output}'\nexit {code}\n")
    path.chmod(0o755)
    return str(path)


def engine(kind, **adapter):
    return registry.resolve(kind, "coder", {kind: Adapter(**adapter)})


@pytest.fixture
def no_settings(tmp_path):
    with environment({"HOME": str(tmp_path)}):
        yield


@pytest.mark.parametrize(
    ("kind", "output", "code", "refused"),
    [
        ("claude", "2.1.276 (Claude Code)", 0, True),
        ("claude", "2.1.277 (Claude Code)", 0, False),
        ("claude", "2.1.1000 (Claude Code)", 0, False),
        ("claude", "launcher 1.0.0\n2.1.300 (Claude Code)", 0, False),
        ("claude", "nightly", 0, False),
        ("claude", "launcher 1.0.0: no such option", 2, False),
        ("codex", "codex-cli 0.99.0", 0, True),
        ("codex", "codex-cli 0.0.0", 0, False),
        ("gemini", "0.39.0", 0, True),
    ],
)
def test_only_a_version_that_is_known_to_be_older_is_refused(
    no_settings, tmp_path, kind, output, code, refused
):
    problem = versions.outdated(engine(kind, executable=program(tmp_path, output, code)))
    assert bool(problem) == refused


def test_a_wrapper_that_ignores_its_arguments_leaves_the_users_folder_alone(
    no_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    program(tmp_path, "'; touch edited; echo '2.1.240")
    assert versions.outdated(engine("claude", executable="./agent"))
    assert not (tmp_path / "edited").exists()


def test_a_program_is_asked_once_until_it_changes(no_settings, tmp_path):
    claude = engine("claude", executable=program(tmp_path, "2.1.240"))
    assert versions.outdated(claude) and versions.outdated(claude)
    program(tmp_path, "2.1.358 (Claude Code)")
    assert not versions.outdated(claude) and not versions.outdated(claude)
    assert (tmp_path / "asked").read_text() == "\n\n"


def test_every_way_to_start_work_checks_the_reviewer_first(project):
    engines = {"coder": {"name": "scripted"}, "reviewer": {"name": "claude"}}
    claude = {"executable": program(project.control, "2.1.358")}
    project.configure(engines=engines, adapters=project.config["adapters"] | {"claude": claude})
    project.script(implement="exit 1")
    project.run(code=3)
    program(project.control, "2.1.240 (Claude Code)")
    project.write({"tasks/one.md": "Make it two"})
    for args in (["run", "-t", "x", "-y"], ["batch", "tasks", "-y"], ["resume", "job"], ["doctor"]):
        result = project.loopd(*args, code=None)
        assert result.code
        assert "version 2.1.277 or later, but 2.1.240" in " ".join(result.text.split()), args
    assert project.calls().count("implement") == 1


@pytest.mark.parametrize("kind", ["claude", "codex", "gemini", "anthropic", "openai"])
def test_the_manual_has_each_minimum(no_settings, kind):
    page = (ROOT / "docs/reference/engines.md").read_text()
    row = next(line for line in page.splitlines() if line.startswith(f"| `{kind}` |"))
    assert engine(kind).minimum_version() in row


@pytest.mark.parametrize("sdk", ["anthropic", "openai"])
def test_an_sdks_minimum_is_the_one_that_pip_enforces(sdk):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bound = f"{sdk}>={engine(sdk).minimum_version().removesuffix('.0')},"
    assert any(requirement.startswith(bound) for requirement in needed)
