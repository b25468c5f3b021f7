"""Starts bubblewrap, which waits until the proxy listens in its network namespace."""

import json
import os
import signal
from contextlib import suppress

from . import namespace
from .proxy import Proxy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run(job: "dict[str, Any]", env: dict[str, str], proxy: Proxy) -> int:
    (info, info_writer), (waiting, release) = os.pipe(), os.pipe()
    for descriptor in (info_writer, waiting):
        os.set_inheritable(descriptor, True)
    program, *options = job["argv"]
    argv = [program, "--info-fd", str(info_writer), "--block-fd", str(waiting), *options]
    bwrap = os.posix_spawn(program, argv, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    os.close(info_writer)
    os.close(waiting)
    with open(info, "rb") as file:
        announced = file.read()
    if announced:  # or it has failed, and has said why
        first_process = json.loads(announced)["child-pid"]
        try:
            proxy.serve(namespace.listen(first_process, proxy.ports))
        except OSError:
            with suppress(ProcessLookupError):
                os.kill(first_process, signal.SIGKILL)
            raise
    os.close(release)
    return os.waitstatus_to_exitcode(os.waitpid(bwrap, 0)[1])
