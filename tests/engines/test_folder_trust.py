"""A real CLI trusts a run's folder as far as it trusts the user's checkout."""

import json
import os

import pytest

from support import harnesses
from support.harnesses.codex import edit_config

CODING = [{"shell": "echo two > app.txt"}, {"text": "Done."}]


@pytest.fixture
def dotted(project):
    """A project whose runs have a dot in their path, as they have by default."""
    project.home = project.root / ".state"
    project.env["LOOPD_HOME"] = str(project.home)
    project.configure(phases=["implement"])
    return project


@pytest.mark.parametrize(
    ("level", "expected"),
    [("trusted", {"CONFIG", "AGENTS"}), (None, {"AGENTS"}), ("untrusted", set())],
)
def test_codex_reads_what_it_would_read_in_the_checkout(dotted, model, level, expected):
    harnesses.load("codex").attach(dotted, model)
    if level:
        trust = f'projects."{dotted.repo}".trust_level = "{level}"'
        edit_config(dotted, "[model_providers", f"{trust}\n[model_providers")
    dotted.commit(
        {".codex/config.toml": 'developer_instructions = "CONFIG-mark"', "AGENTS.md": "AGENTS-mark"}
    )
    linked = dotted.root / "linked"
    dotted.git("worktree", "add", "-q", str(linked))
    model.steps = [*CODING]
    dotted.run("--repo", str(linked), "--config", "loopd.toml")
    sent = json.dumps(model.requests[0]["body"])
    assert {word for word in ("CONFIG", "AGENTS") if f"{word}-mark" in sent} == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only as root does Claude Code need permissions")
@pytest.mark.parametrize("trusted", [True, False])
def test_claude_may_use_the_tools_that_a_trusted_project_allows(dotted, model, trusted):
    harnesses.load("claude").attach(dotted, model)
    projects = {str(dotted.repo): {"hasTrustDialogAccepted": trusted}}
    dotted.write({"home/.claude.json": json.dumps({"projects": projects})}, dotted.root)
    settings = {"permissions": {"allow": ["Bash(git log *)", "WebSearch"]}}
    dotted.commit({".claude/settings.json": json.dumps(settings)})
    model.steps = [CODING[0], {"tool": "WebSearch", "input": {"query": "two"}}, *[CODING[1]] * 2]
    dotted.run()
    assert dotted.show("app.txt") == "two"
    assert ("has been denied" in json.dumps(model.requests[-1]["body"])) != trusted
