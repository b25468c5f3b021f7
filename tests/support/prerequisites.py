"""Skips a test that needs a program or a feature which this machine does not have."""

import os

import pytest


def require(available, what):
    """Skip the test unless `available` is true. In CI it fails, so no test is lost silently."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")
