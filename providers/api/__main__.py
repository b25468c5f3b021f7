"""The agent as a program: an order in the environment, the prompt on stdin, JSON lines out."""

import ctypes
import gc
import os
import sys

from loopd.providers.api import agent, dialects, job


def _take(name: str) -> str:
    """Remove a variable, also from the first copy of the environment, which /proc and ps show."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    address = getenv(name.encode())
    value = os.environ.pop(name)
    ctypes.memset(address, 0, len(os.fsencode(value)))
    return value


def _load_sdk(dialect: job.DialectName) -> None:
    """An SDK makes thousands of classes, which the collector would search again and again."""
    gc.disable()
    dialects.load(dialect)
    gc.freeze()
    gc.enable()


wanted = job.AgentJob.model_validate_json(_take(job.VARIABLE))
_load_sdk(wanted.dialect)
agent.work(wanted, sys.stdin.buffer.read().decode(errors="replace"))
