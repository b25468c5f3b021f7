"""The agent as a program: an order in the environment, the prompt on stdin, JSON lines out."""

import ctypes
import os
import sys

from loopd.providers.api import agent, job


def _take(name: str) -> str:
    """Remove a variable, also from the first copy of the environment, which /proc and ps show."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    address = getenv(name.encode())
    value = os.environ.pop(name)
    ctypes.memset(address, 0, len(os.fsencode(value)))
    return value


wanted = job.AgentJob.model_validate_json(_take(job.VARIABLE))
agent.work(wanted, sys.stdin.buffer.read().decode(errors="replace"))
