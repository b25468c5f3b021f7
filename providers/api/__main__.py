"""Runs the agent. Its job is in the environment, its prompt on stdin, and it prints JSON lines."""

import ctypes
import gc
import os
import sys

from loopd.providers.api import agent, dialects, job


def _pop_variable(name: str) -> str:
    """Return a variable and remove it, also from the initial environment that /proc and ps show."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    address = getenv(name.encode())
    value = os.environ.pop(name)
    ctypes.memset(address, 0, len(os.fsencode(value)))
    return value


agent_job = job.AgentJob.model_validate_json(_pop_variable(job.VARIABLE))
# Searching an SDK's objects for garbage, while it loads and again at the exit, takes a quarter of
# the time of a short call.
gc.disable()
dialects.load(agent_job.dialect)
gc.freeze()
gc.enable()
agent.run_job(agent_job, sys.stdin.buffer.read().decode(errors="replace"))
