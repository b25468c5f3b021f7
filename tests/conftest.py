import os
from pathlib import Path

import pytest
from hypothesis import settings

from fake_model import FakeModel
from loopd.workspace.jail import is_available as has_jail
from project import Project

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

AGENTS = Path(__file__).parent.parent / ".venv/agents/node_modules/.bin"


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    leaked = [process.cmdline() for process in project.processes()]
    project.reboot()
    assert not leaked


@pytest.fixture
def jail():
    require(has_jail(), "Landlock")


@pytest.fixture
def model():
    with FakeModel([{"text": "Done."}]) as fake:
        yield fake


@pytest.fixture
def claude(project, model):
    """The project, with the real Claude Code as its engine and the stand-in as the model."""
    require((AGENTS / "claude").exists(), "the claude program: run `make agents`")
    (project.root / "bin/claude").symlink_to((AGENTS / "claude").resolve())
    project.env |= {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "HTTP_PROXY": model.url,
        "HTTPS_PROXY": model.url,
        "NO_PROXY": "127.0.0.1",
    }
    project.configure(
        engines={"default": {"name": "claude"}}, phases=["implement", "gate", "review", "address"]
    )
    return project
