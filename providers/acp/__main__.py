"""Runs the client. Its arguments are the agent's command, and its prompt is on stdin."""

import asyncio
import gc
import os
import sys

# Searching the SDK's models for garbage while they load only costs time.
gc.disable()
import pydantic  # noqa: E402

# The SDK has hundreds of models, of which the client uses a few.
pydantic.BaseModel.model_config["defer_build"] = True
from loopd.providers.acp import client, job  # noqa: E402

gc.freeze()
gc.enable()
client_job = job.ClientJob.model_validate_json(os.environ.pop(job.VARIABLE))
prompt = sys.stdin.buffer.read().decode(errors="replace")
sys.exit(asyncio.run(client.run(client_job, sys.argv[1:], prompt)))
