"""Fixtures for the tests of the API agent."""

import pytest

from loopd.providers.api import agent
from support.api_agent import InProcessAgent


@pytest.fixture
def api(request, model, tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "FIRST_PAUSE", 0)
    return InProcessAgent(getattr(request, "param", "openai-compatible"), model, tmp_path)
