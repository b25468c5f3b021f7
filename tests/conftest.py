import gc
import math
import os
import signal
from contextlib import suppress

import pytest
from hypothesis import settings

from loopd.workspace.sandbox.landlock import is_available as has_sandbox
from support import containers, gitea_server, harnesses, postgres_server
from support.fake_model import FakeModel
from support.gitea import GiteaRepository
from support.night import Night
from support.prerequisites import require
from support.project import Project, wait_until
from support.team import Team

LONGEST = (
    "test_crash_matrix.py",
    "test_dashboard_morning.py",
    "test_following.py",
    "test_issue_to_merge.py",
    "test_integrate.py",
    "test_batch_integration.py",
    "test_state_machine.py",
    "test_agents_together.py",
)

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and one under nohup a closed terminal. Each process
# that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Have each worker begin with some of the longest tests, so that none is left alone with them.

    Each worker gets an equal slice of the list, and one that has finished takes from another's end.
    """
    if os.geteuid() == 0:  # `make test-as-user` runs these
        rootless = [item for item in items if item.get_closest_marker("container")]
        config.hook.pytest_deselected(items=rootless)
        items[:] = [item for item in items if not item.get_closest_marker("container")]
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    longest = [item for item in items if item.path.name in LONGEST]
    ordered = [item for item in items if item.path.name not in LONGEST]
    for worker in range(workers):
        start = math.ceil(worker * len(items) / workers)
        ordered[start:start] = longest[worker::workers]
    items[:] = ordered


def pytest_collection_finish():
    """Keep each garbage collection from searching all the test modules and their libraries."""
    gc.freeze()


def pytest_sessionfinish():
    containers.close()


@pytest.fixture
def project(tmp_path, request):
    """Yield a project. It is on SQLite, unless the test is marked `team` or `each_database`."""
    marked = request.node.get_closest_marker("team")
    on_postgres = marked or getattr(request, "param", None) == "postgresql"
    server = request.getfixturevalue("postgres") if on_postgres else None
    project = Team(tmp_path, server) if server else Project(tmp_path)
    yield project
    for daemon in project.daemons:
        daemon.kill()
        daemon.wait()
    if project.daemons:
        # A killed daemon may have had git or a notifier running. Those end by themselves.
        with suppress(AssertionError):
            wait_until(lambda: not project.processes(), seconds=10)
    leaked = project.command_lines()
    project.reboot()
    project.closing.close()
    assert not leaked
    assert not project.unexpected_errors()


@pytest.fixture(scope="session")
def postgres():
    require(postgres_server.programs(), "PostgreSQL")
    with postgres_server.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def running_gitea():
    require(gitea_server.program(), "Gitea: run `make forges`")
    with gitea_server.GiteaServer() as server:
        yield server


@pytest.fixture
def gitea(project, running_gitea):
    """Yield a new repository on the real Gitea, which the project publishes to."""
    with GiteaRepository(project, running_gitea) as repository:
        yield repository


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("each_database"):
        metafunc.parametrize("project", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def night(project):
    return Night(project)


@pytest.fixture
def sandbox(project):
    require(has_sandbox(), "Landlock")
    project.configure(sandbox=None)


@pytest.fixture
def model():
    with FakeModel([{"text": "Done."}]) as fake:
        yield fake


@pytest.fixture
def claude(project, model):
    """Return the project, with the real Claude Code as its engine and the stand-in as the model."""
    harnesses.load("claude").attach(project, model)
    project.configure(phases=["implement", "gate", "review", "address"])
    return project
