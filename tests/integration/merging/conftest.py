import pytest

from support.integration import Landing


@pytest.fixture
def landing(night):
    return Landing(night)
