import pytest

from support import disk as disks
from support.prerequisites import require
from support.supervised import Step


@pytest.fixture
def step(tmp_path):
    with Step(tmp_path) as made:
        yield made


@pytest.fixture
def disk(tmp_path):
    """Yield a disk of 32 MiB."""
    require(disks.obstacle() is None, disks.REQUIREMENT)
    with disks.MemoryDisk(tmp_path) as mounted:
        yield mounted


@pytest.fixture
def step_on_disk(disk, tmp_path):
    with Step(disk.path, control=tmp_path) as made:
        yield made
