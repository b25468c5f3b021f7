"""Starts the sandbox, serves its connections, and ends with its exit code."""

import json
import os
import signal

from . import ENV_VARIABLE
from .proxy import Proxy
from .rules import NetworkRules

CANNOT_START = 125


def main(job_as_json: str) -> int:
    job, env = json.loads(job_as_json), json.loads(os.environ.pop(ENV_VARIABLE))
    rules = NetworkRules(job["hosts"], job["servers"], job["ports"])
    proxy = Proxy(rules, job["proxy_port"], job["log"])
    # The sandbox is told to end too, and keeps its network until it has.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        if job["kind"] == "container":  # its imports would slow bubblewrap's start
            from .container import run
        else:
            from .bubblewrap import run
        code = run(job, env, proxy)
    except OSError as error:
        os.write(2, os.fsencode(f"the sandbox cannot start: {error}\n"))
        return CANNOT_START
    return code if code >= 0 else 128 - code
