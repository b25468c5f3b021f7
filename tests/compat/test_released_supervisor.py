"""loopd is upgraded during a step, so the supervisor of a release is still running it."""

import sys

import pytest

from compat.stored import RELEASES
from loopd.workspace import steps
from support.project import WAIT_FOR_RELEASE, wait_until

# As schema 0005 started its supervisor, but from the archive, which has that file unchanged.
START = "import sys; sys.path.append(sys.argv[1]); import supervisor as s; s.main(*sys.argv[2:])"
ARCHIVE = RELEASES / "0005-supervisor.zip"

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="that supervisor never ran on this Python"
)


def use_the_released_supervisor():
    steps._SUPERVISOR = (sys.executable, "-I", "-S", "-c", START, ARCHIVE)


@pytest.fixture
def upgraded(project):
    """A project whose loopd has died while the released supervisor runs the coder."""
    project.script(implement=f"echo before; {WAIT_FOR_RELEASE}; echo after; echo two > app.txt")
    old = project.fork("run", "-t", "Go", "-n", "job", "-y", prelude=use_the_released_supervisor)
    project.wait_for_step(old).kill()
    old.wait()
    assert any(str(ARCHIVE) in words for words in project.command_lines().values())
    assert project.status()["step_alive"]
    return project


def test_a_resume_attaches_to_the_step_and_does_not_repeat_it(upgraded):
    resume = upgraded.fork("resume", "job")
    wait_until(lambda: "attached" in resume.log.read_text())
    upgraded.release()
    assert resume.wait() == 0, resume.log.read_text()
    assert upgraded.calls() == ["implement", "gate", "review", "gate"]
    assert "before\nafter" in upgraded.loopd("logs", "job", "--step", "2").out
    upgraded.loopd("verify")


def test_a_cancel_ends_the_step(upgraded):
    upgraded.loopd("cancel", "job")
    assert upgraded.status()["status"] == "cancelled"
    assert upgraded.processes() == []
