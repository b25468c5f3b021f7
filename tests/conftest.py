import gc

import pytest
from hypothesis import settings

import rigs
from fake_model import FakeModel
from loopd.workspace.jail import is_available as has_jail
from night import Night
from project import Project

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_crash_matrix.py")


def pytest_collection_finish():
    """Else each collection of garbage searches all the test modules and their libraries."""
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    leaked = [process.cmdline() for process in project.processes()]
    project.reboot()
    assert not leaked


@pytest.fixture
def night(project):
    return Night(project)


@pytest.fixture
def jail(project):
    rigs.require(has_jail(), "Landlock")
    project.configure(sandbox=None)


@pytest.fixture
def model():
    with FakeModel([{"text": "Done."}]) as fake:
        yield fake


@pytest.fixture
def claude(project, model):
    """The project, with the real Claude Code as its engine and the stand-in as the model."""
    rigs.load("claude").attach(project, model)
    project.configure(phases=["implement", "gate", "review", "address"])
    return project
